"""Sanity checks on a finished fit: its likelihood should beat its own start's, and that of independent columns."""

import torch
from torch import Tensor

from otpdag.core.families import Normal
from otpdag.core.families.base import Family, Variable

# A fit fails only if it is worse by this many nats an observation. This allows for noisy steps, sampled scores and
# costs other than the likelihood. A smaller value would catch more failures, and raise more false alarms.
_SLACK = 0.25
_LOG_EXTRAS = torch.arange(-8, 12, 0.5, dtype=torch.float64)  # the grid on which a column's dispersion is fitted


def failures(fitted: float, start: float, independent: float | None) -> list[str]:
    """Messages that say why a fit has failed, from three log-likelihoods per observation of the same data."""
    advice = "Check the model and the units of any values that you gave it, or try a lower learning_rate."
    if not fitted > start - _SLACK:
        return [f"The fit failed: it ended {start - fitted:.3g} nats a datum worse than it began. {advice}"]
    if independent is not None and fitted < independent - _SLACK:
        gap = f"{independent - fitted:.3g} nats a datum"
        return [f"The fit failed: it is {gap} worse than treating the columns as independent. {advice}"]
    return []


def independent_log_likelihood(family: Family, variable: Variable, values: Tensor) -> float:
    """The log-likelihood of a column, as `core.columns.encoded` gives it, under one distribution of its family.

    That distribution is fitted only roughly, so any error favours the model that is being checked.
    """
    if not len(values := values[~values.isnan()].double()):
        return 0.0
    if variable.size:
        counts = values.long().bincount().double()  # a nat for each label corrects for overfitting, as in AIC
        return float(torch.xlogy(counts, counts / len(values)).sum()) - variable.size
    if family.support == "reals":  # they are standardised
        return float(Normal().law(*values.new_zeros(2)).log_prob(values).sum())
    centre = values.new_tensor(family.typical_mean(variable))
    if family.period:
        centre = family.centres(torch.ones_like(values), values)
    distribution = family.law(family.to_natural(centre), *[_LOG_EXTRAS] * len(family.extras))
    return float(distribution.log_prob(values.unsqueeze(-1)).sum(0).max())
