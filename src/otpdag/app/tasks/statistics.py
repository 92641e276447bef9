"""Information criteria, parameters and standard errors, as a run reports them for a model that has a likelihood."""

import warnings
from typing import Any

import pandas as pd

from otpdag.app.tasks.base import Metrics
from otpdag.errors import InputError
from otpdag.fit.information import long_form

# Standard errors are computed unasked only up to this many parameters, and this product of parameters and data. Higher
# limits would give them more often, and make more runs wait.
_QUICK_PARAMETERS, _QUICK_WORK = 300, 2e7


def criteria(fitted: Any, *data: Any) -> Metrics:
    with warnings.catch_warnings(action="ignore"):  # the record says whether the score is exact
        aic, bic = fitted.aic(*data), fitted.bic(*data)
    size = fitted.n_parameters_
    return {"total_log_likelihood": size - aic / 2, "n_parameters": size, "aic": aic, "bic": bic}


def parameters_file(fitted: Any) -> dict[str, pd.DataFrame]:
    """Every parameter of every node, one to a row."""
    parameters = pd.concat([long_form(node, table) for node, table in fitted.parameters_.items()])
    return {"parameters.csv": parameters.reset_index(name="value")}


def summary_file(fitted: Any, wanted: bool | None, n_data: int, exact: bool = True) -> dict[str, pd.DataFrame]:
    """The table of standard errors. By default it is made only if that is quick.

    For a saved model, it describes the fit to the original training data.
    """
    size = fitted.n_parameters_
    if wanted is None and not (exact and size <= _QUICK_PARAMETERS and size * n_data <= _QUICK_WORK):
        warnings.warn("Standard errors would take a while; task.summary=true computes them.", stacklevel=1)
    elif wanted is not False and size:
        try:
            return {"summary.csv": fitted.summary().reset_index()}
        except InputError as error:  # the fit itself must not be lost
            warnings.warn(f"There is no summary.csv. {error}", stacklevel=1)
    return {}


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis([f"{name}: {part}" for name, part in frame.columns], axis=1)
