"""The settings of a method: its numeric options, and the interchangeable parts that it is made of."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from otpdag.core.costs import COSTS, noisy_cost
from otpdag.core.divergences import DIVERGENCES
from otpdag.core.networks import NETWORKS
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.schedules import SCHEDULES
from otpdag.fit.updates import UPDATES

PARTS: dict[str, Mapping[str, Any]] = {
    "backward": NETWORKS,
    "cost": COSTS,
    "divergence": DIVERGENCES,
    "update": UPDATES,
    "schedule": SCHEDULES,
}


@dataclass(frozen=True)
class Settings:
    """The settings of one fit. A field that is None in a recipe is one that the method does not have."""

    max_steps: int | None = None
    epochs: int | None = None  # sets the steps unless `max_steps` does
    batch_size: int | None = None
    learning_rate: float | None = None
    eta: float | None = None
    epsilon: float | None = None
    tau: float | None = None
    n_init: int | None = None  # the number of starts, of which the best one goes on
    init: str | None = None  # "data" or "random"
    polish: bool | None = None  # whether likelihood steps (η = 0) or, for images, a code search end the fit
    race_steps: int = 0  # the steps that all the starts take before one is selected
    decay_from: float = 1.0  # the share of the steps after which step sizes shrink
    warmup_steps: int = 0
    tolerance: float = 0.0  # on whole-data steps, stop once the loss per observation moves by less

    # A record names the fields below only where they are not the method's defaults.
    backward: Any = None  # each part is a name in `PARTS`, or a callable
    cost: Any = None
    divergence: Any = None
    update: Any = None
    schedule: Any = None
    reading: str | None = None  # whether the paper's "code" or its "text" wins a conflict
    keep_best: bool | None = None  # whether to end on the weights of the pass with the least loss
    model_speedup: float | None = None  # the mechanisms' learning rate, over the backward map's
    extrapolate: bool | None = None  # whether SQUAREM accelerates natural steps on all the data
    quasi_newton: bool | None = None  # whether L-BFGS on the exact likelihood refines the fit and tests convergence
    free_start: bool | None = None  # whether the first of several starts trains with η = 0
    strides: bool | None = None  # whether the step of each state's mean is scaled by that state's width
    background: float | None = None  # for topics, the share of tokens that the corpus's own frequencies explain

    given: frozenset[str] = field(default=frozenset(), compare=False)  # the names of those that the user has set

    def __post_init__(self) -> None:
        for name in ("max_steps", "epochs", "batch_size", "n_init"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name))
        for name in ("learning_rate", "tau", "eta", "epsilon", "model_speedup"):
            value, may_be_zero = getattr(self, name), name in ("eta", "epsilon")
            if value is not None and not (
                isinstance(value, int | float | np.number)
                and math.isfinite(value)
                and (value > 0 or (may_be_zero and value == 0))
            ):
                raise InputError(f"{name} must be a number {'>=' if may_be_zero else '>'} 0, not {value!r}.")
        if self.background is not None and not (isinstance(self.background, int | float) and 0 <= self.background < 1):
            raise InputError(f"background must be a share, from 0 to below 1; not {self.background!r}.")
        for name, options in (("init", ("data", "random")), ("reading", ("code", "text"))):
            if getattr(self, name) not in (None, *options):
                raise unknown(name, getattr(self, name), options)
        for name in ("polish", "keep_best", "extrapolate", "quasi_newton", "free_start", "strides"):
            if getattr(self, name) not in (None, True, False):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")

    def adapted(self, **defaults: Any) -> Self:
        """A copy with other defaults, which suit the data. What the user has set stays."""
        return replace(self, **{name: value for name, value in defaults.items() if name not in self.given})

    def refuse(self, reason: str, *names: str, unless: Sequence[Any] = ()) -> None:
        """Raise an error if the user has set one of these, which this fit cannot use, to a value not in `unless`."""
        for name in names:
            if name in self.given and (value := getattr(self, name)) not in unless:
                raise InputError(f"{name}={describe(value)!r} cannot be used here: {reason}. Leave it unset.")

    def part(self, kind: str) -> Any:
        """The callable for a part, or None for a name that only the method's own recipe knows."""
        chosen = getattr(self, kind)
        part = PARTS[kind].get(chosen) if isinstance(chosen, str) else chosen
        return partial(noisy_cost, tau=self.tau) if part is noisy_cost and self.tau else part


def simplified(kind: str, part: Any) -> Any:
    """The name of a built-in part, however it was given. Any other part is returned as it is."""
    bare = part.func if isinstance(part, partial) and not (part.args or part.keywords) else part
    return next((name for name, built_in in PARTS.get(kind, {}).items() if built_in is bare), part)


def describe(part: Any) -> Any:
    """Describe a callable in text that is the same in every process. Any other value is returned as it is."""
    if not callable(part):
        return part
    if isinstance(part, partial):
        given = [*map(describe, part.args), *(f"{name}={describe(value)}" for name, value in part.keywords.items())]
        return describe(part.func) + (f"({', '.join(map(str, given))})" if given else "")
    if hasattr(part, "__qualname__"):
        return f"{part.__module__}.{part.__qualname__}"
    plain = {name: value for name, value in vars(part).items() if isinstance(value, int | float | str)}
    return describe(partial(part.__class__, **plain))
