"""Read delimited text as people save it. Every task reads its tables through this module.

`layout` finds the separator and the header, and `cells` parses the rest. This module names the columns, skips empty
rows, and converts columns to numbers with messages that name the faulty cell.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from otpdag.errors import InputError, unknown
from otpdag.files import read_text
from otpdag.io.cells import Body
from otpdag.io.layout import SEPARATORS, Dialect, Row, find_layout, has_value
from otpdag.memory import check_memory
from otpdag.missing import MISSING_WORDS

# The whole file is held in memory, and each column has a fixed cost in time. These limits bound the two.
MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 20_000
BITS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_BYTES_PER_CELL = 70  # at worst, a cell becomes a Python string of its own
_MARKS = {"point": ".", "comma": ",", "space": " \u00a0\u202f", "apostrophe": "'’"}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{0}]\d{{2,3}})*[{0}]\d{{3}}([.,]\d*)?"
_WANTED = {"reals": "numbers", "counts": "non-negative integers", "bits": "0 or 1"}

Kind = Literal["reals", "counts", "bits"]


@dataclass
class Sheet:
    """A table that has been parsed, and the rows that were left out of it.

    `cells` is indexed by the row's number in the file. It holds a column as text, or as numbers if every cell is a
    number or is missing. `text` gives any column as it was spelled, and `numbers` gives any as numbers.
    """

    path: Path
    cells: pd.DataFrame
    dialect: Dialect
    separator: str
    header_row: int | None
    body: Body
    places: dict[str, int]  # of the columns in `body`
    skipped: dict[str, list[int]] = field(default_factory=dict)  # row numbers, by the reason
    _spelled: dict[int, pd.Series] = field(default_factory=dict)  # numeric columns that were read again as text

    def is_numeric(self, name: str) -> bool:
        return bool(self.cells[name].dtype.kind in "if")

    def text(self, name: str) -> pd.Series:
        if not self.is_numeric(name):
            return self.cells[name]
        if self.places[name] not in self._spelled:
            # Each reading passes over the whole file, so the third takes all the columns that could still be wanted.
            names = [name] if len(self._spelled) < 2 else filter(self.is_numeric, self.cells)
            self._spelled |= self.body.text([self.places[name] for name in names])
        return self._spelled[self.places[name]].loc[self.cells.index].rename(name)

    def row(self, number: int) -> Row:
        return [self.text(name)[number] for name in self.cells]

    def words(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """For each row the index of its word, and the column's distinct words."""
        codes, words = self.text(name).factorize()
        return codes, words.astype(object)

    def skip(self, rows: Sequence[int], reason: str, advice: str = "") -> None:
        """Drop these rows, and note the reason for the account. With `advice`, also warn."""
        if len(rows):
            self.cells, self.skipped[reason] = self.cells.drop(list(rows), errors="ignore"), list(rows)
            if advice:
                warnings.warn(f"Skipped {listed(rows)} of {self.path}: {reason}. {advice}", stacklevel=1)
        if self.cells.empty:
            raise InputError(f"{self.path} has a header but no rows.")

    def refusal(self, row: int, name: str, cause: str) -> InputError:
        """The error for one cell, which quotes it as it was spelled."""
        return InputError(f"Row {row} of {self.path} has {self.text(name)[row]!r} in column {name!r}, {cause}")

    def lenient(self, name: str) -> np.ndarray:
        """A column as numbers, with NaN for whatever is not one."""
        if self.is_numeric(name):
            values = self.cells[name].to_numpy(float)
        else:
            codes, words = self.words(name)
            values = self.parsed(words)[codes]
        return np.where(np.isfinite(values), values, np.nan)

    def numbers(self, name: str, kind: Kind = "reals", advice: str = "") -> np.ndarray:
        """A column as numbers, with NaN where it is missing. Any other cell not of this `kind` is an error."""
        if self.is_numeric(name):
            column = self.cells[name]
            # Whether 2.000 is a count depends on its spelling, so only integers are counts without a look at the text.
            counts = kind == "counts" and column.dtype.kind == "i" and column.min() >= 0
            if counts or (kind == "reals" and not np.isinf(column).any()):
                return column.to_numpy(float, copy=True)
        codes, words = self.words(name)
        values = self.parsed(words)
        unread = np.flatnonzero(np.isnan(values))
        lowered = words[unread].str.lower()
        values[unread] = pd.to_numeric(lowered.map(BITS), "coerce") if kind != "reals" else np.nan
        valid = np.isfinite(values)
        if kind != "reals":
            valid &= (values >= 0) & (values == np.floor(values)) & (values <= (1 if kind == "bits" else np.inf))
        valid[unread] |= lowered.isin(MISSING_WORDS)
        if (faulty := (~valid | self._doubtful(words, kind))[codes]).any():
            row = self.cells.index[faulty.argmax()]
            ways = f"Write NA for a missing value, or leave the row out with data.skip_rows=[{row}].{advice}"
            ways += f" If the row is the header, set data.header={row}." if row == self.cells.index.min() else ""
            raise self.refusal(
                row, name, f"which must hold {_WANTED[kind]}. {number_option(self.text(name)[row]) or ways}"
            )
        return values[codes]

    def account(self, modelled: Sequence[str], roles: dict[str, Sequence[str | None]], order: str = "") -> list[str]:
        """A few lines that tell the user what was read."""
        used = {role: [name for name in names if name is not None] for role, names in roles.items()}
        taken = set(modelled).union(*used.values())
        separator = {mark: name for name, mark in SEPARATORS.items()}.get(self.separator, self.separator)
        header = f"the header is row {self.header_row}" if self.header_row else "there is no header"
        skipped = "; ".join(f"{listed(rows)} ({reason})" for reason, rows in self.skipped.items())
        return [
            f"Read {self.path}: {header}" + f", and the separator is the {separator}" * (self.cells.shape[1] > 1) + ".",
            f"Columns modelled: {quoted(modelled)}. "
            + "".join(f"{role}: {quoted(names)}. " for role, names in used.items() if names)
            + f"Left out: {quoted([name for name in self.cells if name not in taken]) or 'none'}.",
            f"Rows used: {len(self.cells):,}, {order or 'in the order of the file'}. Skipped: {skipped or 'none'}.",
        ]

    def parsed(self, words: pd.Index) -> np.ndarray:
        """Words as numbers, or NaN. Thousands separators are removed only on request, since 1,234 is ambiguous."""
        if marks := _MARKS.get(self.dialect.thousands or ""):
            grouped = words.str.fullmatch(_GROUPED.format(marks))
            words = words.where(~grouped, words.str.replace(f"[{marks}]", "", regex=True))
        if self.dialect.decimal_comma:
            words = words.str.replace(r"^([+-]?\d*),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
        return pd.to_numeric(words, "coerce").to_numpy(float, na_value=np.nan, copy=True)

    def _doubtful(self, words: pd.Index, kind: Kind) -> np.ndarray:
        """Which words, like 2.000, may hold a thousands separator. That is asked of counts and beside decimal commas.

        A column of counts that is printed with three zeros throughout is not in doubt.
        """
        comma = self.dialect.decimal == "comma"
        if self.dialect.thousands or kind == "bits" or not (comma or kind == "counts"):
            return np.zeros(len(words), bool)
        padded = words.str.fullmatch(r"\d+\.000") | words.str.lower().isin(MISSING_WORDS)
        printed = not comma and padded.all() and (len(words) > 4 or "0.000" in words)
        return np.asarray(words.str.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}")) & (not printed)


def read_table(
    path: Path,
    names: Sequence[str] = (),
    dialect: Dialect | None = None,
    is_data: Callable[[Row], bool] = has_value,
    series: bool = False,
) -> Sheet:
    """Read a table that must have the columns in `names`, in any letter case.

    In a `series` of one column, an empty line is a missing step. Otherwise it is skipped.
    """
    dialect = dialect or Dialect()
    text = read_text(path, MAX_BYTES, dialect.encoding).removesuffix("\n") + "\n"
    separator, top, named, width = find_layout(path, text, dialect, names, is_data)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    check_memory(f"Reading {path}", 4 * len(text) + _BYTES_PER_CELL * text.count("\n") * width)
    body, unwanted = Body(path, text, separator, dialect, top + named + 1, width), dialect.rows("skip_rows")
    del text  # as large as the file
    titles = _titles(path, body.above[top] if named else [f"column {i + 1}" for i in range(width)], names)
    if body.too_long:
        number, extra = body.too_long
        raise InputError(
            f"Row {number} of {path} has more cells than the {width} of row {top + 1}, such as {extra!r}. Quote a cell "
            f"that holds the separator; or see data.header, data.separator and data.skip_rows=[{number}]."
        )
    cells, places = body.cells(), dict[str, int]()
    for place, name in enumerate(titles):
        kept = (name if named else place < width - 1) or (cells[place] != "").any()  # or else a spare separator made it
        if kept and places.setdefault(name, place) != place:
            raise InputError(f"{path} has two columns called {name!r}.")
    empty = np.trim_zeros(~cells.index.isin(body.empty), "b") == 0
    cells = cells[list(places.values())].set_axis(list(places), axis=1).iloc[: len(empty)]
    sheet = Sheet(path, cells, dialect, separator, top + 1 if named else None, body, places)
    if title := [number for number, row in enumerate(body.above[:top], 1) if any(row) and number not in unwanted]:
        warnings.warn(f"Skipped {listed(title)} of {path}: a title. If not, set data.header.", stacklevel=1)
    blank = cells.index[empty].difference([*unwanted, *dialect.rows("keep_rows")]).tolist()
    double_spaced = len(empty) > 5 and empty[1 - named :: 2].all()
    if blank and series and cells.shape[1] == 1 and not double_spaced:
        warnings.warn(f"A step is missing in {listed(blank)} of {path}. If not, see data.skip_rows.", stacklevel=1)
    else:
        sheet.skip(blank, "empty", "To keep a row as missing, write NA.")
    sheet.skip(unwanted, "data.skip_rows")
    return sheet


def _titles(path: Path, header: Row, names: Sequence[str]) -> list[str]:
    spelling = {name.casefold(): name for name in names if name not in header}
    titles = [title if title in names else spelling.get(title.casefold(), title) for title in header]
    for name in sorted(set(names) - set(titles)):
        raise InputError(f"{path}: {unknown('column', name, titles)}")
    return titles


def number_option(cell: str) -> str:
    """Advice on the option under which this cell would be a number, if there is one."""
    others = {"point": "thousands=none", "comma": "decimal=comma or data.separator=comma", "space": "separator=space"}
    for name, marks in _MARKS.items():
        if re.fullmatch(_GROUPED.format(marks), cell):
            other = f"; if not, data.{others[name]}" if name in others else ""
            return f"If that is a thousands separator, set data.thousands={name}{other}."
    return "For decimal commas, set data.decimal=comma." if re.fullmatch(r"[+-]?\d*,\d+", cell) else ""


def listed(rows: Sequence[int]) -> str:
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more}"


def quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")
