"""A real number."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributions

from otpdag.families.base import Family, Given, Variable

_LEAST_LOG_SCALE = math.log(1e-4)  # without a floor, a component on one value has infinite likelihood


@dataclass(frozen=True)
class Normal(Family):
    mean: Any = None
    sd: Any = None

    support, extras = "reals", ("log_scale",)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Normal:
        return distributions.Normal(natural, extras[0].clamp_min(_LEAST_LOG_SCALE).exp(), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return natural

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean

    def typical_mean(self, variable: Variable) -> float:
        return 0.0  # reals are standardised

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        """The prior's pseudo-observations sit at the current parameters, so they only damp the step."""
        variance, shift = (2 * table.log_scale).exp(), torch.zeros_like(table.natural)
        if table.natural.grad is not None:
            shift = -step * variance * table.natural.grad / term_weight
            table.natural.add_(shift)
        if table.log_scale.grad is not None:
            variance = variance * (1 - step * table.log_scale.grad / term_weight) - shift.square()
            table.log_scale.copy_((variance.clamp_min(0).log() / 2).clamp_min(_LEAST_LOG_SCALE + 1e-6))

    def readable_extras(self, table: Any) -> dict[str, Tensor]:
        return {"sd": table.log_scale.exp()}

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        values = {}
        if self.mean is not None:
            values["natural"] = (given("mean", -1e300, 1e300) - variable.centre) / variable.scale
        if self.sd is not None:
            values["log_scale"] = (given("sd", 1e-300, 1e300) / variable.scale).log()
        return values
