"""Two checks that need no truth: a fit should beat its own start, and a model that ignores every dependence."""

import torch
from torch import Tensor

from otpdag.core.families import Normal
from otpdag.core.families.base import Family, Variable

_SLACK = 0.25  # nats a datum, for the noise of steps and of sampled scores, and for costs other than the likelihood
_LOG_EXTRAS = torch.arange(-8, 12, 0.5, dtype=torch.float64)


def failures(fitted: float, start: float, independent: float | None) -> list[str]:
    """Why a fit has failed, if it has, from three log-likelihoods per datum of the same data."""
    advice = "Check the model and the units of any values that you gave it, or try a lower learning_rate."
    if not fitted > start - _SLACK:
        return [f"The fit failed: it ended {start - fitted:.3g} nats a datum worse than it began. {advice}"]
    if independent is not None and fitted < independent - _SLACK:
        gap = f"{independent - fitted:.3g} nats a datum"
        return [f"The fit failed: it is {gap} worse than treating the columns as independent. {advice}"]
    return []


def independent_log_likelihood(family: Family, variable: Variable, values: Tensor) -> float:
    """The total for a column's cells, as `core.columns.encoded` gives them, under one distribution of its family.

    That distribution is fitted only roughly, which errs on the side of the model.
    """
    if not len(values := values[~values.isnan()].double()):
        return 0.0
    if variable.size:
        counts = values.long().bincount().double()  # a nat for each label makes up for fitting them to these cells
        return float(torch.xlogy(counts, counts / len(values)).sum()) - variable.size
    if family.support == "reals":  # they are standardised
        return float(Normal().law(*values.new_zeros(2)).log_prob(values).sum())
    centre = values.new_tensor(family.typical_mean(variable))
    if family.period:
        centre = family.centres(torch.ones_like(values), values)
    law = family.law(family.to_natural(centre), *[_LOG_EXTRAS] * len(family.extras))
    return float(law.log_prob(values.unsqueeze(-1)).sum(0).max())
