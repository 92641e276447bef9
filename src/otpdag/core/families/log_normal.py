"""The log-normal distribution, for a positive amount whose logarithm is Normal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, distributions

from otpdag.core.families.scored import ScoredFamily


@dataclass(frozen=True)
class LogNormal(ScoredFamily):
    """A positive number whose logarithm is Normal.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    median : float or array, optional
        The median, whose logarithm is the mean of the logarithm.
    sigma : float or array, optional
        The standard deviation of the logarithm.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, LogNormal
    >>> frame = pd.DataFrame({"x": [1.0, 2.0, 2.0, 4.0]})
    >>> net = BayesianNetwork(DAG().observed("x", LogNormal()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'median': 2.0, 'sigma': 0.49}]
    """

    median: Any = None
    sigma: Any = None

    support, limits, mean_name, extras = "bounded", (0, math.inf), "median", ("log_sigma",)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.LogNormal:
        return distributions.LogNormal(natural, extras[0].exp(), validate_args=False)

    def centres(self, shares: Tensor, values: Tensor) -> Tensor:
        return (shares @ values.log()).exp()

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        return (-2 * extras[0]).exp()

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        return [2.0]

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)
