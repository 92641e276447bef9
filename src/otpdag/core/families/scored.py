"""The base class of families that have no closed-form update, and are fitted by Fisher scoring."""

from abc import ABC
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from otpdag.core.families.base import Family, Variable

_WIDEST, _NARROWEST = 12.0, -9.0  # the limits of a log spread; beyond them, the densities lose their precision


@dataclass(frozen=True)
class ScoredFamily(Family, ABC):
    """Each parameter takes a step of Fisher scoring. `extras` are logarithms, and the first sets the spread."""

    spread_power: ClassVar[float] = 1.0  # the spread goes as this power of the first extra: −½ for a precision

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        information = self.information(table.natural, *table.extras).clamp_min(1e-30)
        self.descend_extras(table, step, term_weight, 0.0)
        if table.natural.grad is not None:
            table.natural.sub_((step * table.natural.grad / term_weight / information).clamp(-1, 1))

    def descend_extras(self, table: Any, step: Tensor, term_weight: float, explained: Tensor | float) -> None:
        for name, information in zip(self.extras, self.extra_information(table.natural, *table.extras), strict=True):
            if (extra := table.get_parameter(name)).grad is not None:
                extra.sub_((step * extra.grad / term_weight / information).clamp(-1, 1))
        if self.extras and (spread := table.get_parameter(self.extras[0])).requires_grad:
            spread.copy_(self.log_scales(table).clamp(table.least_log_scale, _WIDEST) / self.spread_power)

    def log_scales(self, table: Any) -> Any:
        return self.spread_power * table.get_parameter(self.extras[0]) if self.extras else None

    def least_log_scale(self, variable: Variable) -> float:
        return variable.least_log_scale if self.support == "reals" else _NARROWEST

    def step_scale(self, table: Any) -> Tensor:
        return self.information(table.natural, *table.extras).rsqrt()

    def readable_extras(self, table: Any) -> dict[str, Tensor]:
        return {name.removeprefix("log_"): table.get_parameter(name).exp() for name in self.extras}

    def frozen(self, variable: Variable, given: Any) -> dict[str, Tensor]:
        """The fields are named as the columns of `parameters_`."""
        values = {
            name: torch.log(given(field, 1e-300, 1e300))
            for name in self.extras
            if getattr(self, field := name.removeprefix("log_")) is not None
        }
        if getattr(self, self.mean_name) is not None:
            values["natural"] = self.to_natural(given(self.mean_name, *self.limits))
        return values
