"""Converts a data frame's columns to the numbers that a model works on, and back, and checks them on the way."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from otpdag.core.families import Categorical, Family
from otpdag.core.families.base import Variable
from otpdag.errors import InputError, check_whole, unknown
from otpdag.missing import MISSING_WORDS

# A column with more labels than this, nearly all of them distinct, is refused as an ID. Listing them overrides this.
_MANY_LABELS = 10_000
_TIMES = ("datetime", "date", "timedelta", "period")
_BITS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def encoded(family: Family, variable: Variable, column: pd.Series) -> np.ndarray:
    """A column as label indices, counts or standardised reals, with NaN where it is missing."""
    if variable.size:
        return label_indices(column, variable.labels, family.support == "bits")
    values = _numbers(column, family)
    return (values - variable.centre) / variable.scale if family.support == "reals" else values


def decode(family: Family, variable: Variable, values: np.ndarray) -> np.ndarray:
    """The inverse of `encoded`."""
    if variable.size:
        return pd.Index(variable.labels).to_numpy()[values]
    if family.support == "counts":
        return values.round().clip(0).astype(np.int64)
    return values * variable.scale + variable.centre if family.support == "reals" else values


def check_frame(frame: pd.DataFrame, columns: list[str]) -> None:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise InputError("The data must be a pandas DataFrame with at least one row.")
    for name in columns:
        if name not in frame.columns:
            raise InputError(f"The observed node {name!r} has no column. {unknown('column', name, frame.columns)}")
        if isinstance(frame[name], pd.DataFrame):
            raise InputError(f"The data has more than one column called {name!r}.")


def describe_column(name: str, family: Family, column: pd.Series | None) -> Variable:
    """A column's labels, or its centre and scale. Without a column, they are defaults that suit the family."""
    if family.support == "bits":
        return Variable((0, 1))
    if isinstance(family, Categorical):
        return Variable(_labels(name, family.categories, column))
    if column is None:
        middle = sum(family.limits) / 2
        return Variable() if family.support == "reals" else Variable(centre=min(3.0, middle), scale=2.0)
    values = _numbers(column, family)
    blank = family.support == "bounded" and np.isnan(values).all()
    return describe_column(name, family, None) if blank else Variable.of_numbers(values)


def _labels(name: str, categories: Any, column: pd.Series | None) -> Sequence[Any]:
    if np.iterable(categories):
        listed = pd.Index(list(categories))
        if (
            isinstance(listed, pd.MultiIndex)
            or not all(map(pd.api.types.is_scalar, listed))
            or listed.empty
            or listed.has_duplicates
        ):
            raise InputError(f"The categories of {name!r} must be distinct labels, and at least one.")
        return listed.tolist()
    if categories is not None:
        check_whole(f"The number of categories of {name!r}", categories)
    if column is None:
        return range(categories)
    present = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().unique()
    labels = {_key(label): _tidy(label) for label in pd.Index(present) if _key(label).lower() not in MISSING_WORDS}
    if categories is not None and all(key.isdecimal() and int(key) < categories for key in labels):
        return range(categories)
    if len(labels) > _MANY_LABELS and len(labels) > 0.9 * column.count() and categories is None:
        raise InputError(
            f"Column {name!r} holds {len(labels):,} labels in {column.count():,} rows, as an ID does. Leave it out of "
            "the graph or, if it is meant, list its categories."
        )
    if not labels and categories is None:
        raise InputError(f"Column {name!r} is wholly blank. Leave it out of the graph, or list its categories.")
    if not labels or categories not in (None, len(labels)):
        raise InputError(
            f"Column {name!r} holds {len(labels)} categories ({', '.join(list(labels)[:10])}), but its node "
            f"declares {categories}. List them, as in Categorical(['low', 'high'])."
        )
    ordered = isinstance(column.dtype, pd.CategoricalDtype)
    return (
        list(labels.values()) if ordered else sorted(labels.values(), key=lambda label: (isinstance(label, str), label))
    )


def _tidy(value: Any) -> Any:
    """A label in its canonical form. A missing value turns a column of integers into floats, and this undoes that."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else unicodedata.normalize("NFC", str(value).strip())


def _key(value: Any) -> str:
    text = str(_tidy(value))
    return text.removesuffix(".0") if text.removesuffix(".0").isdecimal() else text


def label_indices(column: pd.Series, labels: Sequence[Any], bits: bool) -> np.ndarray:
    exact = _BITS if bits else {_key(label): index for index, label in enumerate(labels)}
    folded = {key.lower(): index for key, index in exact.items()}
    known: dict[str, float] = {
        **dict.fromkeys(MISSING_WORDS, np.nan),
        **(folded if len(folded) == len(exact) else {}),
    }
    codes, present = pd.factorize(column)
    indices = [exact.get(key, known.get(key.lower())) for key in map(_key, present)]
    if None in indices:
        raise InputError(f"Column {column.name!r}: {unknown('value', _tidy(present[indices.index(None)]), labels)}")
    return np.array([*indices, np.nan])[codes]


def refuse_dates(column: pd.Series) -> None:
    """Raise an error for dates and durations. As numbers, their unit would depend on how pandas stores them."""
    first = column.dropna()[:20].astype(object) if column.dtype.kind not in "biuf" else pd.Series([])
    kind = pd.api.types.infer_dtype(first)
    if kind in _TIMES or (kind == "string" and first.str.match(r"\d{4}-\d\d-\d\d").all()):
        expression = f"frame[{column.name!r}]"
        expression = (
            expression
            if kind == "timedelta"
            else f"(pd.to_datetime({expression}.astype(str), utc=True) - pd.Timestamp(0, tz='UTC'))"
        )
        raise InputError(
            f"Column {column.name!r} holds dates or durations, which have no one unit. Give them as numbers, such as "
            f"{expression} / pd.Timedelta(days=1), or declare them Categorical() if each is a label."
        )


def _numbers(column: pd.Series, family: Family) -> np.ndarray:
    refuse_dates(column)
    values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    values[column.isna().to_numpy()] = np.nan  # in a column of nothing but NaT
    for entry in column[np.isnan(values) & column.notna().to_numpy()]:
        if _key(entry).lower() not in MISSING_WORDS:
            raise InputError(
                f"Column {column.name!r} must hold numbers, but it holds {entry!r}. If these are labels, declare it "
                "Categorical() or, for a covariate or regressor, make columns of 0 and 1 from it with pd.get_dummies."
            )
    low, high = family.limits
    if family.support == "counts":
        wrong = np.isinf(values) | (values < low) | (values > high) | (np.floor(values) < values)
        kind = "non-negative integers" + f" up to {high}" * (high < np.inf)
    else:
        wrong = (values <= low) | (values >= high)
        kind = "finite numbers" + f" above {low}" * (low > -np.inf) + f" and below {high}" * (high < np.inf)
    if wrong.any():
        raise InputError(
            f"Column {column.name!r} must hold {family.domain or kind}, but it holds {values[wrong][0]:g}. "
            f"Its family is {type(family).__name__}. {_remedy(family, values, wrong)}".strip()
        )
    return values


def _remedy(family: Family, values: np.ndarray, wrong: np.ndarray) -> str:
    """Advice for common data that lie outside a family's support, such as zeros under a Gamma."""
    if family.period:
        return "If these are degrees, convert them with np.radians."
    if family.support != "bounded" or not np.isin(values[wrong], family.limits).all() or np.isinf(values).any():
        return ""
    apart = "Otherwise set those cells to NaN, and flag them in a column of their own, as a Bernoulli."
    if family.limits == (0, 1):
        return f"If they were rounded, shrink the column to (x * (n - 1) + 0.5) / n, for n rows. {apart}"
    return f"If they were rounded down, replace each 0 by half the least positive value. {apart}"
