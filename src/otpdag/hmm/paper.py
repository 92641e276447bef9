"""The starts and the backward map of `otp_paper` for HMMs: the paper's Eq. 10, with a network that sees one step."""

import torch
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.families import Categorical, MultivariateNormal
from otpdag.core.model import BackwardMap, Weights
from otpdag.core.relaxations import gumbel_softmax
from otpdag.hmm.model import HiddenMarkovModel, sticky_concentration
from otpdag.hmm.problem import ChainProblem
from otpdag.hmm.sequences import Sequences


def poisson_start(problem: ChainProblem) -> HiddenMarkovModel:
    """The paper fixes the chain. Where the user does not, it is learned from the prior's mean."""
    natural = 4 + torch.randn(problem.n_states, problem.sequences.values.shape[1])
    concentration = sticky_concentration(problem.n_states)
    return problem.model(natural, concentration / concentration.sum(-1, keepdim=True), (False, True))


def chorale_start(problem: ChainProblem) -> HiddenMarkovModel:
    """The transitions are one draw from their prior, and are not learned."""
    natural = nn.init.xavier_normal_(torch.empty(1, problem.n_states, problem.sequences.values.shape[1]))[0]
    transitions = torch.distributions.Dirichlet(sticky_concentration(problem.n_states)).sample()
    return problem.model(natural, transitions, (True, True))


class StepMap(BackwardMap):
    """Each step's target is the chain's row for the most probable state of the step before.

    Both terms are means over steps, unless `padded_length` is given. Then, as in the code for chorales, the
    divergence sums over a sequence, and the cost averages over features and that many steps; padding counts as 0.
    """

    def __init__(self, network: nn.Module, tau: float, padded_length: int | None = None) -> None:
        super().__init__()
        self.network, self.tau, self.padded_length = network, tau, padded_length

    def state_logits(self, sequences: Sequences) -> Tensor:
        return self.network(sequences.values.float())

    def forward(self, model: HiddenMarkovModel, sequences: Sequences, weights: Weights) -> Coupling:
        logits, (n_steps, n_features) = self.state_logits(sequences), sequences.values.shape
        size, steps_summed = n_steps, 1.0
        if self.padded_length:
            size, steps_summed = len(sequences) * self.padded_length * n_features, n_steps / len(sequences)
        states, atoms = gumbel_softmax(logits, self.tau), {}
        for name, emission, values, seen in model.parts(sequences):
            family = emission.family
            values, seen = family.filled(values, seen).float(), seen.float()
            parents = (states, *(sequences.regressors[:, place] for place in emission.places))
            if isinstance(family, Categorical | MultivariateNormal):  # one cost for all its features
                values, seen = (
                    values.masked_fill(seen == 0, 0 if family.support == "labels" else torch.nan),
                    seen.amax(1),
                )
            atoms[name] = Atoms(values.to(model.mechanisms[name].natural.dtype), parents, seen / size)
        previous = torch.where(sequences.continues, logits.argmax(-1).roll(1), logits.shape[1])
        chain = model.mechanisms["Z"]
        if chain.slopes is None:
            targets = chain.log_probabilities().exp().float().index_select(0, previous)
        else:
            targets = chain(previous, *sequences.drivers.T).probs.float()
        return Coupling(atoms, [Constraint(logits.softmax(-1), targets, steps_summed, categorical=True)])
