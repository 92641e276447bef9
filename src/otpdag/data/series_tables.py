"""Users' sequences in a table: counts or bits, with optional time and sequence columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from otpdag.data.downloads import Source
from otpdag.data.series import Series
from otpdag.data.tables import Row, has_number, read_table, with_decimal
from otpdag.errors import InputError

_TIME_NAMES = {"", "time", "date", "datetime", "timestamp", "year", "month", "week", "day", "step", "index"}
_SEQUENCE_NAMES = {"sequence", "seq", "piece", "chorale"}
_WORDS = {"true": "1", "false": "0", "na": "nan", "n/a": "nan", "null": "nan"}


def read_series(
    path: Path,
    columns: Sequence[str] | None,
    time: str | None,
    sequence: str | None,
    binary: bool,
    decimal: str = "point",
) -> Series:
    """Rows are grouped by sequence, and ordered by time where that is a number or an ISO date.

    Columns with a usual name for time or sequence are taken as such; by default, the rest are features.
    """
    named = [*(columns or ()), *filter(None, (time, sequence))]
    frame = with_decimal(read_table(path, named, _is_bits if binary else has_number), decimal)
    others = [name for name in frame.columns if name not in named]
    times = [name for name in others if name.casefold() in _TIME_NAMES]
    time = time or (times[0] if len(times) == 1 else None)
    sequence = sequence or next((name for name in others if name.casefold() in _SEQUENCE_NAMES), None)
    features = list(columns or (name for name in others if name not in (*times, sequence)))
    if not features:
        raise InputError(f"{path} has no column of values; name one with data.columns=[NAME].")
    groups = np.zeros(len(frame), int) if sequence is None else pd.factorize(frame[sequence])[0]
    if (groups < 0).any():
        raise InputError(f"Row {frame.index[groups < 0][0]} of {path} has no {sequence!r}.")
    frame = frame.iloc[np.lexsort((_time_order(frame, time, groups), groups))]
    values = np.column_stack([_column(path, frame[name], binary) for name in features])
    for name, column in zip(features, values.T, strict=True):
        if not columns and len(column) > 10 and (np.diff(column) > 0).all():
            raise InputError(
                f"Column {name!r} of {path} only ever rises, like a clock. If it is one, set "
                f"data.time_column={name}; if it holds counts, list it in data.columns."
            )
    steps = frame[[name for name in (sequence, time) if name]].copy()
    steps.insert(0, "row", frame.index, allow_duplicates=True)
    return Series({"train": (values, np.bincount(groups))}, features, Source.of_files(path.name, path), steps=steps)


def _is_bits(row: Row) -> bool:
    """A header may hold numbers too, such as MIDI notes; data has mostly 0 and 1."""
    bits = sum(_WORDS.get(cell.lower(), cell) in ("0", "1", "0.0", "1.0", "0,0", "1,0", "nan") for cell in row)
    return bits >= max(1, sum(map(bool, row)) - 2) and row != [str(index) for index in range(max(3, len(row)))]


def _time_order(frame: pd.DataFrame, time: str | None, groups: np.ndarray) -> np.ndarray:
    if time is not None:
        cells = frame[time]
        for parsed in (
            pd.to_numeric(cells, "coerce"),
            pd.to_datetime(cells, "coerce", utc=True, format="ISO8601"),
        ):
            # A clock that repeats, such as the month of each year, says nothing about the order.
            if parsed.notna().all() and not pd.MultiIndex.from_arrays([groups, parsed]).has_duplicates:
                return parsed.rank().to_numpy()
    return np.arange(len(frame))


def _column(path: Path, cells: pd.Series, binary: bool) -> np.ndarray:
    words = cells.str.lower().replace(_WORDS)
    values = pd.to_numeric(words, "coerce").to_numpy(float, na_value=np.nan)
    valid = np.isin(values, (0, 1)) if binary else np.isfinite(values) & (values >= 0) & (values == np.floor(values))
    wrong = cells[~valid & words.notna() & (words != "nan")]
    if len(wrong):
        raise InputError(
            f"Row {wrong.index[0]} of {path} has {wrong.iloc[0]!r} in column {cells.name!r}, which must hold "
            f"{'0 or 1' if binary else 'non-negative integers'}. Choose columns with data.columns=[NAME], "
            "data.time_column and data.sequence_column; for decimal commas, set data.decimal=comma."
        )
    return values
