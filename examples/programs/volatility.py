"""Stochastic volatility on 3,000 simulated daily returns, against the truth."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from scipy.signal import lfilter
from torch import Tensor
from torch.distributions import constraints

import otpdag

TRUTH = {"mean": -9.0, "persistence": 0.95, "shock": 0.3}


def model(returns: Tensor) -> None:
    mean = pyro.param("mean", torch.tensor(0.0))
    persistence = pyro.param("persistence", torch.tensor(0.5), constraints.interval(-1, 1))
    shock = pyro.param("shock", torch.tensor(1.0), constraints.positive)
    chain = otpdag.MarkovChain(
        mean, lambda before: dist.Normal(mean + persistence * (before - mean), shock), len(returns)
    )
    log_variance = pyro.sample("log_variance", chain)
    with pyro.plate("days", len(returns)):
        pyro.sample("returns", dist.Normal(0, (log_variance / 2).exp()), obs=returns)


def run(seed: int, axes: Axes) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    hidden = TRUTH["mean"] + lfilter([TRUTH["shock"]], [1, -TRUTH["persistence"]], rng.normal(size=3000))
    returns = rng.normal(0, np.exp(hidden / 2))
    fit = otpdag.PyroModel(model, random_state=seed).fit(returns)
    axes.plot(hidden[:600], "0.6", fit.infer(returns, n_draws=64)["log_variance"]["mean"][:600], "C0")
    axes.set(title="The log-variance: true in grey, and inferred", xlabel="day")
    return {name: float(fit.parameters_[name]) for name in TRUTH}
