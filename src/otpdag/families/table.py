"""The built-in mechanism: a family's parameters, for each value of a node's parents."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from otpdag.core.coupling import Atoms
from otpdag.core.ranks import mean_over_ranks
from otpdag.families.base import Family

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
            self.register_parameter(name, nn.Parameter(torch.zeros_like(natural)))
        self.register_buffer("prior_mean", torch.as_tensor(prior_mean, dtype=natural.dtype))
        self.register_buffer("mass", torch.zeros_like(natural))

    @property
    def extras(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.family.extras]

    def forward(self, *parents: Tensor) -> Distribution:
        return self.family.law(self.predictor(parents), *(self.rows(each, parents) for each in self.extras))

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
        if self.natural.ndim == 2 and self.family.support != "labels":  # each feature has its own weight
            return torch.zeros_like(self.natural).index_add_(0, index.flatten(), weight.flatten(0, -2))
        index, weight = torch.broadcast_tensors(index, weight)
        mass = self.natural.new_zeros(len(self.natural)).index_add_(0, index.flatten(), weight.flatten())
        return mass.unsqueeze(-1) if self.natural.ndim == 2 else mass

    @torch.no_grad()
    def natural_step(self, atoms: Atoms, rate: float, term_weight: float = 1.0) -> None:
        """Descend the gradient of J, preconditioned by the Fisher information of the coupled data.

        For a log-likelihood cost, `rate` 1 lands on the minimum for this coupling. Smaller rates average
        over batches. `term_weight` is the factor with which this node's term entered J.
        """
        mass = mean_over_ranks(self.row_mass(atoms)) + self.pseudo_count
        self.mass.copy_(torch.where(self.mass > 0, self.mass.lerp(mass.expand_as(self.mass), rate), mass))
        self.family.descend(self, rate / self.mass.clamp_min(1e-30), term_weight)


def takes_natural_steps(mechanism: nn.Module) -> bool:
    return isinstance(mechanism, Table) and mechanism.slopes is None
