"""The graph of latent Dirichlet allocation (Blei et al. 2003), and the data that every method needs to fit it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from otpdag.core.graph import Graph, Node
from otpdag.core.model import BackwardMap, Model
from otpdag.topics.documents import Documents
from otpdag.topics.starts import starting_topics

LDA_GRAPH = Graph([Node("θ"), Node("Z", ("θ",), plate="N"), Node("W", ("Z",), observed=True, plate="N")])


class LDA(Model):
    """LDA from two mechanisms. `words.natural` holds the logits of the topics γ, and `proportions.alpha` is α."""

    def __init__(self, words: nn.Module, proportions: nn.Module) -> None:
        super().__init__(LDA_GRAPH, {"W": words, "θ": proportions})

    def topics(self) -> tuple[Tensor, Tensor]:
        """γ (K, words) and α (K,)."""
        return self.mechanisms["W"].natural.double().softmax(-1), self.mechanisms["θ"].alpha


class TopicMap(BackwardMap):
    def arcs(self, graph: Graph) -> list[tuple[str, str]]:
        return [("W", "Z")]


@dataclass
class TopicProblem:
    """A corpus and the number of topics to fit to it."""

    counts: sparse.csr_array  # with no empty document
    n_topics: int
    seed: int
    validation: sparse.csr_array | None
    embeddings: Tensor | None = None
    about: dict[str, Any] = field(default_factory=dict)  # fitted attributes that name the columns

    @cached_property
    def documents(self) -> Documents:
        return Documents.of(self.counts, self.embeddings)

    def sample(self) -> sparse.csr_array:
        return self.counts[:500]

    def starts(self, count: int | None, init: str | None) -> list[Tensor]:
        """`count` sets of starting topics, each of shape (K, words)."""
        starts = (starting_topics(self.counts, self.n_topics, self.seed, i, str(init)) for i in range(count or 0))
        return [torch.tensor(topics).float() for topics in starts]
