"""The multivariate Normal distribution, for several real numbers with a full covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributions

from otpdag.core.coupling import Atoms
from otpdag.core.families.base import Family, Given, Variable
from otpdag.core.families.normal import LEAST_SHRINKAGE, simplex_points, weighted_moments

_HALF_LOG_2PI = math.log(2 * math.pi) / 2


class IncompleteNormal(distributions.MultivariateNormal):
    """A multivariate Normal that marginalises over the entries of a value that are NaN."""

    def log_prob(self, value: Tensor) -> Tensor:
        seen = ~value.isnan()
        if value.is_cpu and seen.all():
            return super().log_prob(value)
        both = seen.unsqueeze(-1) & seen.unsqueeze(-2)
        covariance = torch.where(both, self.covariance_matrix, value.new_ones(value.shape[-1]).diag())
        root, residual = torch.linalg.cholesky_ex(covariance).L, (value.nan_to_num(0) - self.loc) * seen
        whitened = torch.linalg.solve_triangular(root, residual.unsqueeze(-1), upper=False).squeeze(-1)
        return -(whitened.square() / 2 + root.diagonal(0, -2, -1).log() + _HALF_LOG_2PI * seen).sum(-1)


@dataclass(frozen=True)
class MultivariateNormal(Family):
    """Several real columns with a full covariance. Each may be missing on its own, and be a parent of other nodes.

    In a graph it becomes a Normal node for each column, given the earlier ones. As an HMM's emission, it keeps a
    Cholesky factor with a logarithmic diagonal.

    Parameters
    ----------
    columns : list of str
        The names of two or more columns.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import HMM, MultivariateNormal
    >>> frame = pd.DataFrame({"x": [0.0, 1.0, 3.0, 4.0], "y": [1.0, 0.0, 4.0, 3.0]})
    >>> model = HMM(1, {"place": MultivariateNormal(["x", "y"])}, random_state=0).fit(frame)
    >>> model.parameters_["place"]["x, y: covariance"].round(1).tolist()
    [2.0]
    """

    columns: Sequence[str] = ()

    support, extras = "reals", ("root",)

    def law(self, natural: Tensor, *extras: Tensor) -> IncompleteNormal:
        return IncompleteNormal(natural, scale_tril=cholesky_factor(extras[0]), validate_args=False)

    def extra_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape, shape[-1])

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        return {}

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        return torch.cholesky_inverse(cholesky_factor(extras[0])).diagonal(0, -2, -1)

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        precisions = self.information(natural, *extras).unsqueeze(-1).expand_as(extras[0])
        return [precisions.tril(-1) + (2 * torch.ones_like(natural)).diag_embed()]

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        """Σ − 2 Σ G Σ for the gradient G in Σ, which is read off the gradient in its factor (Murray 2016)."""
        root, step = cholesky_factor(table.root), step[:, :1, None]
        shift = -step * root @ root.mT @ table.natural.grad.unsqueeze(-1) / term_weight
        table.natural.add_(shift.squeeze(-1))
        gradient = table.root.grad.tril(-1) + (table.root.grad / root).diagonal(0, 1, 2).diag_embed()
        inner = (root.mT @ gradient).tril() / term_weight
        whitened = torch.linalg.solve_triangular(root, shift, upper=False)
        pooled = 1 / (1 / step).sum_to_size(len(root), 1, 1)
        moved = (whitened @ whitened.mT / step).sum_to_size(root.shape)
        identity = root.new_ones(root.shape[-1]).diag()
        relative = identity * (1 + LEAST_SHRINKAGE**4) - pooled * (inner + inner.tril(-1).mT + moved)
        factor, failed = torch.linalg.cholesky_ex(relative)
        factor = torch.where(failed.view(-1, 1, 1) > 0, identity * LEAST_SHRINKAGE, factor)
        table.root.copy_(stored_factor(root @ factor))
        table.root.diagonal(0, 1, 2).clamp_min_(table.least_log_scale)

    def log_scales(self, table: Any) -> Tensor:
        return table.root.diagonal(0, 1, 2)

    def step_scale(self, table: Any) -> Tensor:
        return cholesky_factor(table.root).norm(dim=-1)

    def start_extras(self, table: Any, scatter: Tensor) -> None:
        scatter = scatter + 0.05 * scatter.diagonal(0, 1, 2).diag_embed()
        table.root.copy_(
            stored_factor(torch.linalg.cholesky(scatter.sum_to_size(table.root.shape) * len(table.root) / len(scatter)))
        )

    def rescale(self, table: Any, centre: Tensor, scale: Tensor) -> None:
        table.natural.mul_(scale).add_(centre)
        table.root.copy_(stored_factor(scale.unsqueeze(-1) * cholesky_factor(table.root)))

    def log_kernel(self, values: Tensor, seen: Tensor, natural: Tensor, *extras: Tensor) -> Tensor:
        if not (values.is_cpu and seen.all()):
            blocks = values.masked_fill(seen == 0, torch.nan).unsqueeze(1).split(20_000)
            return torch.cat([self.law(natural, *extras).log_prob(block) for block in blocks])
        roots, ones = cholesky_factor(extras[0]), values.new_ones(values.shape[1])
        inverses = torch.linalg.solve_triangular(roots, ones.diag(), upper=False)
        squares = [
            ((values - mean) @ inverse.T).square() @ ones for mean, inverse in zip(natural, inverses, strict=True)
        ]
        return torch.stack(squares, 1) / -2 - (extras[0].diagonal(0, 1, 2) + _HALF_LOG_2PI).sum(-1)

    def every_pair(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        states = torch.arange(plan.shape[1], device=plan.device).expand(plan.shape)
        return Atoms(values.masked_fill(seen == 0, torch.nan).unsqueeze(1), (states,), plan * seen.amax(1, True))

    def emitted(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        """Replace each state's steps by a few points with the same mean and covariance, and so the same likelihood."""
        if plan.requires_grad or not (values.is_cpu and seen.all()):
            return self.every_pair(plan, values, seen)
        means, scatter = weighted_moments(plan, values)
        variances, axes = torch.linalg.eigh(scatter)
        points = simplex_points(values.shape[1], values) @ (axes * variances.clamp_min(0).sqrt().unsqueeze(1)).mT
        states = torch.arange(plan.shape[1], device=plan.device).expand(points.shape[1], -1)
        return Atoms(means + points.transpose(0, 1), (states,), plan.sum(0).expand(states.shape) / len(states))


@dataclass(frozen=True)
class TiedNormal(MultivariateNormal):
    """Every state has the same covariance."""

    def extra_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return 1, shape[-1], shape[-1]


def cholesky_factor(stored: Tensor) -> Tensor:
    return stored.tril(-1) + stored.diagonal(0, -2, -1).clamp_min(-60).exp().diag_embed()


def stored_factor(root: Tensor) -> Tensor:
    return root.tril(-1) + root.diagonal(0, -2, -1).log().diag_embed()
