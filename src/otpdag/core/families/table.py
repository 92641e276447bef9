"""The built-in mechanism: a table of a family's parameters, with a row for each value of the discrete parents.

It generalises a conditional probability table, and is fitted by natural-gradient steps (Amari 1998).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from otpdag.core.coupling import Atoms
from otpdag.core.families.base import Family, Given, Variable
from otpdag.core.families.scoring import scoring_step
from otpdag.core.ranks import mean_over_ranks
from otpdag.errors import InputError

# Training keeps a probability of 0 as 1e-12, so that gradients stay finite. Inference uses this logarithm for it. It is
# low enough to outweigh any evidence, and high enough that adding it does not round that evidence away.
IMPOSSIBLE = -1e9
_LINEAR_BLEND = partial(torch.tensordot, dims=1)


class Table(nn.Module):
    """One row of natural parameters per combination of discrete parents: (rows,) or (rows, labels or features).

    Discrete parents come first, with `sizes` states each. With `n_inputs` continuous parents after
    them, each row is a generalised linear model. `pseudo_count` is the weight, relative to the whole
    data set, that natural steps give to a prior at `prior_mean`.
    """

    mass: Tensor
    prior_mean: Tensor

    def __init__(
        self,
        family: Family,
        natural: Tensor,
        sizes: Sequence[int] = (),
        n_inputs: int = 0,
        pseudo_count: float = 0.0,
        prior_mean: Tensor | float = 0.0,
    ) -> None:
        super().__init__()
        self.family, self.sizes, self.pseudo_count = family, tuple(sizes), pseudo_count
        self.natural = nn.Parameter(natural.contiguous())
        self.slopes = nn.Parameter(natural.new_zeros(*natural.shape, n_inputs)) if n_inputs else None
        for name in family.extras:
            self.register_parameter(name, nn.Parameter(natural.new_zeros(family.extra_shape(natural.shape))))
        self.scores = False  # whether slopes are fitted by Fisher scoring, which needs an exact coupling
        self.least_log_scale, self.heaps = math.log(1e-12), list[float]()
        self.register_buffer("prior_mean", torch.as_tensor(prior_mean, dtype=natural.dtype))
        self.register_buffer("mass", torch.zeros_like(natural))

    @property
    def extras(self) -> list[Tensor]:
        """A parameter that rows or features share is repeated for each."""
        stored = (getattr(self, name) for name in self.family.extras)
        return [extra.expand(*self.natural.shape, *extra.shape[self.natural.ndim :]) for extra in stored]

    def free(self, name: str) -> Tensor:
        """A mask of a parameter's free entries. The most probable label's logit is the reference, and is fixed."""
        free = torch.ones_like(self.get_parameter(name), dtype=torch.bool)
        if self.family.support == "labels":
            free[torch.arange(len(free)), self.natural.argmax(-1)] = False
        return free.tril() if name == "root" else free

    def suit(self, variables: Sequence[Variable]) -> None:
        """Set the floor of the spread, and the heaped values, from the data's columns."""
        self.least_log_scale = min(map(self.family.least_log_scale, variables))
        standardised = self.family.support == "reals"
        self.heaps = [
            (value - variable.centre) / variable.scale if standardised else value
            for variable in variables
            for value in variable.heaps
        ]

    def collapsed(self, spuriously: bool = False, margin: float = 0.1) -> Tensor:
        """Whether a spread has fallen to its floor. With `spuriously`, a state on a heaped value does not count."""
        scales = self.family.log_scales(self)
        if scales is None or not getattr(self, self.family.extras[0]).requires_grad:
            return self.natural.new_zeros((), dtype=torch.bool)
        fallen = scales < self.least_log_scale + margin
        if spuriously and self.heaps:
            means = self.family.to_mean(self.natural).unsqueeze(-1)
            fallen = fallen & ~means.isclose(means.new_tensor(self.heaps), atol=1e-6).any(-1)
        return fallen.any()

    def forward(self, *parents: Tensor) -> Distribution:
        return self.family.law(self.predictor(parents), *(self.rows(extra, parents) for extra in self.extras))

    def row_index(self, parents: Sequence[Tensor]) -> Tensor:
        index = torch.zeros((), dtype=torch.long, device=self.natural.device)
        for size, parent in zip(self.sizes, parents, strict=False):
            index = index * size + parent
        return index

    def row_parents(self) -> tuple[Tensor, ...]:
        """The values of the discrete parents at each row: the inverse of `row_index`."""
        rows = torch.arange(len(self.natural), device=self.natural.device)
        return tuple(rows // math.prod(self.sizes[axis + 1 :]) % size for axis, size in enumerate(self.sizes))

    def rows(self, table: Tensor, parents: Sequence[Tensor], blend: Callable[..., Tensor] = _LINEAR_BLEND) -> Tensor:
        """The rows that the discrete parents select; relaxed parents blend the rows."""
        discrete = parents[: len(self.sizes)]
        if not any(parent.is_floating_point() for parent in discrete):
            index = self.row_index(discrete)
            return table.index_select(0, index.flatten()).view(index.shape + table.shape[1:])
        weights, *others = (
            parent if parent.is_floating_point() else nn.functional.one_hot(parent, size)
            for size, parent in zip(self.sizes, discrete, strict=True)
        )
        for point in others:
            weights = (weights.unsqueeze(-1) * point.unsqueeze(-2)).flatten(-2)
        return blend(weights.to(table.dtype), table)

    def predictor(self, parents: Sequence[Tensor]) -> Tensor:
        natural = self.rows(self.natural, parents, self.family.blend)
        if self.slopes is None:
            return natural
        inputs = torch.stack(torch.broadcast_tensors(*parents[len(self.sizes) :]), -1)
        inputs = inputs.unsqueeze(-2) if self.natural.ndim == 2 else inputs
        return natural + (self.rows(self.slopes, parents) * inputs).sum(-1)

    def row_mass(self, atoms: Atoms) -> Tensor:
        """The weight that `atoms` put on each row, broadcastable to the parameters."""
        index, weight = self.row_index(atoms.parents), atoms.weight.detach()
        if (
            self.natural.ndim == 2 and weight.ndim > index.ndim and self.family.support != "labels"
        ):  # each feature has its own weight
            return torch.zeros_like(self.natural).index_add_(0, index.flatten(), weight.flatten(0, -2))
        index, weight = torch.broadcast_tensors(index, weight)
        mass = self.natural.new_zeros(len(self.natural)).index_add_(0, index.flatten(), weight.flatten())
        return mass.unsqueeze(-1) if self.natural.ndim == 2 else mass

    @torch.no_grad()
    def information(self, atoms: Atoms) -> list[tuple[Tensor, Tensor]]:
        """Each free parameter, and roughly the diagonal of its Fisher information in `atoms` and the prior.

        It takes continuous parents to be standardised.
        """
        mass = (self.row_mass(atoms) + self.pseudo_count).expand_as(self.natural)
        natural = mass * self.family.information(self.natural, *self.extras)
        extras = self.family.extra_information(self.natural, *self.extras)
        values = {"natural": natural, "slopes": natural.unsqueeze(-1)}
        for name, extra, unit in zip(self.family.extras, self.extras, extras, strict=True):
            total = (mass.view(*mass.shape, *(1,) * (extra.ndim - mass.ndim)) * unit).expand_as(extra)
            values[name] = total.sum_to_size(self.get_parameter(name).shape)
        return [(parameter, values[name]) for name, parameter in self.named_parameters() if parameter.requires_grad]

    @torch.no_grad()
    def natural_step(self, atoms: Atoms, rate: float, term_weight: float = 1.0) -> None:
        """Descend the gradient of J, preconditioned by the Fisher information of the coupled data.

        For a log-likelihood cost, `rate` 1 lands on the minimum for this coupling. Smaller rates average
        over batches. `term_weight` is the factor with which this node's term entered J.
        """
        mass = mean_over_ranks(self.row_mass(atoms)) + self.pseudo_count
        self.mass.copy_(torch.where(self.mass > 0, self.mass.lerp(mass.expand_as(self.mass), rate), mass))
        step = rate / self.mass.clamp_min(1e-30)
        if self.slopes is None:
            self.family.descend(self, step, term_weight)
        else:
            self.family.descend_extras(self, step, term_weight, scoring_step(self, atoms, rate, term_weight) / rate)


def with_exact_zeros(natural: Tensor) -> Tensor:
    """Restore probabilities of exactly 0 or 1, whose logarithms or log-odds were clamped for training."""
    return natural.where((natural.abs() + math.log(1e-12)).abs() > 1e-3, natural.sign() * -IMPOSSIBLE)


def takes_natural_steps(mechanism: nn.Module) -> bool:
    return isinstance(mechanism, Table) and (mechanism.slopes is None or mechanism.scores)


def tables_of(model: nn.Module) -> list[Table]:
    return [module for module in model.modules() if isinstance(module, Table)]


def checked_fields(family: Family, owner: str, sizes: Sequence[int]) -> Given:
    """A function that reads and checks one of a family's frozen values, for each row of a table."""

    def given(name: str, low: float, high: float, *event: int) -> Tensor:
        where = f"`{name}` of {owner}"
        try:
            array = np.broadcast_to(np.asarray(getattr(family, name), np.float64), (*sizes, *event))
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} must be numbers of shape {(*sizes, *event)}.") from error
        if not (((array >= low) & (array <= high)).all() and (not event or np.allclose(array.sum(-1), 1))):
            raise InputError(f"{where} must lie in [{low:g}, {high:g}]{', and sum to 1' if event else ''}.")
        return torch.tensor(array).reshape(-1, *event)

    return given
