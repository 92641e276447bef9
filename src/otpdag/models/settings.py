"""How a method trains. Each task lists one preset per method, and that is where its defaults live."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from otpdag.core.model import Weights
from otpdag.errors import InputError, check_whole, unknown

TUNABLE = (
    "max_steps",
    "epochs",
    "batch_size",
    "learning_rate",
    "eta",
    "epsilon",
    "tau",
    "n_init",
    "init",
    "polish",
)

# An exact coupling is ∝ exp(−cost / ε), so ε = 0 is run as this limit.
LEAST_EXACT_EPSILON = 0.01


@dataclass(frozen=True)
class Settings:
    """A field that is None in a preset is one that the method does not have."""

    max_steps: int | None = None
    epochs: int | None = None  # sets the steps unless `max_steps` does
    batch_size: int | None = None
    learning_rate: float | None = None  # Adam's
    eta: float | None = None
    epsilon: float | None = None
    tau: float | None = None
    n_init: int | None = None  # starts that race each other; the best one goes on
    init: str | None = None  # "data" or "random"
    polish: bool | None = None  # whether likelihood steps (η = 0) or, for images, a code search close the fit
    race_steps: int = 0  # how long the starts race, and η anneals before a polish
    decay_from: float = 1.0  # the share of the steps after which step sizes shrink
    warmup_steps: int = 0
    tolerance: float = 0.0  # on whole-data steps, stop once the loss per datum moves by less

    def __post_init__(self) -> None:
        for name in ("max_steps", "epochs", "batch_size", "n_init"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name))
        for name in ("learning_rate", "tau", "eta", "epsilon"):
            value, may_be_zero = getattr(self, name), name in ("eta", "epsilon")
            if value is not None and not (
                isinstance(value, int | float | np.number)
                and math.isfinite(value)
                and (value > 0 or (may_be_zero and value == 0))
            ):
                raise InputError(f"{name} must be a number {'>=' if may_be_zero else '>'} 0, not {value!r}.")
        if self.init not in (None, "data", "random"):
            raise unknown("init", self.init, ["data", "random"])
        if self.polish not in (None, True, False):
            raise InputError(f"polish must be true or false, not {self.polish!r}.")

    def weights(self, annealed: float = 0.0) -> Weights:
        """ε and η, once the share `annealed` of the race is run."""
        remaining = max(0.0, 1 - annealed) if self.polish and self.race_steps else 1.0
        return Weights(self.epsilon or 0.0, (self.eta or 0.0) * remaining)


def resolve(
    presets: Mapping[str, Settings], method: str, overrides: Mapping[str, Any], automatic: Collection[str] = ()
) -> Settings:
    """The method's preset, changed by each override that is not None.

    `automatic` names settings that the method has although its preset is None, since it takes them from the data.
    """
    if method not in presets:
        raise unknown("method", method, presets)
    given = {name: value for name, value in overrides.items() if value is not None}
    for name in given:
        if name not in ("max_steps", "epochs", *automatic) and getattr(presets[method], name) is None:
            raise InputError(f"Method {method!r} has no setting {name!r}; leave it unset.")
    if "epochs" in given:
        given.setdefault("max_steps", None)
    settings = replace(presets[method], **given)
    if presets[method].epsilon and settings.epsilon is not None:
        settings = replace(settings, epsilon=max(settings.epsilon, LEAST_EXACT_EPSILON))
    return settings
