"""The families that a node can have.

A parameter that is given is frozen at that value. It may be one value for all, or an array with one axis
per discrete parent, in the order of `parents`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Bernoulli:
    """0 or 1; False/True and no/yes are read as those. `probs` is P(1)."""

    probs: Any = None


@dataclass(frozen=True)
class Categorical:
    """`categories` lists the labels, or counts them; labels that are not listed come from the data."""

    categories: int | Sequence[Any] | None = None
    probs: Any = None


@dataclass(frozen=True)
class Normal:
    mean: Any = None
    sd: Any = None


@dataclass(frozen=True)
class Poisson:
    rate: Any = None


Family = Bernoulli | Categorical | Normal | Poisson

FAMILIES: dict[str, type[Family]] = {
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "normal": Normal,
    "poisson": Poisson,
}
