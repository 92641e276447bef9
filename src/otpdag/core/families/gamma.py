"""The Gamma distribution, for a positive amount."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, distributions

from otpdag.core.families.scored import ScoredFamily


@dataclass(frozen=True)
class Gamma(ScoredFamily):
    """A positive number, such as a duration or a distance. Its variance is mean² / shape.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    mean : float or array, optional
        The mean.
    shape : float or array, optional
        The shape. With 1 the distribution is exponential.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Gamma
    >>> frame = pd.DataFrame({"x": [0.5, 1.5, 2.0, 4.0]})
    >>> net = BayesianNetwork(DAG().observed("x", Gamma()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'mean': 2.0, 'shape': 2.19}]
    """

    mean: Any = None
    shape: Any = None

    support, limits, extras, spread_power = "bounded", (0, math.inf), ("log_shape",), -0.5

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Gamma:
        return distributions.Gamma(extras[0].exp(), (extras[0] - natural.clamp(-300, 300)).exp(), validate_args=False)

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        return extras[0].exp()

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        shape = extras[0].exp()
        return [(shape * (shape * shape.polygamma(1) - 1)).clamp(0.5, 1)]

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)
