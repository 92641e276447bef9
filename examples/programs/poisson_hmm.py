"""The Poisson HMM of the paper's Section 4.2. A row is a whole series, and Pyro's DiscreteHMM sums out its states."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.distributions import constraints

import otpdag
from otpdag.io.series import generated_counts


def model(series: Tensor) -> None:
    rates = pyro.param("rates", torch.ones(4), constraints.positive)
    transitions = torch.full([4, 4], 0.05 / 3).fill_diagonal_(0.95)
    chain = dist.DiscreteHMM(torch.zeros(4), transitions.log(), dist.Poisson(rates), duration=series.shape[1])
    with pyro.plate("series", len(series)):
        pyro.sample("counts", chain, obs=series)


def run(seed: int, axes: Axes) -> dict[str, float]:
    data = generated_counts(seed)
    counts = data.splits["train"][0].T
    rates = np.sort(otpdag.PyroModel(model, random_state=seed).fit(counts).parameters_["rates"])
    axes.plot(counts[0], ".", color="black")
    axes.hlines(rates, 0, counts.size)
    axes.set(title="Counts, and the four fitted rates", xlabel="step")
    return {"worst relative error of a rate": np.abs(rates / sorted(data.true_rates or ()) - 1).max()}
