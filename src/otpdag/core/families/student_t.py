"""The Student's t distribution, for a real number with heavy tails."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor, distributions

from otpdag.core.families.base import Given, Variable
from otpdag.core.families.scored import ScoredFamily

_LOG_DF_LIMITS = math.log(0.1), math.log(1e6)  # at the upper limit it is practically Normal


@dataclass(frozen=True)
class StudentT(ScoredFamily):
    """A real number with heavy tails, so that outliers move its estimates less than those of a Normal.

    A parameter that is given is held fixed, and the others are fitted. Give one value, or an array with an axis for
    each discrete parent.

    Parameters
    ----------
    location : float or array, optional
        The centre.
    scale : float or array, optional
        The scale.
    df : float or array, optional
        The degrees of freedom. Fewer give heavier tails.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, StudentT
    >>> frame = pd.DataFrame({"x": [1.0, 2.0, 2.0, 3.0, 50.0]})
    >>> net = BayesianNetwork(DAG().observed("x", StudentT(df=2)), smoothing=0, random_state=0).fit(frame)
    >>> net.parameters_["x"].round(2).to_dict("records")
    [{'location': 2.02, 'scale': 1.0, 'df': 2.0}]
    """

    location: Any = None
    scale: Any = None
    df: Any = None

    support, mean_name, extras = "reals", "location", ("log_scale", "log_df")

    def law(self, natural: Tensor, *extras: Tensor) -> distributions.StudentT:
        df = extras[1].clamp(_LOG_DF_LIMITS[0] - 1e-9, _LOG_DF_LIMITS[1] + 1e-9).exp()
        return distributions.StudentT(df, natural, extras[0].clamp_min(-60).exp(), validate_args=False)

    def information(self, natural: Tensor, *extras: Tensor) -> Tensor:
        df = extras[1].exp()
        return (df + 1) / (df + 3) * (-2 * extras[0]).exp()

    def extra_information(self, natural: Tensor, *extras: Tensor) -> list[Tensor | float]:
        df = extras[1].exp()
        return [2 * df / (df + 3), 3.5 / (df + 1.7).square()]  # the second is exact as df grows, and near elsewhere

    def descend_extras(self, table: Any, step: Tensor, term_weight: float, explained: Tensor | float) -> None:
        super().descend_extras(table, step, term_weight, explained)
        if table.log_df.requires_grad:
            table.log_df.clamp_(*_LOG_DF_LIMITS)

    def start_extras(self, table: Any, scatter: Tensor) -> None:
        if table.log_scale.requires_grad:
            table.log_scale.copy_(scatter.diagonal(0, 1, 2).log() / 2 - 0.5)

    def frozen(self, variable: Variable, given: Given) -> dict[str, Tensor]:
        values = super().frozen(variable, given)
        if self.location is not None:
            values["natural"] = (values["natural"] - variable.centre) / variable.scale
        if self.scale is not None:
            values["log_scale"] -= math.log(variable.scale)
        return values
