"""Logistic regression with a random intercept for 150 groups of 1 to 40 rows, against Gauss–Hermite quadrature."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from scipy.special import expit, log_expit, logsumexp
from torch import Tensor
from torch.distributions import constraints

import otpdag
from examples.programs._peers import standard_errors_away

N_GROUPS = 150


def model(outcome: Tensor, dose: Tensor, group: Tensor) -> None:
    intercept, slope = pyro.param("intercept", torch.tensor(0.0)), pyro.param("slope", torch.tensor(0.0))
    spread = pyro.param("spread", torch.tensor(1.0), constraints.positive)
    with pyro.plate("groups", N_GROUPS):
        effect = pyro.sample("effect", dist.Normal(0, spread))
    with pyro.plate("rows", len(outcome)):
        pyro.sample("outcome", dist.Bernoulli(logits=intercept + slope * dose + effect[group]), obs=outcome)


def run(seed: int, axes: Axes) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    group, effect = np.arange(N_GROUPS).repeat(rng.integers(1, 41, N_GROUPS)), rng.normal(0, 1.5, N_GROUPS)
    dose = rng.normal(size=len(group))
    outcome = rng.random(len(group)) < expit(-1 + 0.8 * dose + effect[group])
    fit = otpdag.PyroModel(model, random_state=seed).fit(outcome, dose, group)
    inferred = fit.infer(outcome, dose, group)["effect"]
    axes.errorbar(effect, inferred["mean"], inferred["sd"], fmt=".", elinewidth=0.5)
    axes.set(title="Each group's intercept, ± 1 sd", xlabel="true", ylabel="inferred")

    def log_likelihood(intercept: float, slope: float, spread: float) -> float:
        nodes, weights = np.polynomial.hermite_e.hermegauss(100)
        rows = log_expit((2 * outcome - 1) * (intercept + slope * dose + spread * nodes[:, None]))
        groups = np.add.reduceat(rows, np.searchsorted(group, range(N_GROUPS)), 1)
        return logsumexp(groups, 0, weights[:, None]).sum()

    return standard_errors_away(
        log_likelihood, {name: fit.parameters_[name] for name in ("intercept", "slope", "spread")}
    )
