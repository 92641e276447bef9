"""What a backward map returns: the data, paired with values of the hidden nodes."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Atoms:
    """A weighted set of values of one node and its parents; all tensors broadcast together.

    Discrete values are indices, or points of the simplex along a last axis. Weights are per datum
    (token, step, row or pixel), so a weighted sum is an average over the batch. Where the cost is linear
    in the value, atoms that share their parents may be merged into their mean.
    """

    value: Tensor
    parents: tuple[Tensor, ...]
    weight: Tensor


@dataclass(frozen=True)
class Coupling:
    """A backward map's answer for one batch.

    atoms: every observed node, and each hidden node whose prior enters the information term.
    log_density: E log φ(h | x) per datum, less E log P(h) for hidden nodes that have no atoms.
    marginals: the push-forward φ#P_data of each hidden node, as its divergences expect it.
    """

    atoms: dict[str, Atoms]
    log_density: Tensor | float = 0.0
    marginals: dict[str, Tensor] = field(default_factory=dict)


def barycentres(totals: Tensor, mass: Tensor) -> Tensor:
    """The mean value of merged atoms; 0 where there are none."""
    return totals / mass.clamp_min(1e-30)
