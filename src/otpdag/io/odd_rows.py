"""Skip rows that cannot be data: totals, repeated headers and footnotes.

A row is skipped only if one of its cells both says what the row is and does not fit its column.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.io.layout import has_value
from otpdag.io.tables import Sheet, listed
from otpdag.missing import MISSING_WORDS

_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|итого|всего|合计|总计|合計|average|mean):?", re.I
)
_SURVEY = re.compile(r'(open-ended )?response|\{"ImportId".*', re.I)
_NOTE = re.compile(r"\D.*", re.S)


def leave_out_odd_rows(
    sheet: Sheet, modelled: Sequence[str], labels: Mapping[str, Any] | None = None, clock: Sequence[str] = ()
) -> None:
    """Skip those rows in `sheet`, with a warning, and refuse a row that could be either data or not.

    The `modelled` columns hold numbers, except for those in `labels`. That maps each to its categories, or to None.
    """
    cells, labels, kept = sheet.cells, labels or {}, sheet.dialect.rows("keep_rows")
    numeric, first = [name for name in modelled if name not in labels], cells.columns[0]

    def misfit(name: str, cell: str) -> bool:
        if np.iterable(labels.get(name)):
            return cell.casefold() not in {str(label).casefold() for label in labels[name]}
        holds_values = name in numeric or name in clock or (name not in labels and _value_share(cells[name]) >= 0.5)
        return holds_values and not has_value([cell])

    def marked(pattern: re.Pattern[str], names: Sequence[str], part: pd.DataFrame) -> list[int]:
        matches = [(row, name) for name in set(names) for row in _matching(part[name], pattern)]
        return [row for row, name in matches if misfit(name, cells[name][row])]

    alike = _matching(cells[first], re.compile(re.escape(first), re.I))
    if sheet.is_numeric(first) and (not first or has_value([first])):
        alike = cells.index[cells[first].isin(sheet.parsed(pd.Index([first], object)))].tolist()
    repeats = pd.Index(alike, int)
    for name in cells:
        if len(repeats):
            repeats = repeats[sheet.text(name)[repeats].str.lower() == name.lower()]
    repeats = repeats.difference(cells.index[: int(cells.shape[1] == 1)])  # two like words may both be data
    if len(repeats) and not any(
        misfit(name, name) or _value_share(cells[name].drop(repeats)) == 1 for name in cells if name
    ):
        _note_kept(sheet, [row for row in repeats if row not in kept], "the same words as the header")
        repeats = repeats[:0]
    survey = max(marked(_SURVEY, [first, *modelled], cells[:2]), default=0)
    for reason, rows in {
        "a further header": [*repeats, *cells.loc[:survey].index],
        "a total": marked(_TOTAL, [first, *clock], cells) if cells.shape[1] > 1 else [],
        "a footnote": [] if first in modelled else _footnotes(sheet),
    }.items():
        skipped = sheet.cells.index.intersection(rows).difference(kept).tolist()
        sheet.skip(skipped, reason, "To keep one, list it in data.keep_rows.")
    _check_last_row(sheet, numeric, labels, clock)
    if sheet.header_row is None and sheet.dialect.header is None and _may_be_names(sheet):
        row = sheet.cells.index[0]
        raise InputError(
            f"Row {row} of {sheet.path} may be a header of numbers. If so, set data.header={row}; if it is data, "
            "data.header=none."
        )


def _matching(column: pd.Series, pattern: re.Pattern[str]) -> list[int]:
    """The rows whose cell is this word. A column of numbers has none."""
    words = [] if column.dtype.kind in "if" else [*filter(pattern.fullmatch, np.asarray(column.unique()))]
    return column.index[column.isin(words)].tolist() if words else []


def _value_share(column: pd.Series) -> float:
    """The share of numbers and dates among the first cells that are not missing."""
    sample = [cell for cell in map(str, column[:200]) if cell.lower() not in MISSING_WORDS]
    return sum(has_value([cell]) for cell in sample) / max(1, len(sample))


def _footnotes(sheet: Sheet) -> list[int]:
    """The last rows that hold only words in the first column, if that column otherwise holds numbers or dates."""
    first, *others = sheet.cells
    if not all(pd.isna(cell) or cell == "" for cell in sheet.cells.iloc[-1, 1:]):
        return []
    blank = np.all([sheet.text(name) == "" for name in others], axis=0)
    lone = np.logical_and.accumulate(blank[::-1])[::-1]
    return _matching(sheet.cells[first][lone], _NOTE) if _value_share(sheet.cells[first][~lone]) > 0.5 else []


def _note_kept(sheet: Sheet, rows: list[int], what: str) -> None:
    if rows:
        warnings.warn(f"Kept {listed(rows)} of {sheet.path} as data, with {what}. See data.skip_rows.", stacklevel=1)


def _check_last_row(sheet: Sheet, numeric: list[str], labels: Mapping[str, Any], clock: Sequence[str]) -> None:
    """Refuse a last row that is the sum of the others, and is called a total or has no time.

    If "Total" is in a column of labels that is modelled, the row is kept as data, with a warning.
    """
    row, last = sheet.cells.index[-1], sheet.cells.iloc[-1]
    unset = [name for name in clock if pd.isna(last[name]) or last[name] == ""]
    blank = [name for name in unset if not sheet.text(name)[row]]  # among numbers, NaN may also stand for NA
    names = [name for name, cell in last.items() if _TOTAL.fullmatch(str(cell)) or name in blank]
    if not names or row in sheet.dialect.rows("keep_rows") or len(sheet.cells) < 3:
        return
    subtotals = sheet.cells.index.isin(_matching(sheet.cells[names[0]], _TOTAL))
    columns = [values for values in map(sheet.lenient, numeric) if not np.isnan(values[-1])]
    if columns and all(np.isclose(np.nansum(values[:-1][~subtotals[:-1]]), values[-1]) for values in columns):
        if names[0] not in labels:
            choice = f"List it in data.skip_rows=[{row}] if it is a total, or else in data.keep_rows."
            raise sheet.refusal(row, names[0], f"and is the sum of the others. {choice}")
        _note_kept(sheet, [row] if subtotals.sum() == 1 else [], "the sum of the others")


def _may_be_names(sheet: Sheet) -> bool:
    """Whether a first row of numbers may be a header: pandas' 0, 1, 2, or values far above the rest, like years."""
    values = np.column_stack([sheet.lenient(name) for name in sheet.cells])
    first, rest = values[0], np.nan_to_num(values[1:])
    may_count = len(rest) and len(first) - first[-1] in (1, 2)  # which saves reading most files again as text
    if may_count and (cells := sheet.row(sheet.cells.index[0])) in _counting_headers(len(cells)):
        apart = ((rest.min(0) > first) & (np.median(rest, 0) > first + 4)) | ((rest % 1 > 0).mean(0) > 0.9)
        return bool(apart.any() or (len(first) > 2 and not (rest == first).all(1).any()))
    whole = len(rest) and len(set(first)) == len(first) > 1 and not (first % 1).any()
    return bool(whole and (first > 4 * rest.max(0) + 20).all())


def _counting_headers(width: int) -> list[list[str]]:
    """What pandas writes above columns that have no names, without and with its index."""
    return [[*map(str, range(width))], ["", *map(str, range(width - 1))]]
