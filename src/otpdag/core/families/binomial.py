"""The binomial distribution, for the successes in a known number of trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, distributions

from otpdag.core.families.scored import ScoredFamily
from otpdag.errors import check_whole


@dataclass(frozen=True)
class Binomial(ScoredFamily):
    """The number of successes in a fixed number of trials.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    trials : int
        The number of trials, which is the same in every row.
    p : float or array, optional
        The probability of success in one trial.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Binomial
    >>> frame = pd.DataFrame({"x": [2, 3, 3, 4]})
    >>> net = BayesianNetwork(DAG().observed("x", Binomial(10)), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'p': 0.3}]
    """

    trials: Any = None
    p: Any = None

    support, mean_name, link = "counts", "p", "logit"

    def __post_init__(self) -> None:
        trials = int(self.trials) if str(self.trials).isdecimal() else self.trials  # a graph file holds text
        check_whole("The trials of a Binomial, as in Binomial(10),", trials)
        object.__setattr__(self, "trials", trials)

    @property
    def limits(self) -> tuple[float, float]:
        return 0, self.trials

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.Binomial:
        return distributions.Binomial(self.trials, logits=natural.clamp(-30, 30), validate_args=False)

    def centres(self, shares: Tensor, values: Tensor) -> Tensor:
        return (shares @ values + 0.01) / (self.trials + 0.02)

    def prior_gradient(self, table: Any) -> Tensor:
        return table.pseudo_count * (table.natural.sigmoid() - 0.5)

    def prior_cost(self, table: Any) -> Tensor | float:
        if table.slopes is not None:
            return 0.0
        return table.pseudo_count * self.trials * (F.softplus(table.natural) - table.natural / 2).sum()

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        if table.natural.grad is not None:
            gradient = table.natural.grad / term_weight / self.trials + self.prior_gradient(table)
            table.natural.copy_(self.to_natural(table.natural.sigmoid() - step * gradient))

    def frozen(self, variable: Any, given: Any) -> dict[str, Tensor]:
        return {} if self.p is None else {"natural": self.to_natural(given("p", 0, 1))}

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(self.trials) * np.arcsin(np.sqrt(((values + 3 / 8) / (self.trials + 3 / 4)).clip(0, 1)))
