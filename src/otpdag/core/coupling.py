"""Couplings, which are what a backward map returns: the data, paired with weighted values of the hidden nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from otpdag.core.costs import Cost
from otpdag.errors import InputError


@dataclass(frozen=True)
class Atoms:
    """A weighted set of values of one node and its parents. All its tensors broadcast together.

    Discrete values are indices, or points of the simplex along a last axis. Weights are divided by the number of
    observations (tokens, steps, rows or pixels), so a weighted sum is an average over the batch. Where the cost is
    linear in the value, atoms that share their parents may be merged into their mean. `linear_cost` then replaces a
    cost that is linear only up to a constant.
    """

    value: Tensor
    parents: tuple[Tensor, ...]
    weight: Tensor
    linear_cost: Cost | None = None


@dataclass(frozen=True)
class Constraint:
    """Two samples (n, d) that should agree: one of the backward map, and one of the model.

    A leading axis holds several such pairs, which are averaged. In a `categorical` one, rows are paired,
    and hold the probabilities of discrete states.
    """

    backward: Tensor
    model: Tensor
    weight: float = 1.0
    categorical: bool = False


@dataclass(frozen=True)
class Coupling:
    """A backward map's answer for one batch.

    atoms: every observed node, and each hidden node whose prior enters the information term.
    constraints: what the method's divergence measures.
    log_density: E log φ(h | x) per observation, less E log P(h) for hidden nodes that have no atoms.
    penalty: any part of the push-forward term that the map measures itself.
    statistics: what the map needs again in `advance`.
    """

    atoms: dict[str, Atoms]
    constraints: list[Constraint] = field(default_factory=list)
    log_density: Tensor | float = 0.0
    penalty: Tensor | float = 0.0
    statistics: dict[str, Tensor] = field(default_factory=dict)


def pooled(parts: Sequence[Atoms]) -> Atoms:
    """Join the parents and weights of nodes that share a table. The table's natural step needs nothing else."""
    if len(parts) == 1:
        return parts[0]
    flat = ([tensor.flatten() for tensor in torch.broadcast_tensors(part.weight, *part.parents)] for part in parts)
    weight, *parents = map(torch.cat, zip(*flat, strict=True))
    return Atoms(weight, tuple(parents), weight)


def barycentres(totals: Tensor, mass: Tensor) -> Tensor:
    """The mean value of merged atoms; 0 where there are none."""
    return totals / mass.clamp_min(1e-30)


def expected_cost(atoms: Atoms, distribution: Distribution, cost: Cost) -> Tensor:
    """Σ weight × cost. If a cost sums over an observation's features itself, incomplete observations are skipped."""
    costs, weight = (atoms.linear_cost or cost)(atoms.value, distribution), atoms.weight
    if (
        isinstance(distribution, Categorical)
        and atoms.value.is_floating_point()
        and getattr(costs, "ndim", 0) == atoms.value.ndim
    ):
        costs = costs.sum(-1)  # a cost for each label
    shape = getattr(costs, "shape", None)
    if shape and len(shape) == max(weight.ndim, len(distribution.batch_shape)):
        return (weight * costs).sum()
    wanted = torch.broadcast_shapes(weight.shape, distribution.batch_shape)
    if not shape or shape != wanted[: len(shape)]:
        returned = type(costs).__name__ if shape is None else f"shape {tuple(shape)}"
        raise InputError(
            f"cost must return a tensor of shape {tuple(wanted)}, one cost for each datum; got {returned}."
        )
    return (weight.expand(wanted).flatten(len(shape)).amin(-1) * costs).sum()
