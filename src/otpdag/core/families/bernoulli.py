"""The Bernoulli distribution, for a binary value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, distributions

from otpdag.core.families.base import Family, Given, LinearFamily, Variable
from otpdag.core.families.categorical import Categorical


@dataclass(frozen=True)
class Bernoulli(LinearFamily):
    """A binary value, 0 or 1. False and True, and "no" and "yes", are read as those.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    probs : float or array, optional
        The probability of 1.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Bernoulli
    >>> frame = pd.DataFrame({"x": [0, 1, 1, 1]})
    >>> net = BayesianNetwork(DAG().observed("x", Bernoulli()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'p': 0.75}]
    """

    probs: Any = None

    support, mean_name = "bits", "p"
    pseudo_count, start_blur, start_windows = 1.0, 0.3, (1,)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Bernoulli:
        return distributions.Bernoulli(logits=natural, validate_args=False)

    def log_partition(self, natural: Tensor) -> Tensor:
        return F.softplus(natural, threshold=40)

    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, means)

    def of_node(self) -> Family:
        """A node is enumerated, and selects its children's rows, as any other of two labels."""
        return Categorical()

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        if self.probs is None:
            return {}
        ones = given("probs", 0, 1)
        return {"natural": self.of_node().to_natural(torch.stack([1 - ones, ones], -1))}
