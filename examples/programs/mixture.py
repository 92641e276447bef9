"""A mixture of three Gaussians from a random start, against the truth."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.distributions import constraints

import otpdag

TRUTH = {"means": np.array([-4, 0, 5]), "spreads": np.array([1, 0.7, 1.5]), "shares": np.array([0.2, 0.3, 0.5])}


def model(values: Tensor) -> None:
    shares = pyro.param("shares", torch.ones(3) / 3, constraints.simplex)
    means = pyro.param("means", lambda: torch.randn(3))
    spreads = pyro.param("spreads", torch.ones(3), constraints.positive)
    with pyro.plate("rows", len(values)):
        component = pyro.sample("component", dist.Categorical(shares))
        pyro.sample("values", dist.Normal(means[component], spreads[component]), obs=values)


def simulate(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    component = rng.choice(3, 3000, p=TRUTH["shares"])
    return rng.normal(TRUTH["means"][component], TRUTH["spreads"][component])


def errors(parameters: dict[str, np.ndarray]) -> dict[str, float]:
    order = parameters["means"].argsort()
    return {f"worst error of the {name}": np.abs(parameters[name][order] - TRUTH[name]).max() for name in TRUTH}


def run(seed: int, axes: Axes) -> dict[str, float]:
    values = simulate(seed)
    fit = otpdag.PyroModel(model, random_state=seed).fit(values)
    axes.hist([values, fit.sample(values)["values"]], 60, histtype="step", label=["data", "the model's draws"])
    axes.legend()
    return errors(fit.parameters_)
