"""The Beta distribution, for a proportion."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from torch import Tensor, distributions

from otpdag.core.families.scored import ScoredFamily


@dataclass(frozen=True)
class Beta(ScoredFamily):
    """A number between 0 and 1. Its usual parameters are mean × precision and (1 − mean) × precision.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    mean : float or array, optional
        The mean.
    precision : float or array, optional
        The sum of the two usual parameters. A larger one gives a smaller variance.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Beta
    >>> frame = pd.DataFrame({"x": [0.2, 0.3, 0.5, 0.6]})
    >>> net = BayesianNetwork(DAG().observed("x", Beta()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'mean': 0.4, 'precision': 9.26}]
    """

    mean: Any = None
    precision: Any = None

    support, limits, extras, spread_power = "bounded", (0, 1), ("log_precision",), -0.5

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Beta:
        return distributions.Beta(*_shapes(natural, extras[0]), validate_args=False)

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        a, b = _shapes(natural, extras[0])
        return (a * b / (a + b)).square() * (a.polygamma(1) + b.polygamma(1))

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        a, b = _shapes(natural, extras[0])
        return [(a**2 * a.polygamma(1) + b**2 * b.polygamma(1) - (a + b) ** 2 * (a + b).polygamma(1)).clamp(0.5, 1)]

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return logit(values)


def _shapes(log_odds: Tensor, log_precision: Tensor) -> tuple[Tensor, Tensor]:
    log_odds = log_odds.clamp(-30, 30)
    return log_odds.sigmoid() * log_precision.exp(), (-log_odds).sigmoid() * log_precision.exp()
