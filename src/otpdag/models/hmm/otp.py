"""`otp` for HMMs: the backward map is the chain itself, tilted to meet the push-forward constraint."""

import torch
from torch import Tensor

from otpdag.core.coupling import Atoms, Coupling, barycentres
from otpdag.core.divergences import Balance
from otpdag.core.model import Weights
from otpdag.models.hmm.chain import HiddenMarkovModel, Start
from otpdag.models.hmm.emissions import Emission
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth


class CoupledHMM(HiddenMarkovModel):
    """φ(path | x) ∝ P(path) exp(−Σₜ (cost(xₜ, zₜ) − potential[zₜ]) / ε). Terms are per step."""

    natural = True

    def __init__(self, emission: Emission, start: Start, sequences: Sequences) -> None:
        super().__init__(emission, emission.cost, start, sequences)
        self.balance = Balance(len(start.natural), torch.float64)

    @torch.no_grad()
    def backward_map(self, sequences: Sequences, weights: Weights) -> Coupling:
        n_steps = len(sequences.values)
        tilted = self.log_kernel(sequences).add_(self.balance.potential).div_(weights.epsilon)
        posterior = smooth(*self.log_chain(), tilted, sequences.lengths)
        plan = posterior.states.div_(n_steps)
        pairs = torch.cat([posterior.transitions, posterior.first_states.unsqueeze(0)]) / n_steps
        departures, seen = pairs.sum(-1), plan.T @ sequences.seen
        states = torch.arange(len(pairs), device=pairs.device)
        log_prior = (pairs * self.mechanisms["Z"].log_probabilities()).sum()
        return Coupling(
            atoms={
                "X": Atoms(barycentres(plan.T @ sequences.values, seen), (states[:-1],), seen),
                "Z": Atoms(barycentres(pairs, departures.unsqueeze(-1)), (states,), departures),
            },
            log_density=log_prior + tilted.mul_(plan).sum() - posterior.log_likelihood / n_steps,
            marginals={"Z": plan.sum(0)},
        )

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        return {"Z": self.balance(coupling.marginals["Z"])}

    def advance(self, coupling: Coupling, weights: Weights, rate: float) -> None:
        super().advance(coupling, weights, rate)
        # A potential acts on every step of a stay, so full updates would overshoot.
        self.balance.update(coupling.marginals["Z"], weights.eta, weights.epsilon, damping=0.1)
