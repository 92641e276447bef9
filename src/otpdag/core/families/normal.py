"""The Normal distribution, for a real number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, distributions

from otpdag.core.blocks import blocks_of
from otpdag.core.coupling import Atoms, barycentres
from otpdag.core.families.base import Family, Given, Variable

# One step shrinks a standard deviation by at most this factor. A variance is updated by subtraction, so a smaller
# remainder would be mostly rounding error.
LEAST_SHRINKAGE = 1e-3


@dataclass(frozen=True)
class Normal(Family):
    """A real number with a Normal distribution.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    mean : float or array, optional
        The mean.
    sd : float or array, optional
        The standard deviation.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Normal
    >>> frame = pd.DataFrame({"x": [1.0, 2.0, 4.0, 5.0]})
    >>> net = BayesianNetwork(DAG().observed("x", Normal(sd=2)), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'mean': 3.0, 'sd': 2.0}]
    """

    mean: Any = None
    sd: Any = None

    support, extras = "reals", ("log_scale",)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Normal:
        return distributions.Normal(natural, extras[0].clamp_min(-60).exp(), validate_args=False)

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        return (-2 * extras[0]).exp()

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        return [2.0]

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        """The prior's pseudo-observations sit at the current parameters, so they only damp the step."""
        shift = torch.zeros_like(table.natural)
        if table.natural.grad is not None:
            shift = -step * (2 * table.log_scale).exp() * table.natural.grad / term_weight
            table.natural.add_(shift)
        self.descend_extras(table, step, term_weight, shift.square() / step)

    def descend_extras(self, table: Any, step: Tensor, term_weight: float, explained: Tensor | float) -> None:
        if table.log_scale.grad is not None:
            shape = table.log_scale.shape
            moved = (explained * (-2 * table.log_scale).exp()).sum_to_size(shape)
            relative = 1 - (table.log_scale.grad / term_weight + moved) / (1 / step).sum_to_size(shape)
            table.log_scale.add_(relative.clamp_min(LEAST_SHRINKAGE**2).log() / 2).clamp_min_(table.least_log_scale)

    def log_scales(self, table: Any) -> Tensor:
        return table.log_scale

    def start_extras(self, table: Any, scatter: Tensor) -> None:
        if table.log_scale.requires_grad:
            variances = scatter.diagonal(0, 1, 2)
            table.log_scale.copy_((variances if table.log_scale.shape[1] > 1 else variances.mean(1, True)).log() / 2)

    def step_scale(self, table: Any) -> Tensor:
        return table.log_scale.exp()

    def log_kernel(self, values: Tensor, seen: Tensor, natural: Tensor, *extras: Tensor) -> Tensor:
        """Computed state by state. One matrix product for all would lose its precision if a state lay far away."""
        pairs = zip(natural, (-2 * extras[0]).exp() / -2, strict=True)
        squares = torch.stack([(values - mean).square_().mul_(seen) @ precision for mean, precision in pairs], 1)
        return squares.addmm(seen, (extras[0] + math.log(2 * math.pi) / 2).T, alpha=-1)

    def emitted(self, plan: Tensor, values: Tensor, seen: Tensor) -> Atoms:
        """Replace each state's steps by two points at its mean ± sd, which have the same log-likelihood."""
        if plan.requires_grad:
            return self.every_pair(plan, values, seen)
        mass = plan.T @ seen
        means = barycentres(plan.T @ values, mass)
        squares = torch.zeros_like(means)
        for rows, (state, mean) in product(blocks_of(values), enumerate(means)):
            squares[state] += plan[rows, state] @ (values[rows] - mean).square_().mul_(seen[rows])
        points = means + simplex_points(1, values).unsqueeze(-1) * barycentres(squares, mass).sqrt()
        return Atoms(points, (torch.arange(len(means), device=plan.device).expand(2, -1),), mass.expand(2, -1, -1) / 2)

    def readable_extras(self, table: Any) -> dict[str, Tensor]:
        return {"sd": table.log_scale.exp()}

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        values = {}
        if self.mean is not None:
            values["natural"] = (given("mean", -1e300, 1e300) - variable.centre) / variable.scale
        if self.sd is not None:
            values["log_scale"] = (given("sd", 1e-300, 1e300) / variable.scale).log()
        return values


@dataclass(frozen=True)
class SphericalNormal(Normal):
    """A state has one standard deviation for all its features."""

    def extra_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return shape[0], 1


def simplex_points(size: int, like: Tensor) -> Tensor:
    """The fewest equally weighted points, (size + 1, size), with mean 0 and the identity as covariance."""
    ranks = torch.arange(1, size + 1, dtype=like.dtype, device=like.device)
    helmert = like.new_ones(size + 1, size).triu() - torch.cat([like.new_zeros(1, size), ranks.diag()])
    return helmert * ((size + 1) / (ranks * (ranks + 1))).sqrt()


def weighted_moments(plan: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each state's mean and covariance. Shapes: (T, K), (T, D) -> (K, D), (K, D, D)."""
    mass = plan.sum(0).unsqueeze(-1)
    means, scatters = barycentres(plan.T @ values, mass), []
    for share, mean in zip(plan.T, means, strict=True):
        centred = values - mean
        scatters.append((centred * share.unsqueeze(-1)).T @ centred)
    return means, barycentres(torch.stack(scatters), mass.unsqueeze(-1))
