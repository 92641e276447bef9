"""What a backward map returns: the data, paired with values of the hidden nodes."""

from dataclasses import dataclass, field

from torch import Tensor

from otpdag.core.costs import Cost


@dataclass(frozen=True)
class Atoms:
    """A weighted set of values of one node and its parents; all tensors broadcast together.

    Discrete values are indices, or points of the simplex along a last axis. Weights are per datum
    (token, step, row or pixel), so a weighted sum is an average over the batch. Where the cost is linear
    in the value, atoms that share their parents may be merged into their mean; `linear_cost` then stands
    in for a cost that is linear only up to a constant.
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
    log_density: E log φ(h | x) per datum, less E log P(h) for hidden nodes that have no atoms.
    penalty: any part of the push-forward term that the map measures itself.
    statistics: what the map needs again in `advance`.
    """

    atoms: dict[str, Atoms]
    constraints: list[Constraint] = field(default_factory=list)
    log_density: Tensor | float = 0.0
    penalty: Tensor | float = 0.0
    statistics: dict[str, Tensor] = field(default_factory=dict)


def barycentres(totals: Tensor, mass: Tensor) -> Tensor:
    """The mean value of merged atoms; 0 where there are none."""
    return totals / mass.clamp_min(1e-30)
