"""`otp_paper` for HMMs: Eq. 10, with a per-step perceptron as the backward map."""

import torch
from torch import Tensor

from otpdag.core.amortised import perceptron
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.divergences import categorical_kl
from otpdag.core.model import Weights
from otpdag.core.relaxations import gumbel_softmax
from otpdag.models.hmm.chain import HiddenMarkovModel, Start
from otpdag.models.hmm.emissions import Emission
from otpdag.models.hmm.sequences import Sequences


class PaperHMM(HiddenMarkovModel):
    """The KL sums over steps. The cost sums too for counts, and averages over steps and notes for notes."""

    def __init__(self, emission: Emission, start: Start, sequences: Sequences, tau: float) -> None:
        super().__init__(emission, emission.paper_cost(tau), start, sequences)
        n_states, n_features = start.natural.shape
        width = emission.paper_width
        self.encoder, self.tau = perceptron(n_features, width, width, n_states), tau
        self.mechanisms["X"].float()

    def state_logits(self, sequences: Sequences) -> Tensor:
        return self.encoder(sequences.values.float())

    def backward_map(self, sequences: Sequences, weights: Weights) -> Coupling:
        logits, seen = self.state_logits(sequences), sequences.seen.float()
        weight = seen / (seen.sum().clamp_min(1) if self.emission.paper_averages_cost else len(sequences))
        previous = torch.where(sequences.continues, logits.argmax(-1).roll(1), logits.shape[1])
        return Coupling(
            {"X": Atoms(sequences.values.float(), (gumbel_softmax(logits, self.tau),), weight)},
            marginals={"Z": logits.softmax(-1), "previous": previous},
        )

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        states, previous = coupling.marginals["Z"], coupling.marginals["previous"]
        log_prior = self.mechanisms["Z"].log_probabilities().clamp_min(-30).float()[previous]
        n_sequences = (previous == states.shape[1]).sum()
        return {"Z": categorical_kl(states, log_prior).sum() / n_sequences}
