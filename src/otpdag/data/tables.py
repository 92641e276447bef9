"""Delimited text as people save it, read into a frame of strings."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from otpdag.errors import InputError, unknown
from otpdag.files import read_text

MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 20_000
_SEPARATORS, _PROBED_ROWS = ",;\t|", 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|\d+[-/.]\d+[-/.]\d+.*|na|n/a|nan", re.IGNORECASE)

Row = list[str]


def has_number(row: Row) -> bool:
    """Dates and marks for a missing value count too: they are data, not names."""
    return any(_NUMBER.fullmatch(cell) for cell in row)


def read_table(path: Path, names: Sequence[str] = (), is_data: Callable[[Row], bool] = has_number) -> pd.DataFrame:
    """The rows that are not empty, indexed by their row number in the file; a blank cell is NaN.

    The header is the first row that holds all of `names`, in any letter case. Without names it is the
    row before the first that `is_data`. Whatever stands above the header is a title.
    """
    text = read_text(path, MAX_BYTES)
    if hint := re.match(r"sep=(.)\n", text):  # Excel's way to name the separator
        text = text[hint.end() - 1 :]
    csv.field_size_limit(2**31 - 1)
    probes = {each: _first_rows(text, each) for each in (hint[1] if hint else _SEPARATORS)}
    if not any(any(row) for row in next(iter(probes.values()))):
        raise InputError(f"{path} is empty.")
    separator, first_data = _layout(path, probes, names, is_data)
    rows = probes[separator]
    header = next((row for row in reversed(rows[:first_data]) if any(row)), None)
    width = len(rows[first_data] if header is None else header)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                io.StringIO(text),
                sep=separator,
                names=range(width + 1),
                skiprows=first_data,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                index_col=False,
            )
    except (ValueError, pd.errors.ParserWarning) as error:
        raise InputError(f"Cannot read {path} as a table of {width} columns: {str(error).strip()}") from error
    frame = frame.apply(lambda column: column.str.strip()).replace("", np.nan)
    frame.index = frame.index + first_data + 1
    if (extra := frame.pop(width).dropna()).size:
        raise InputError(f"Row {extra.index[0]} of {path} has more cells than the header's {width}.")
    spelling = {name.casefold(): name for name in names}
    titles = header or [f"column {index + 1}" for index in range(width)]
    frame.columns = [title if title in names else spelling.get(title.casefold(), title) for title in titles]
    return _without_blanks(path, frame)


def _first_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text[: 2**24]), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(reader, _PROBED_ROWS)]


def _layout(
    path: Path, probes: dict[str, list[Row]], names: Sequence[str], is_data: Callable[[Row], bool]
) -> tuple[str, int]:
    """The separator, and the index of the first row of data."""
    separator = max(probes, key=lambda each: _rows_of_usual_width(probes[each]))
    candidates = [(each, index, row) for each in (separator, *probes) for index, row in enumerate(probes[each])]
    if names:
        wanted = {name.casefold() for name in names}
        each, index, row = max(candidates, key=lambda found: len(wanted & {cell.casefold() for cell in found[2]}))
        for name in names:
            if name.casefold() not in {cell.casefold() for cell in row}:
                raise InputError(f"{path}: {unknown('column', name, row)}")
        return each, index + 1
    rows = probes[separator]
    first = next((index for index, row in enumerate(rows) if is_data(row) and not _is_title(row, rows)), None)
    if first is None:
        raise InputError(f"{path} has no row of usable values among its first {_PROBED_ROWS}.")
    return separator, first


def _rows_of_usual_width(rows: list[Row]) -> int:
    width, count = Counter(len(row) for row in rows if any(row)).most_common(1)[0] if any(map(any, rows)) else (0, 0)
    return count if width > 1 else 0


def _is_title(row: Row, rows: list[Row]) -> bool:
    """Such as "Counts, 2024": its words stand in a column that the last row fills with a number."""
    last = next(each for each in reversed(rows) if any(each))
    return has_number(last[:1]) and any(row[:1]) and not has_number(row[:1])


def _without_blanks(path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.loc[:, (frame.columns != "") | frame.notna().any().to_numpy()]
    if frame.columns.has_duplicates:
        raise InputError(f"{path} has two columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
    filled = frame.dropna(how="all")
    if filled.empty:
        raise InputError(f"{path} has a header but no rows.")
    if skipped := filled.index[-1] - filled.index[0] + 1 - len(filled):
        warnings.warn(f"Skipped {skipped} empty rows of {path}. To keep a row as missing, write NA.", stacklevel=1)
    return filled


def with_decimal(frame: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """Decimal commas are rewritten only on request, since 1,234 may as well be a thousand."""
    if decimal not in ("point", "comma"):
        raise unknown("data.decimal", decimal, ["point", "comma"])
    return frame if decimal == "point" else frame.replace(r"^([+-]?\d*),(\d+)$", r"\1.\2", regex=True)


def numbers(path: Path, cells: pd.Series) -> pd.Series:
    values = pd.to_numeric(cells, "coerce")
    if len(wrong := cells[values.isna()]):
        raise InputError(f"Row {wrong.index[0]} of {path} has {wrong.iloc[0]!r} in column {cells.name!r}.")
    return values
