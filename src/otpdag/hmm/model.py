"""The hidden Markov model that every method fits, with its start probabilities, transitions and emissions."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from otpdag.core.blocks import blocks_of
from otpdag.core.coupling import Atoms
from otpdag.core.families import Categorical
from otpdag.core.families.table import Table, checked_fields
from otpdag.core.graph import Graph, Node
from otpdag.core.model import Model
from otpdag.errors import InputError
from otpdag.hmm.emissions import Emission
from otpdag.hmm.recursions import LOG_ZERO, log_likelihood
from otpdag.hmm.sequences import Sequences
from otpdag.hmm.smoothing import smooth
from otpdag.ot.problem import envelope

# The prior count in each row of transitions. It keeps an unseen transition possible, and more would bias rare states.
_TRANSITION_PSEUDO_COUNT = 0.1


class Chain(Table):
    """P(Zₜ | Zₜ₋₁), (K + 1, K), where the extra parent state means "before the sequence". Rows may be held fixed."""

    fixed_rows: Tensor
    fixed_logits: Tensor

    def __init__(self, probabilities: Tensor, fixed_rows: Tensor, pseudo_count: float, n_covariates: int = 0) -> None:
        logits = probabilities.log().clamp_min(LOG_ZERO)
        # A fixed row's parameter is unused. At LOG_ZERO, its prior would be so large as to round the loss away.
        natural = logits.where(~fixed_rows.unsqueeze(-1) | (probabilities > 0), 0)
        super().__init__(Categorical(), natural, [len(logits)], n_covariates, pseudo_count, 1 / logits.shape[1])
        self.register_buffer("fixed_rows", fixed_rows.unsqueeze(-1))
        self.register_buffer("fixed_logits", logits.clone())
        self.natural.requires_grad_(not fixed_rows.all())

    def log_probabilities(self) -> Tensor:
        return torch.where(self.fixed_rows, self.fixed_logits, self.natural).log_softmax(-1)

    def driven(self, drivers: Tensor) -> Tensor:
        """Log probabilities (steps, K + 1, K) under each row of covariates."""
        states = torch.arange(len(self.natural), device=drivers.device).expand(len(drivers), -1)
        return self.predictor((states, *drivers.unsqueeze(1).unbind(-1))).log_softmax(-1)

    def predictor(self, parents: Sequence[Tensor]) -> Tensor:
        logits = self.log_probabilities()[parents[0]]
        if self.slopes is None:
            return logits
        return logits + (self.slopes[parents[0]] * torch.stack(list(parents[1:]), -1).unsqueeze(-2)).sum(-1)

    def free(self, name: str) -> Tensor:
        free = super().free(name)
        free[self.fixed_rows[:, 0]] = False
        free[-1] &= name == "natural"  # no covariate drives the start
        return free


class HiddenMarkovModel(Model):
    """An HMM whose emissions start at `natural` (K, features).

    The priors have the weight `prior_weight`, and are centred on the features' `means`.
    """

    def __init__(
        self,
        emissions: Sequence[Emission],
        natural: Tensor,
        chain: Tensor,
        fixed_rows: Tensor,
        means: Tensor,
        prior_weight: float,
        n_covariates: int = 0,
    ) -> None:
        names = ["X"] if len(emissions) == 1 else [f"X: {emission.name}" for emission in emissions]
        self.emissions, self.widths = (
            dict(zip(names, emissions, strict=True)),
            [emission.width for emission in emissions],
        )
        mechanisms: dict[str, Table] = {
            "Z": Chain(chain, fixed_rows, _TRANSITION_PSEUDO_COUNT * prior_weight, n_covariates)
        }
        for name, emission, start, mean in zip(
            names, emissions, natural.split(self.widths, 1), means.split(self.widths), strict=True
        ):
            mechanisms[name] = _emitter(emission, start.clone(), mean, prior_weight)
        nodes = (Node(name, ("Z",), observed=True, plate="T") for name in names)
        super().__init__(Graph([Node("Z", plate="T", lagged=True), *nodes]), mechanisms)

    def emitters(self) -> list[tuple[Emission, Table]]:
        return [(emission, self.mechanisms[name]) for name, emission in self.emissions.items()]

    def parts(self, sequences: Sequences) -> Iterator[tuple[str, Emission, Tensor, Tensor]]:
        """For each emission: its node's name, the emission, its features' values, and whether each is observed."""
        features = (tensor.split(self.widths, 1) for tensor in (sequences.values, sequences.seen))
        return zip(self.emissions, self.emissions.values(), *features, strict=True)

    def atoms(self, plan: Tensor, sequences: Sequences, merged: bool = True) -> dict[str, Atoms]:
        """The emissions' atoms, where `plan` (T, K) assigns steps to states. Merging suits only the log-likelihood."""
        atoms = {}
        for name, emission, values, seen in self.parts(sequences):
            if merged and not emission.regressors:
                atoms[name] = emission.family.emitted(plan, values, seen)
            else:
                pairs = emission.family.every_pair(plan, emission.family.filled(values, seen), seen)
                atoms[name] = replace(pairs, parents=emission.parents(pairs.parents[0], sequences.regressors))
        return atoms

    def log_chain(self, sequences: Sequences | None = None) -> tuple[Tensor, Tensor]:
        """Log start (K,), and log transitions: (K, K) or, under a series' covariates, (T, K, K) into each step."""
        chain = self.mechanisms["Z"]
        rows = chain.log_probabilities()
        if sequences is None or chain.slopes is None:
            return rows[-1], rows[:-1]
        return rows[-1], chain.driven(sequences.drivers)[:, :-1]

    def log_kernel(self, sequences: Sequences) -> Tensor:
        """log p(xₜ | zₜ) less `log_base`, (T, K)."""
        if len(blocks := blocks_of(sequences.values)) == 1:
            return self._log_kernel(sequences)
        kernel = sequences.values.new_empty(len(sequences.values), self.mechanisms["Z"].natural.shape[1])
        for steps in blocks:
            kernel[steps] = self._log_kernel(sequences.steps(steps))
        return kernel

    def _log_kernel(self, sequences: Sequences) -> Tensor:
        kernels = []
        for name, emission, values, seen in self.parts(sequences):
            table = self.mechanisms[name]
            if emission.regressors:
                states = torch.arange(len(table.natural), device=values.device)[None]
                distribution = table(*emission.parents(states, sequences.regressors))
                logs = distribution.log_prob(emission.family.filled(values, seen).unsqueeze(1))
                kernels.append(logs.view(len(values), -1) * seen[:, :1])
            else:
                kernels.append(emission.family.log_kernel(values, seen, table.natural.double(), *table.extras))
        return sum(kernels[1:], kernels[0])

    def log_base(self, sequences: Sequences) -> float:
        parts = self.parts(sequences)
        return sum(
            float(emission.family.log_base(values)) for _, emission, values, _ in parts if not emission.regressors
        )

    def trellis(self, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The arguments of the recursions: log start, log transitions, log emissions and the sequences' lengths."""
        return *self.log_chain(sequences), self.log_kernel(sequences), sequences.lengths

    @torch.no_grad()
    def in_users_units(self) -> "HiddenMarkovModel":
        """A copy on the CPU, for values that are not standardised."""
        model = deepcopy(self).cpu().double()
        for emission, table in model.emitters():
            emission.rescale(table, to_users=True)
        return model

    def log_likelihood(self, sequences: Sequences) -> Tensor:
        """log p(x), less the family's `log_base`."""
        trellis = self.trellis(sequences)
        if sequences.values.is_cpu:
            return log_likelihood(*trellis).sum()
        posterior = smooth(*trellis)  # it gives the same gradients, and waits for a GPU less often
        gradients = posterior.first_states, posterior.transitions, posterior.states
        return envelope(posterior.log_likelihood, *zip(trellis[:3], gradients, strict=True))


def _emitter(emission: Emission, natural: Tensor, mean: Tensor, prior_weight: float) -> Table:
    family = emission.family
    table = Table(family, natural, [len(natural)], len(emission.regressors), family.pseudo_count * prior_weight, mean)
    table.suit(emission.variables)
    given = checked_fields(family, f"emission {emission.name!r}", [len(natural)])
    for name, values in family.frozen(emission.variables[0], given).items():
        if emission.regressors and name == "natural":
            raise InputError(f"The mean of emission {emission.name!r} cannot be frozen: it has regressors.")
        held = table.get_parameter(name).requires_grad_(False)
        held.copy_((values.diff() if family.support == "bits" else values).view_as(held))
    if family.support == "bounded":  # a family standardises only reals
        table.heaps = emission.standardised(natural.new_tensor(table.heaps)).tolist()
        if not table.natural.requires_grad:
            emission.rescale(table, to_users=False)
    return table


def sticky_concentration(n_states: int, device: torch.device | None = None) -> Tensor:
    """The paper's Dirichlet prior on transitions: 1 to stay, 0.1 to move."""
    return 0.1 + 0.9 * torch.eye(n_states, dtype=torch.float64, device=device)
