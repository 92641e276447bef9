"""Validates a user's arrays, frames and texts, and converts them to the forms that the models take."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from otpdag.errors import InputError, InputTypeError


def as_floats(values: Any, what: str) -> np.ndarray:
    """A new float64 array, with NaN wherever the container marks a value as missing."""
    with _as_input_error(f"{what} must be a rectangular array of numbers"):
        entries = np.asarray(values)
        missing = pd.isna(entries) | (np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else False)
        if entries.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        if entries.dtype.kind in "mM":  # their numbers would depend on their resolution
            raise ValueError("dates and durations need a unit, as in (dates - origin) / np.timedelta64(1, 'D').")
        if entries.dtype.kind in "OUS":
            entries = np.where(missing, np.nan, entries.astype(object))
        floats = np.array(entries, np.float64, order="C")
        np.copyto(floats, np.nan, where=np.asarray(missing))
        return floats


def as_counts(X: Any) -> sparse.csr_array:
    """A sparse matrix of shape (documents, words). The counts may be fractional, as weighted counts are."""
    with _as_input_error("Counts must be finite and not negative, of shape (documents, words)"):
        matrix = check_array(
            X if sparse.issparse(X) else as_floats(X, "Counts"),
            accept_sparse="csr",
            dtype=np.float64,
            copy=sparse.issparse(X),
            ensure_non_negative=True,
            input_name="X",
        )
    counts = sparse.csr_array(matrix)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def listed(X: Any) -> Any:
    """A stream of documents, such as a generator, as a list that can be read more than once."""
    streams = isinstance(X, Iterable) and not (isinstance(X, Sequence | Mapping) or hasattr(X, "shape"))
    return list(X) if streams else X


def as_texts(X: Any) -> list[str] | None:
    """The texts in X, or None if it holds none. A missing text becomes an empty one."""
    if isinstance(X, str | bytes):
        raise InputError("X must be a list of texts, or a matrix of counts; not one string.")
    if isinstance(X, pd.DataFrame) and X.shape[1] == 1:
        X = X.iloc[:, 0]
    if not isinstance(X, Sequence | pd.Series | pd.Index | np.ndarray | ExtensionArray) or getattr(X, "ndim", 1) != 1:
        return None
    if not (any(isinstance(text, str) for text in X) or (len(X) and all(pd.isna(text) is True for text in X))):
        return None
    for place, text in enumerate(X):
        if not isinstance(text, str) and pd.isna(text) is not True:
            raise InputError(f"X holds texts, but at position {place} it holds {text!r:.60}.")
    return [text if isinstance(text, str) else "" for text in X]


def column_names(X: Any) -> np.ndarray | None:
    """A frame's column names as strings. An array has none, and nor has a frame with the default numbering."""
    named = isinstance(X, pd.DataFrame) and not X.columns.equals(pd.RangeIndex(X.shape[1]))
    return np.array([str(name) for name in X.columns], object) if named else None


def matched_by_name(X: Any, names: Any) -> Any:
    """Put a frame's columns in the order of the fit. A missing column raises scikit-learn's usual error."""
    if names is None or (given := column_names(X)) is None or list(given) == list(names):
        return X
    fitted, X = BaseEstimator(), X.set_axis(given, axis=1)
    fitted.feature_names_in_ = np.array(names, object)
    if set(names) <= set(given) and X.columns.is_unique:
        if extra := sorted(set(given) - set(names)):
            warnings.warn(f"Ignored columns that the model does not know: {', '.join(extra[:10])}.", stacklevel=4)
        X = X[list(names)]
    with _as_input_error("X must have the model's columns"):
        return validate_data(fitted, X, reset=False, skip_check_array=True)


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


@contextmanager
def _as_input_error(rule: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise (InputTypeError if isinstance(error, TypeError) else InputError)(f"{rule}: {error}") from error
