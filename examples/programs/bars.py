"""LDA on ten bars (the paper's Section 4.1). Each word's topic is summed out."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.distributions import constraints

import otpdag
from otpdag.io.corpora import bars
from otpdag.topics.recovery import topic_recovery

TRUTH = bars(10, 1, 1, 0)


def model(counts: Tensor) -> None:
    topics = pyro.param("topics", torch.ones(10, 25) / 25, constraints.simplex)
    with pyro.plate("documents", len(counts)):
        shares = pyro.sample("shares", dist.Dirichlet(torch.full([10], 0.1)))
        pyro.sample("counts", dist.Multinomial(100, shares @ topics), obs=counts)


def simulate(seed: int) -> np.ndarray:
    return bars(10, n_documents=1000, length=100, seed=seed).counts.toarray()


def matched_kl(topics: np.ndarray) -> float:
    return topic_recovery(TRUTH.topic_word, TRUTH.alpha, topics, TRUTH.alpha)["kl"]


def run(seed: int, axes: Axes) -> dict[str, float]:
    topics = otpdag.PyroModel(model, random_state=seed).fit(simulate(seed)).parameters_["topics"]
    framed = np.pad(topics.reshape(2, 5, 5, 5), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    axes.imshow(framed.swapaxes(1, 2).reshape(14, 35), cmap="viridis")
    axes.set(title="The ten topics", xticks=[], yticks=[])
    return {"matched KL": matched_kl(topics)}
