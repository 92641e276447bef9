"""The hidden Markov model that every method fits: a start, transitions and an emission."""

from collections.abc import Sequence

import torch
from torch import Tensor

from otpdag.core.graph import Graph, Node
from otpdag.core.model import Model
from otpdag.families import Categorical, Family
from otpdag.families.table import Table
from otpdag.models.hmm.recursions import LOG_ZERO, log_likelihood
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth
from otpdag.transport.problem import envelope

HMM_GRAPH = Graph([Node("Z", plate="T", lagged=True), Node("X", ("Z",), observed=True, plate="T")])

_TRANSITION_PSEUDO_COUNT = 0.1  # per row; keeps an unseen transition possible


class Chain(Table):
    """P(Zₜ | Zₜ₋₁), (K + 1, K), where the extra parent state means "before the sequence". Rows may be held fixed."""

    fixed_rows: Tensor
    fixed_logits: Tensor

    def __init__(self, probabilities: Tensor, fixed_rows: Tensor, pseudo_count: float) -> None:
        logits = probabilities.log().clamp_min(LOG_ZERO)
        super().__init__(Categorical(), logits, [len(logits)], 0, pseudo_count, 1 / logits.shape[1])
        self.register_buffer("fixed_rows", fixed_rows.unsqueeze(-1))
        self.register_buffer("fixed_logits", logits.clone())
        self.natural.requires_grad_(not fixed_rows.all())

    def log_probabilities(self) -> Tensor:
        return torch.where(self.fixed_rows, self.fixed_logits, self.natural).log_softmax(-1)

    def predictor(self, parents: Sequence[Tensor]) -> Tensor:
        return self.log_probabilities()[parents[0]]


class HiddenMarkovModel(Model):
    """`natural` (K, features) starts the emission, and `sequences` only size and centre the smoothing."""

    def __init__(
        self, family: Family, natural: Tensor, chain: Tensor, fixed_rows: Tensor, sequences: Sequences
    ) -> None:
        n_steps = len(sequences.values)
        emission = Table(family, natural, [len(natural)], 0, family.pseudo_count / n_steps, sequences.means())
        super().__init__(HMM_GRAPH, {"Z": Chain(chain, fixed_rows, _TRANSITION_PSEUDO_COUNT / n_steps), "X": emission})
        self.family = family

    def log_chain(self) -> tuple[Tensor, Tensor]:
        """Log start (K,) and log transitions (K, K)."""
        rows = self.mechanisms["Z"].log_probabilities()
        return rows[-1], rows[:-1]

    def log_kernel(self, sequences: Sequences) -> Tensor:
        table = self.mechanisms["X"]
        return self.family.log_kernel(sequences.values, sequences.seen, table.natural.double(), *table.extras)

    def log_likelihood(self, sequences: Sequences) -> Tensor:
        """log p(x), less the family's `log_base`."""
        logs = *self.log_chain(), self.log_kernel(sequences)
        if sequences.values.is_cpu:
            return log_likelihood(*logs, sequences.lengths).sum()
        posterior = smooth(*logs, sequences.lengths)  # it gives the same gradients, and waits for a GPU less often
        gradients = posterior.first_states, posterior.transitions, posterior.states
        return envelope(posterior.log_likelihood, *zip(logs, gradients, strict=True))


def sticky_concentration(n_states: int, device: torch.device | None = None) -> Tensor:
    """The paper's Dirichlet prior on transitions: 1 to stay, 0.1 to move."""
    return 0.1 + 0.9 * torch.eye(n_states, dtype=torch.float64, device=device)
