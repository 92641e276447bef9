"""An angle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.special import i0e, i1e

from otpdag.core.families.base import Variable
from otpdag.core.families.scored import ScoredFamily

_SLOPE_GAP, _STEEPEST = 0.5, 300  # radians per standard deviation of an input, in which a peak is about 2 wide
_MOST_LINES = 20_000


class Angles(distributions.VonMises):
    def log_prob(self, value: Tensor) -> Tensor:
        """torch's own has seven digits, too few for a standard error."""
        return self.concentration * ((value - self.loc).cos() - 1) - (2 * math.pi * i0e(self.concentration)).log()


@dataclass(frozen=True)
class VonMises(ScoredFamily):
    """An angle in radians, such as an animal's turn. Means are shown between −π and π."""

    mean: Any = None
    concentration: Any = None

    support, link, extras, spread_power = "bounded", "identity", ("log_concentration",), -0.5
    limits, domain = (-2 * math.pi - 0.01, 2 * math.pi + 0.01), "angles in radians, within a turn of 0"
    period = 2 * math.pi

    def law(self, natural: Tensor, *extras: Tensor) -> Angles:
        return Angles(natural, extras[0].exp(), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return torch.atan2(natural.sin(), natural.cos())

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean

    def centres(self, shares: Tensor, values: Tensor) -> Tensor:
        return torch.atan2(shares @ values.sin(), shares @ values.cos())

    def moments(self, shares: Tensor, law: Any) -> tuple[Tensor, Tensor]:
        """The mean direction, and the circular standard deviation."""
        arrow = shares.to(torch.complex128) @ torch.polar(_length(law.concentration), law.loc)
        return arrow.angle(), (-2 * arrow.abs().log()).sqrt()

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        concentration = extras[0].exp()
        return concentration * _length(concentration).clamp_min(0.1)  # a flat law must not spin its mean

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        concentration = extras[0].exp()
        length = _length(concentration)
        return [
            (concentration**2 * (1 - length / concentration - length**2)).clamp(1e-4, 0.7).where(extras[0] < 5, 0.5)
        ]

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([np.cos(values), np.sin(values)])


def best_line(angles: Tensor, inputs: Tensor, weights: Tensor, variables: Sequence[Variable]) -> tuple[Tensor, Tensor]:
    """The intercept and slopes at the periodogram's peak, for standardised inputs (rows, d) of these `variables`.

    The likelihood of such a regression has a maximum for every whole turn that a line may gain or lose, so a descent
    has to start beside the right one. A Cauchy prior keeps noise from passing for a steep slope.
    """
    most = min(_STEEPEST, (_MOST_LINES ** (1 / len(variables)) - 1) / 2 * _SLOPE_GAP)
    # On an input with even steps, a slope of over half a turn a step is an alias of a gentler one.
    reaches = [min(most, math.pi * each.scale / (each.resolution or 1e-300)) // _SLOPE_GAP for each in variables]
    axes = [_SLOPE_GAP * torch.arange(-reach, reach + 1, dtype=inputs.dtype) for reach in reaches]
    slopes = torch.cartesian_prod(*axes).view(-1, len(axes))
    shares = weights / weights.sum()
    residuals = (angles - part @ inputs.T for part in slopes.split(1000))
    arrows = torch.cat([torch.complex(part.cos() @ shares, part.sin() @ shares) for part in residuals])
    gains = -(1 + 1e-9 - arrows.abs().square()).log() / shares.square().sum()
    best = (gains - 2 * slopes.square().log1p().sum(1)).argmax()
    return arrows[best].angle(), slopes[best]


def _length(concentration: Tensor) -> Tensor:
    """Of the mean of unit arrows."""
    return i1e(concentration) / i0e(concentration)
