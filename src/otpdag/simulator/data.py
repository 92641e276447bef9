"""A simulator's data and inputs, checked, and as a model file keeps them."""

from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.fit.checks import as_floats


def checked_rows(X: Any) -> np.ndarray:
    rows = as_floats(X, "X")
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"X must have shape (rows, columns), neither 0; not {rows.shape}.")
    for row, column in np.argwhere(np.isinf(rows)):
        name = X.columns[column] if isinstance(X, pd.DataFrame) else int(column)
        raise InputError(f"Column {name!r} holds {rows[row, column]} at position {row}. A missing value is NaN.")
    if np.isnan(rows).all():
        raise InputError("Every value of X is missing.")
    return rows


def check_pairing(X: Any, inputs: Any) -> None:
    """Rows are paired by position, which is in doubt if pandas would pair them otherwise."""
    indexed = all(isinstance(table, pd.DataFrame | pd.Series) for table in (X, inputs))
    if indexed and not X.index.equals(inputs.index) and set(X.index) == set(inputs.index):
        raise InputError(
            "X and inputs have the same index in different orders. To pair them by index, pass "
            "inputs.loc[X.index]; to pair them by position, pass inputs.set_axis(X.index)."
        )


def checked_inputs(inputs: Any, n_rows: int | None = None, like: Any = None) -> Any:
    """A frame, or an array if they came as one. They get the form of the inputs `like`, if those are given."""
    if inputs is None:
        return None
    table = pd.DataFrame(inputs).reset_index(drop=True)
    if table.empty or n_rows not in (None, len(table)):
        raise InputError(f"inputs must have a row for each of the {n_rows or 'wanted'} rows, not {len(table)}.")
    for row, column in np.argwhere(table.isna().to_numpy()):
        raise InputError(
            f"The input {table.columns[column]!r} is missing at position {row}. Fill it in, or drop the row."
        )
    if isinstance(like, pd.DataFrame):
        if absent := [name for name in like if name not in table]:
            raise InputError(f"inputs lacks the columns {absent}.")
        return table[list(like)]
    return table if like is None and isinstance(inputs, pd.DataFrame | pd.Series | dict) else np.asarray(inputs)


def stored_inputs(inputs: Any) -> Any:
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    return {
        "names": list(inputs.columns),
        "types": [str(dtype) for dtype in inputs.dtypes],
        "columns": [column.tolist() for _, column in inputs.items()],
        "categories": [
            column.cat.categories.tolist() if column.dtype == "category" else None for _, column in inputs.items()
        ],
    }


def restored_inputs(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return None if stored is None else np.array(stored)
    parts = zip(stored["columns"], stored["types"], stored["categories"], strict=True)
    columns = [pd.Series(cells, dtype=pd.CategoricalDtype(labels) if labels else kind) for cells, kind, labels in parts]
    return pd.concat(columns, axis=1).set_axis(restored_names(stored["names"]), axis=1)


def restored_names(names: list[Any]) -> list[Any]:
    return [tuple(name) if isinstance(name, list) else name for name in names]  # those of a MultiIndex
