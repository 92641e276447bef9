"""Checks on arrays at the door."""

from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError


def as_floats(values: Any, what: str) -> np.ndarray:
    try:
        if isinstance(values, pd.DataFrame | pd.Series):
            return values.to_numpy(np.float64, na_value=np.nan, copy=True)
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers: {error}") from error


def check_counts(values: np.ndarray, what: str, allow_missing: bool = False) -> None:
    faults = {
        "NaN": np.isnan(values) & (not allow_missing),
        "infinite": np.isinf(values),
        "negative": values < 0,
        "fractional": np.abs(values - np.round(values)) > 0 if not np.isinf(values).any() else False,
    }
    for fault, where in faults.items():
        if np.any(where):
            raise InputError(f"{what} must be non-negative integers, but {values[where][0]:g} is {fault}.")
