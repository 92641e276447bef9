"""A local level on the Nile's yearly flow, against the Kalman filter. statsmodels brings the data."""

import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from scipy.stats import norm
from statsmodels.datasets import nile
from torch import Tensor
from torch.distributions import constraints

import otpdag
from examples.programs._peers import standard_errors_away


def model(flow: Tensor) -> None:
    start = pyro.param("start", torch.tensor(0.0))
    drift = pyro.param("drift", torch.tensor(1.0), constraints.positive)
    noise = pyro.param("noise", torch.tensor(1.0), constraints.positive)
    level = pyro.sample("level", otpdag.MarkovChain(start, lambda before: dist.Normal(before, drift), len(flow)))
    with pyro.plate("years", len(flow)):
        pyro.sample("flow", dist.Normal(level, noise), obs=flow)


def run(seed: int, axes: Axes) -> dict[str, float]:
    years, flow = nile.load().data.to_numpy().T
    fit = otpdag.PyroModel(model, random_state=seed).fit(flow)
    mean, sd = fit.infer(flow)["level"].to_numpy().T
    axes.fill_between(years, mean - 2 * sd, mean + 2 * sd, alpha=0.3)
    axes.plot(years, mean, years, flow, "k.")
    axes.set(title="The Nile's flow, and its level ± 2 sd", xlabel="year")

    def kalman_filter(level: float, drift: float, noise: float) -> float:
        total = variance = 0.0
        for value in flow:
            variance += drift**2
            total += norm.logpdf(value, level, (variance + noise**2) ** 0.5)
            gain = variance / (variance + noise**2)
            level, variance = level + gain * (value - level), (1 - gain) * variance
        return total

    return standard_errors_away(kalman_filter, {name: fit.parameters_[name] for name in ("start", "drift", "noise")})
