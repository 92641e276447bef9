"""The hidden Markov model that every method fits: a start, transitions and an emission."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from otpdag.core.costs import Cost
from otpdag.core.graph import Graph, Node
from otpdag.core.mechanisms import CategoricalTable
from otpdag.core.model import Model
from otpdag.models.hmm.emissions import Emission
from otpdag.models.hmm.recursions import LOG_ZERO, log_likelihood
from otpdag.models.hmm.sequences import Sequences

HMM_GRAPH = Graph([Node("Z", plate="T", lagged=True), Node("X", ("Z",), observed=True, plate="T")])

_TRANSITION_PSEUDO_COUNT = 0.1  # per row; keeps an unseen transition possible


@dataclass(frozen=True)
class Start:
    """Initial parameters. `chain` (K + 1, K) holds the transitions, then the start as its last row."""

    chain: Tensor
    fixed_rows: Tensor
    natural: Tensor


class Chain(CategoricalTable):
    """P(Zₜ | Zₜ₋₁), where the extra parent state K means "before the sequence". Rows may be held fixed."""

    fixed_rows: Tensor
    fixed_logits: Tensor

    def __init__(self, probabilities: Tensor, fixed_rows: Tensor, pseudo_count: float) -> None:
        logits = probabilities.log().clamp_min(LOG_ZERO)
        super().__init__(logits, [len(logits)], 0, pseudo_count, 1 / logits.shape[1])
        self.register_buffer("fixed_rows", fixed_rows.unsqueeze(-1))
        self.register_buffer("fixed_logits", logits.clone())
        self.natural.requires_grad_(not fixed_rows.all())

    def log_probabilities(self) -> Tensor:
        return torch.where(self.fixed_rows, self.fixed_logits, self.natural).log_softmax(-1)

    def predictor(self, parents: Sequence[Tensor]) -> Tensor:
        return self.log_probabilities()[parents[0]]


class HiddenMarkovModel(Model, ABC):
    def __init__(self, emission: Emission, cost: Cost, start: Start, sequences: Sequences) -> None:
        n_steps, n_states = len(sequences.values), len(start.natural)
        mean = (sequences.values.sum(0) + 0.5) / (sequences.seen.sum(0) + 1)
        chain = Chain(start.chain, start.fixed_rows, _TRANSITION_PSEUDO_COUNT / n_steps)
        table = emission.table(start.natural.clone(), [n_states], 0, emission.pseudo_count / n_steps, mean)
        super().__init__(HMM_GRAPH, {"Z": chain, "X": table}, {"X": cost})
        self.emission = emission

    def log_chain(self) -> tuple[Tensor, Tensor]:
        """Log start (K,) and log transitions (K, K)."""
        rows = self.mechanisms["Z"].log_probabilities()
        return rows[-1], rows[:-1]

    def log_kernel(self, sequences: Sequences) -> Tensor:
        return self.emission.log_kernel(self.mechanisms["X"].natural.double(), sequences)

    def log_likelihood(self, sequences: Sequences) -> Tensor:
        """log p(x), less the emission's base measure."""
        return log_likelihood(*self.log_chain(), self.log_kernel(sequences), sequences.lengths).sum()
