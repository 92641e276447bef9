"""The von Mises distribution, for an angle."""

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

# The spacing and the limit of the grid of slopes, in radians per standard deviation of an input. A peak of the
# periodogram is about 2 wide, so this spacing cannot miss one.
_SLOPE_GAP, _STEEPEST = 0.5, 300
_MOST_LINES = 20_000  # the size of the whole grid, which bounds the time; with several inputs it lowers the limit


class Angles(distributions.VonMises):
    def log_prob(self, value: Tensor) -> Tensor:
        """The log density in full precision. torch's own has seven digits, which are too few for a standard error."""
        return self.concentration * ((value - self.loc).cos() - 1) - (2 * math.pi * i0e(self.concentration)).log()


@dataclass(frozen=True)
class VonMises(ScoredFamily):
    """An angle in radians, such as an animal's turn. Means are reported between −π and π.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    mean : float or array, optional
        The mean direction.
    concentration : float or array, optional
        The concentration. As it falls to 0, the distribution becomes uniform.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, VonMises
    >>> frame = pd.DataFrame({"x": [0.2, 0.8, 1.2, 1.8]})
    >>> net = BayesianNetwork(DAG().observed("x", VonMises()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'mean': 1.0, 'concentration': 3.45}]
    """

    mean: Any = None
    concentration: Any = None

    support, link, extras, spread_power = "bounded", "identity", ("log_concentration",), -0.5
    limits, domain = (-2 * math.pi - 0.01, 2 * math.pi + 0.01), "angles in radians, within a turn of 0"
    period = 2 * math.pi

    def law(self, natural: Tensor, *extras: Tensor) -> Angles:
        return Angles(natural, extras[0].exp(), validate_args=False)

    def to_mean(self, natural: Tensor) -> Tensor:
        return torch.atan2(natural.sin(), natural.cos())

    def centres(self, shares: Tensor, values: Tensor) -> Tensor:
        return torch.atan2(shares @ values.sin(), shares @ values.cos())

    def moments(self, shares: Tensor, distribution: Any) -> tuple[Tensor, Tensor]:
        """The mean direction, and the circular standard deviation."""
        resultant = shares.to(torch.complex128) @ torch.polar(
            _resultant_length(distribution.concentration), distribution.loc
        )
        return resultant.angle(), (-2 * resultant.abs().log()).sqrt()

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        concentration = extras[0].exp()
        return concentration * _resultant_length(concentration).clamp_min(0.1)  # bounds the step when nearly uniform

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        concentration = extras[0].exp()
        length = _resultant_length(concentration)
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
    reaches = [
        min(most, math.pi * variable.scale / (variable.resolution or 1e-300)) // _SLOPE_GAP for variable in variables
    ]
    axes = [_SLOPE_GAP * torch.arange(-reach, reach + 1, dtype=inputs.dtype) for reach in reaches]
    slopes = torch.cartesian_prod(*axes).view(-1, len(axes))
    shares = weights / weights.sum()
    residuals = (angles - part @ inputs.T for part in slopes.split(1000))
    resultants = torch.cat([torch.complex(part.cos() @ shares, part.sin() @ shares) for part in residuals])
    gains = -(1 + 1e-9 - resultants.abs().square()).log() / shares.square().sum()
    best = (gains - 2 * slopes.square().log1p().sum(1)).argmax()
    return resultants[best].angle(), slopes[best]


def _resultant_length(concentration: Tensor) -> Tensor:
    """The mean resultant length, I₁(κ) / I₀(κ)."""
    return i1e(concentration) / i0e(concentration)
