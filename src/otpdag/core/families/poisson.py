"""The Poisson distribution, for a count."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, distributions

from otpdag.core.families.base import Given, LinearFamily, Variable


@dataclass(frozen=True)
class Poisson(LinearFamily):
    """A count with a Poisson distribution.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    rate : float or array, optional
        The mean.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Poisson
    >>> frame = pd.DataFrame({"x": [0, 2, 3, 7]})
    >>> net = BayesianNetwork(DAG().observed("x", Poisson()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'rate': 3.0}]
    """

    rate: Any = None

    support, mean_name = "counts", "rate"

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Poisson:
        return distributions.Poisson(natural.clamp(-40, 40).exp(), validate_args=False)

    def blend(self, weights: Tensor, natural: Tensor) -> Tensor:
        """Rates are mixed, and not their logarithms (Appendix C.2)."""
        return super().blend(weights, natural.exp()).log()

    def step_scale(self, table: Any) -> Tensor:
        return (table.natural / -2).exp()

    def log_partition(self, natural: Tensor) -> Tensor:
        return natural.exp()

    def log_base(self, values: Tensor) -> Tensor:
        return -(values + 1).lgamma().sum()

    def kernel_loss(self, value: Tensor, distribution: Any) -> Tensor:
        return distribution.rate - value * distribution.rate.log()

    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(means)

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(values + 3 / 8)

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        return {} if self.rate is None else {"natural": self.to_natural(given("rate", 0, 1e15))}
