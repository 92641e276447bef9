"""`otp` for HMMs: the backward map is the chain itself, tilted to meet the push-forward constraint."""

import torch

from otpdag.core.balance import Balance
from otpdag.core.coupling import Atoms, Coupling, barycentres
from otpdag.core.model import BackwardMap, Weights
from otpdag.models.hmm.chain import HiddenMarkovModel
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth


class PathCoupling(BackwardMap):
    """φ(path | x) ∝ P(path) exp(−Σₜ (cost(xₜ, zₜ) − potential[zₜ]) / ε). Terms are per step."""

    def __init__(self, n_states: int) -> None:
        super().__init__()
        self.balance = Balance(n_states, torch.float64)

    @torch.no_grad()
    def forward(self, model: HiddenMarkovModel, sequences: Sequences, weights: Weights) -> Coupling:
        n_steps = len(sequences.values)
        tilted = model.log_kernel(sequences).add_(self.balance.potential).div_(weights.epsilon)
        posterior = smooth(*model.log_chain(), tilted, sequences.lengths)
        plan = posterior.states.div_(n_steps)
        pairs = torch.cat([posterior.transitions, posterior.first_states.unsqueeze(0)]) / n_steps
        departures, states = pairs.sum(-1), torch.arange(len(pairs), device=pairs.device)
        log_prior = (pairs * model.mechanisms["Z"].log_probabilities()).sum()
        atoms = {
            "X": model.family.emitted(plan, sequences.values, sequences.seen),
            "Z": Atoms(barycentres(pairs, departures.unsqueeze(-1)), (states,), departures),
        }
        log_density = log_prior + tilted.mul_(plan).sum() - posterior.log_likelihood / n_steps
        return Coupling(atoms, [self.balance(plan.sum(0))], log_density)

    def advance(self, model: HiddenMarkovModel, coupling: Coupling, weights: Weights, rate: float) -> None:
        # A potential acts on every step of a stay, so full updates would overshoot.
        self.balance.update(coupling.constraints[0], weights, damping=0.1)
