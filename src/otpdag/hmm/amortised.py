"""The backward maps of `otp_amortised` for HMMs.

A network infers each step's state from the steps around it. The push-forward constraint compares the inferred pairs of
neighbouring states with the model's transitions.
"""

import math
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.coupling import Constraint, Coupling
from otpdag.core.model import BackwardMap, Weights
from otpdag.hmm.marginals import marginals
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.sequences import Sequences

# A start's log-probabilities are clipped at minus this. Nearer to 0 would blur the start, and further would leave the
# network unable to overrule it.
_MAX_LOGIT = 25.0


class PairMap(BackwardMap):
    """Given the sequence, the steps' states are independent. A step's cost is summed over them. Terms are per step.

    The constraint sets (φₜ₋₁, φₜ) against (φₜ₋₁, φₜ₋₁ A), so under "kl" it is the mean of KL(φₜ ‖ φₜ₋₁ A).
    The information term is taken against even states. With `merged`, the cost is the log-likelihood.
    """

    def __init__(self, reader: nn.Module, merged: bool) -> None:
        super().__init__()
        self.reader, self.merged = reader, merged

    def state_logits(self, sequences: Sequences) -> Tensor:
        return self.reader(sequences)

    def constrained(self, model: HiddenMarkovModel, sequences: Sequences) -> tuple[Tensor, Constraint]:
        """Each step's state probabilities under the map, and the constraint on them."""
        states = self.state_logits(sequences).double().softmax(-1)
        log_start, log_transitions = model.log_chain(sequences)
        continues = sequences.continues.unsqueeze(-1)
        previous = states.roll(1, 0) * continues
        moved = (previous.unsqueeze(1) @ log_transitions.exp()).squeeze(1).where(continues, log_start.exp())
        return states, Constraint(torch.cat([previous, states], -1), torch.cat([previous, moved], -1), categorical=True)

    def forward(self, model: HiddenMarkovModel, sequences: Sequences, weights: Weights) -> Coupling:
        states, constraint = self.constrained(model, sequences)

        # One more step, at the prior's mean, smooths every state as the other methods' prior does.
        tables = [table for _, table in model.emitters()]
        plan = F.pad(states / len(states), (0, 0, 0, 1), value=min(table.pseudo_count for table in tables))
        priors = [
            table.prior_mean.clamp_max(1) if table.family.support == "counts" else table.prior_mean for table in tables
        ]
        seen = torch.cat([torch.full_like(table.prior_mean, table.family.support != "reals") for table in tables])
        padded = Sequences(
            torch.vstack([sequences.values, torch.cat(priors)]),
            torch.vstack([sequences.seen, seen]),
            sequences.lengths,
            sequences.covariates,
            F.pad(sequences.regressors, (0, 0, 0, 1)),
        )
        information = (states * states.clamp_min(1e-30).log()).sum(-1).mean() + math.log(states.shape[1])
        return Coupling(model.atoms(plan, padded, self.merged), [constraint], information)


class LinkedMap(PairMap):
    """A map that is itself a Markov chain: φ(zₜ | zₜ₋₁, x) ∝ exp(links[zₜ₋₁, zₜ] + the step's logits).

    The constraint compares its joint distribution of two neighbours with φₜ₋₁ A. Under "kl" that is Eq. 10, averaged
    over the previous state. The network adds a correction to the logits that `start` gives each step, so the map begins
    as that start's clustering. It never reads the model afterwards.
    """

    def __init__(self, reader: nn.Module, merged: bool, start: HiddenMarkovModel) -> None:
        super().__init__(reader, merged)
        self.clusters = deepcopy(start).requires_grad_(False)
        self.links = nn.Parameter(self.clusters.mechanisms["Z"].log_probabilities().clamp_min(-_MAX_LOGIT))
        self._last: tuple[Sequences, Tensor] | None = None

    def state_logits(self, sequences: Sequences) -> Tensor:
        if self._last is None or self._last[0] is not sequences:
            self._last = sequences, self.clusters.log_kernel(sequences).log_softmax(-1).clamp_min(-_MAX_LOGIT)
        return self._last[1] + self.reader(sequences)

    def constrained(self, model: HiddenMarkovModel, sequences: Sequences) -> tuple[Tensor, Constraint]:
        continues, (log_start, log_transitions) = sequences.continues.view(-1, 1, 1), model.log_chain(sequences)
        links = self.links[:-1].where(continues, self.links[-1])
        moves = (links + self.state_logits(sequences).unsqueeze(1)).softmax(-1)
        states = marginals(moves)
        previous = states.roll(1, 0).unsqueeze(-1)
        expected = log_transitions.exp().where(continues, log_start.exp())
        return states, Constraint((previous * moves).flatten(1), (previous * expected).flatten(1), categorical=True)
