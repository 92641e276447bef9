"""Mechanisms: modules from a node's parents to its distribution."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Distribution, Normal, Poisson

from otpdag.core.coupling import Atoms
from otpdag.core.ranks import mean_over_ranks


class Table(nn.Module, ABC):
    """An exponential family with one row of natural parameters per combination of discrete parents.

    Discrete parents come first, with `sizes` states each. With `n_inputs` continuous parents after
    them, each row is a generalised linear model. `pseudo_count` is the weight, relative to the whole
    data set, that natural steps give to a prior at `prior_mean`.
    """

    mass: Tensor
    prior_mean: Tensor

    def __init__(
        self,
        natural: Tensor,
        sizes: Sequence[int] = (),
        n_inputs: int = 0,
        pseudo_count: float = 0.0,
        prior_mean: Tensor | float = 0.0,
    ) -> None:
        super().__init__()
        self.sizes, self.pseudo_count = tuple(sizes), pseudo_count
        self.natural = nn.Parameter(natural.contiguous())
        self.slopes = nn.Parameter(natural.new_zeros(*natural.shape, n_inputs)) if n_inputs else None
        self.register_buffer("prior_mean", torch.as_tensor(prior_mean, dtype=natural.dtype))
        self.register_buffer("mass", torch.zeros_like(natural))

    @abstractmethod
    def forward(self, *parents: Tensor) -> Distribution: ...

    @abstractmethod
    def to_mean(self, natural: Tensor) -> Tensor: ...

    @abstractmethod
    def to_natural(self, mean: Tensor) -> Tensor: ...

    def row_index(self, parents: Sequence[Tensor]) -> Tensor:
        index = torch.zeros((), dtype=torch.long, device=self.natural.device)
        for size, parent in zip(self.sizes, parents, strict=False):
            index = index * size + parent
        return index

    def row_parents(self) -> tuple[Tensor, ...]:
        """The values of the discrete parents at each row: the inverse of `row_index`."""
        rows = torch.arange(len(self.natural), device=self.natural.device)
        return tuple(rows // math.prod(self.sizes[axis + 1 :]) % size for axis, size in enumerate(self.sizes))

    def rows(self, table: Tensor, parents: Sequence[Tensor]) -> Tensor:
        """The rows that the discrete parents select; relaxed parents mix the rows."""
        discrete = parents[: len(self.sizes)]
        if not any(parent.is_floating_point() for parent in discrete):
            index = self.row_index(discrete)
            return table.index_select(0, index.flatten()).view(index.shape + table.shape[1:])
        weights = table.new_ones(1)
        for size, parent in zip(self.sizes, discrete, strict=True):
            point = parent if parent.is_floating_point() else nn.functional.one_hot(parent, size)
            weights = (weights.unsqueeze(-1) * point.unsqueeze(-2)).flatten(-2)
        return torch.tensordot(weights, table, dims=1)

    def predictor(self, parents: Sequence[Tensor]) -> Tensor:
        natural = self.rows(self.natural, parents)
        if self.slopes is None:
            return natural
        inputs = torch.stack(torch.broadcast_tensors(*parents[len(self.sizes) :]), -1)
        inputs = inputs.unsqueeze(-2) if self.natural.ndim == 2 else inputs
        return natural + (self.rows(self.slopes, parents) * inputs).sum(-1)

    def row_mass(self, atoms: Atoms) -> Tensor:
        """The weight that `atoms` put on each row, broadcastable to the parameters."""
        index, weight = self.row_index(atoms.parents), atoms.weight.detach()
        if self.natural.ndim == 2 and not isinstance(self, CategoricalTable):  # each feature has its own weight
            return torch.zeros_like(self.natural).index_add_(0, index, weight)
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
        self.descend(rate / self.mass.clamp_min(1e-30), term_weight)

    def descend(self, step: Tensor, term_weight: float) -> None:
        if self.natural.grad is not None:
            mean = self.to_mean(self.natural)
            gradient = self.natural.grad / term_weight + self.pseudo_count * (mean - self.prior_mean)
            self.natural.copy_(self.to_natural(mean - step * gradient))


class CategoricalTable(Table):
    """Logits (rows, categories)."""

    def forward(self, *parents: Tensor) -> Categorical:
        return Categorical(logits=self.predictor(parents), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural.softmax(-1)

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(1e-12).log()


class BernoulliTable(Table):
    """Logits (rows, features)."""

    def forward(self, *parents: Tensor) -> Bernoulli:
        return Bernoulli(logits=self.predictor(parents), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural.sigmoid()

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.logit(1e-12)


class PoissonTable(Table):
    """Log-rates (rows,) or (rows, features)."""

    def forward(self, *parents: Tensor) -> Poisson:
        return Poisson(self.predictor(parents).clamp(-40, 40).exp(), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural.exp()

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(1e-12).log()


class NormalTable(Table):
    """Means and log standard deviations (rows,), for standardised values."""

    MIN_LOG_SCALE = math.log(1e-4)  # without a floor, a component on one value has infinite likelihood

    def __init__(
        self, mean: Tensor, log_scale: Tensor, sizes: Sequence[int], n_inputs: int, pseudo_count: float
    ) -> None:
        super().__init__(mean, sizes, n_inputs, pseudo_count)
        self.log_scale = nn.Parameter(log_scale)

    def forward(self, *parents: Tensor) -> Normal:
        scale = self.rows(self.log_scale, parents).clamp_min(self.MIN_LOG_SCALE).exp()
        return Normal(self.predictor(parents), scale, validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean

    def descend(self, step: Tensor, term_weight: float) -> None:
        """The prior's pseudo-observations sit at the current parameters, so they only damp the step."""
        variance, shift = (2 * self.log_scale).exp(), torch.zeros_like(self.natural)
        if self.natural.grad is not None:
            shift = -step * variance * self.natural.grad / term_weight
            self.natural.add_(shift)
        if self.log_scale.grad is not None:
            variance = variance * (1 - step * self.log_scale.grad / term_weight) - shift.square()
            self.log_scale.copy_((variance.clamp_min(0).log() / 2).clamp_min(self.MIN_LOG_SCALE + 1e-6))
