"""A random-effects meta-analysis of 300 studies, against maximum likelihood."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from scipy.stats import norm
from torch import Tensor
from torch.distributions import constraints

import otpdag
from examples.programs._peers import standard_errors_away

TRUTH = {"mean": 0.4, "spread": 0.3}


def model(estimate: Tensor, error: Tensor) -> None:
    mean = pyro.param("mean", torch.tensor(0.0))
    spread = pyro.param("spread", torch.tensor(1.0), constraints.positive)
    with pyro.plate("studies", len(estimate)):
        effect = pyro.sample("effect", dist.Normal(mean, spread))
        pyro.sample("estimate", dist.Normal(effect, error), obs=estimate)


def simulate(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    error = rng.uniform(0.1, 0.6, 300)
    return rng.normal(rng.normal(TRUTH["mean"], TRUTH["spread"], 300), error), error


def run(seed: int, axes: Axes) -> dict[str, float]:
    estimate, error = simulate(seed)
    fit = otpdag.PyroModel(model, random_state=seed).fit(estimate, error)
    axes.figure.colorbar(axes.scatter(estimate, fit.infer(estimate, error)["effect"]["mean"], 12, error), label="error")
    axes.set(title="Imprecise studies are drawn to the mean", xlabel="a study's estimate", ylabel="its inferred effect")
    return standard_errors_away(
        lambda mean, spread: norm.logpdf(estimate, mean, np.hypot(spread, error)).sum(), fit.parameters_
    )
