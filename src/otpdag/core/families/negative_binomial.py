"""The negative binomial distribution, for a count that varies more than a Poisson one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions

from otpdag.core.families.base import Family, Given, Variable

_LEAST_LOG_DISPERSION = -16.0  # here it is practically Poisson; below, the log-likelihood loses its precision


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """A count whose variance is mean + dispersion × mean², as in statsmodels' NB2.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    mean : float or array, optional
        The mean.
    dispersion : float or array, optional
        The excess of variance. As it falls to 0, the distribution becomes Poisson.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, NegativeBinomial
    >>> frame = pd.DataFrame({"x": [0, 1, 3, 12]})
    >>> net = BayesianNetwork(DAG().observed("x", NegativeBinomial()), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'mean': 4.0, 'dispersion': 1.49}]
    """

    mean: Any = None
    dispersion: Any = None

    support, extras = "counts", ("log_dispersion",)

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.NegativeBinomial:
        log_dispersion = extras[0].clamp(_LEAST_LOG_DISPERSION, 20)
        logits = natural.clamp(-40, 40) + log_dispersion
        return distributions.NegativeBinomial((-log_dispersion).exp(), logits=logits, validate_args=False)

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        return 1 / ((-natural).exp() + extras[0].exp())

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        """An approximation, which is exact near the Poisson limit and within a factor of 2 elsewhere."""
        return [0.75 * (natural + extras[0]).sigmoid().square()]

    def descend(self, table: Any, step: Tensor, term_weight: float) -> None:
        if table.natural.grad is not None:
            mean = table.natural.exp()
            gradient = table.natural.grad / term_weight * (1 + mean * table.log_dispersion.exp())
            table.natural.copy_(self.to_natural(mean - step * (gradient + self.prior_gradient(table))))
        self.descend_extras(table, step, term_weight, 0.0)

    def descend_extras(self, table: Any, step: Tensor, term_weight: float, explained: Tensor | float) -> None:
        """A step of Fisher scoring on the log dispersion."""
        if table.log_dispersion.grad is not None:
            typical = table.natural if table.slopes is None else table.natural + table.slopes.square().sum(-1)
            information = torch.as_tensor(self.extra_information(typical, table.log_dispersion)[0])
            change = (step * table.log_dispersion.grad / term_weight / information.clamp_min(1e-30)).clamp(-1, 1)
            table.log_dispersion.sub_(change).clamp_(_LEAST_LOG_DISPERSION + 1e-6, 19)

    def start_extras(self, table: Any, scatter: Tensor) -> None:
        if table.log_dispersion.requires_grad:
            mean = table.natural.exp()
            table.log_dispersion.copy_(((scatter.diagonal(0, 1, 2) - mean) / mean.square()).clamp(0.02, 5).log())

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.log1p(values)

    def readable_extras(self, table: Any) -> dict[str, Tensor]:
        return {"dispersion": table.log_dispersion.exp()}

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        values = {} if self.mean is None else {"natural": self.to_natural(given("mean", 0, 1e15))}
        if self.dispersion is not None:
            values["log_dispersion"] = torch.log(given("dispersion", 1e-7, 1e8))
        return values
