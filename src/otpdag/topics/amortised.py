"""The method `otp_amortised` for LDA.

A network maps each document to its topic proportions θ, and the push-forward term compares those with draws from
Dirichlet(α). This is a Wasserstein autoencoder (Tolstikhin et al. 2018) with a Dirichlet prior.
"""

import math

import torch
from torch import Tensor, distributions, nn

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.families.categorical import Labels
from otpdag.core.model import Weights
from otpdag.core.networks import MakeNetwork, build_network
from otpdag.topics.documents import Documents
from otpdag.topics.model import LDA, TopicMap, TopicProblem

# The square roots of word frequencies have length 1, which is too small an input to produce sharp logits of θ. A larger
# gain makes the network learn faster, and its steps noisier.
_INPUT_GAIN = 10


class MixedWords(nn.Module):
    """The distribution of a document's words, with their topics summed out: Categorical(θγ).

    `background` is the part of each word's probability that no topic has to explain. It absorbs the common words, as
    the one large topic of `otp_paper` does, and leaves the specific ones to the topics.
    """

    background: Tensor

    def __init__(self, logits: Tensor, background: Tensor | None = None) -> None:
        super().__init__()
        self.natural = nn.Parameter(logits)
        self.register_buffer("background", background, persistent=False)

    def forward(self, proportions: Tensor) -> distributions.Categorical:
        topics = self.natural.softmax(-1)
        if self.background is not None:
            topics = self.background + (1 - self.background.sum()) * topics
        return Labels(probs=proportions @ topics)


class DirichletProportions(nn.Module):
    """Draws of θ, differentiable in α."""

    def __init__(self, n_topics: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.full((n_topics,), -math.log(n_topics)))

    @property
    def alpha(self) -> Tensor:
        return self.logits.clamp(-9, 9).exp()

    def forward(self, shape: torch.Size) -> Tensor:
        return distributions.Dirichlet(self.alpha, validate_args=False).rsample(shape[:-1])


class FrequencyReader(nn.Module):
    """Computes the logits of θ from the square roots of word frequencies, which have roughly equal variance."""

    centre: Tensor

    def __init__(self, make: MakeNetwork, problem: TopicProblem) -> None:
        super().__init__()
        counts = problem.counts
        self.register_buffer("centre", torch.tensor((counts / counts.sum(1)[:, None]).sqrt().mean(0)).float())
        self.network = build_network(make, counts.shape[1], problem.n_topics)

    def forward(self, frequencies: Tensor) -> Tensor:
        return self.network(_INPUT_GAIN * (frequencies.sqrt() - self.centre))


class ProportionMap(TopicMap):
    """The backward map from a document to its θ. The terms of the objective are per token."""

    def __init__(self, reader: nn.Module) -> None:
        super().__init__()
        self.reader = reader

    def arcs(self, graph: object) -> list[tuple[str, str]]:
        return [("W", "θ")]

    def read(self, documents: Documents) -> Tensor:
        return documents.dense()

    def forward(self, model: LDA, counts: Tensor, weights: Weights) -> Coupling:
        lengths = counts.sum(-1)
        frequencies = counts / lengths.unsqueeze(-1)
        proportions = self.reader(frequencies).float().softmax(-1)
        atoms = Atoms(frequencies, (proportions,), lengths / lengths.sum())
        return Coupling({"W": atoms}, [Constraint(proportions, model.mechanisms["θ"](proportions.shape))])
