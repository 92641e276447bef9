"""The backward map of `otp` for HMMs, which is the exact entropic coupling between a series and its paths.

It is the posterior of the HMM, with a dual potential added to each state's log emission to meet the push-forward
constraint. The forward-backward algorithm computes it. At ε = 1 and η = 0 this is the E-step of Baum–Welch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.balance import Balance
from otpdag.core.blocks import blocks_of
from otpdag.core.costs import log_loss
from otpdag.core.coupling import Atoms, Coupling, barycentres, expected_cost
from otpdag.core.model import BackwardMap, Weights
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.sequences import Sequences
from otpdag.hmm.smoothing import smooth


class PathCoupling(BackwardMap):
    """φ(path | x) ∝ P(path) exp(−Σₜ (cost(xₜ, zₜ) − potential[zₜ]) / ε). Terms are per step."""

    def __init__(self, n_states: int) -> None:
        super().__init__()
        self.balance = Balance(n_states, torch.float64)

    @torch.no_grad()
    def forward(self, model: HiddenMarkovModel, sequences: Sequences, weights: Weights) -> Coupling:
        n_steps = len(sequences.values)
        tilted = model.log_kernel(sequences).add_(self.balance.potential).div_(weights.epsilon)
        overwritten = len(blocks_of(tilted)) > 1  # on a long series, the posterior takes its place in memory
        posterior = smooth(*model.log_chain(sequences), tilted if overwritten else tilted.clone(), sequences.lengths)
        chain = model.mechanisms["Z"]
        plan, states = posterior.states.div_(n_steps), torch.arange(len(chain.natural), device=tilted.device)
        if chain.slopes is None:
            pairs = torch.cat([posterior.transitions, posterior.first_states.unsqueeze(0)]) / n_steps
            parents: tuple[Tensor, ...] = (states,)
        else:  # a set of pairs for each step, and one more, at the mean covariates, for the prior
            openings = (plan * ~sequences.continues.unsqueeze(-1)).unsqueeze(1)
            pairs = torch.cat([posterior.transitions / n_steps, openings], 1)
            pairs = F.pad(pairs, (0, 0, 0, 0, 0, 1), value=chain.pseudo_count / plan.shape[1])
            parents = (states, *F.pad(sequences.drivers, (0, 0, 0, 1)).unsqueeze(1).unbind(-1))
        departures, log_moves = pairs.sum(-1), pairs * chain(*parents).logits
        log_prior = (log_moves if chain.slopes is None else log_moves[:-1]).sum()  # so J counts the prior's pairs
        atoms = model.atoms(plan, sequences)
        usage = plan.sum(0)
        if overwritten:
            costs = (
                expected_cost(part, model.mechanisms[name](*part.parents), log_loss) for name, part in atoms.items()
            )
            mean_tilted = (self.balance.potential @ usage - sum(costs)) / weights.epsilon
        else:
            mean_tilted = tilted.flatten() @ plan.flatten()
        atoms["Z"] = Atoms(barycentres(pairs, departures.unsqueeze(-1)), parents, departures)
        log_density = log_prior + mean_tilted - posterior.log_likelihood / n_steps
        return Coupling(atoms, [self.balance(usage)], log_density)

    def advance(self, model: HiddenMarkovModel, coupling: Coupling, weights: Weights, rate: float) -> None:
        # A potential acts on every step of a visit to its state, so a full update would overshoot.
        self.balance.update(coupling.constraints[0], weights, damping=0.1)
