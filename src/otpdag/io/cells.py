"""Parse the body of a table with pandas.

pandas is quick, but it can drop the extra cells of a long row and lets a stray quote swallow rows. So it is only given
rectangular text. A block of lines that is rectangular already goes to it as it stands. Any other block is first checked
and rewritten, row by row, with the `csv` module.
"""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.io.layout import Dialect, Row, csv_reader
from otpdag.missing import MISSING_WORDS

# In characters. One irregular line sends its whole block through `csv`, and each block has a small fixed cost.
_BLOCK_SIZE = 2**16
# The first rows choose how each column is stored. A wrong choice costs time, and never changes a value.
_SAMPLED_ROWS = 1000
_MISSING = [spell(word) for word in MISSING_WORDS for spell in (str.lower, str.upper)] + ["NaN"]


class Body:
    """The rows of a table from `first_row` on, as rectangular text that pandas can parse, in whole or in part.

    Rows are numbered from 1, as in a spreadsheet. `above` holds the rows before `first_row`, and `empty` the numbers
    of the later rows that have nothing in them.
    """

    def __init__(self, path: Path, text: str, separator: str, dialect: Dialect, first_row: int, width: int) -> None:
        self.dialect, self.first_row, self.width = dialect, first_row, width
        self.separator = separator if separator.isascii() else ","  # pandas takes one byte
        self.above, self.empty = list[Row](), list[int]()
        self.too_long: tuple[int, str] | None = None  # the first row with an extra cell, and that cell
        self.content = b"".join(part.encode() for part in self._rectangular(path, text, separator))

    def cells(self) -> pd.DataFrame:
        """Every column, by position: as numbers if pandas reads it so and they are mostly distinct, or else as text.

        Text is categorical, so that a rule is applied once to each distinct word.
        """
        sample = self._parse(nrows=_SAMPLED_ROWS, na_values=_MISSING).select_dtypes(["int64", "float64"])
        numeric = sample.columns[2 * sample.nunique() > sample.count()]
        as_text = dict.fromkeys(set(range(self.width)).difference(numeric), object)
        cells = self._parse(dtype=as_text, na_values=dict.fromkeys(numeric, _MISSING))
        columns = {place: _words(column) if place in as_text else column for place, column in cells.items()}
        if worded := [place for place in numeric if cells[place].dtype.kind not in "if"]:
            columns |= self.text(worded)
        return pd.DataFrame(columns, copy=False)

    def text(self, places: list[int]) -> dict[Any, pd.Series]:
        """These columns as they are spelled."""
        return {place: _words(column) for place, column in self._parse(usecols=places, dtype=object).items()}

    def _parse(self, **options: Any) -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # `cells` reads those again
            frame = pd.read_csv(
                io.BytesIO(self.content),
                sep=self.separator,
                names=range(self.width),
                decimal="," if self.dialect.decimal_comma else ".",
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )
        return frame.set_axis(frame.index + self.first_row)

    def _rectangular(self, path: Path, text: str, separator: str) -> Iterator[str]:
        position, n_rows, n_lines, span = 0, 0, 0, list[str]()

        def lines() -> Iterator[str]:
            nonlocal position
            while end := text.find("\n", position) + 1:
                span.append(text[position:end])
                position = end
                yield span[-1]

        reader = csv_reader(lines(), separator, self.dialect)
        while position < len(text):
            in_body = n_rows + 1 >= self.first_row
            end = text.find("\n", position + _BLOCK_SIZE * in_body) + 1 or len(text)
            block = text[position:end]
            if in_body and separator == self.separator and (count := self._regular_lines(block)):
                position, n_rows, n_lines = end, n_rows + count, n_lines + count
                yield block
            rewritten = []
            while position < end:
                span.clear()
                row = [*map(str.strip, next(reader))]
                if len(span) > 1:
                    _check_quote(path, span, n_lines, separator, self.dialect, len(row) * (n_rows == n_lines))
                n_rows, n_lines = n_rows + 1, n_lines + len(span)
                if in_body:
                    rewritten.append(self._rewritten(n_rows, row))
                else:
                    self.above.append(row)
            yield "".join(rewritten)

    def _regular_lines(self, block: str) -> int:
        """The number of lines, if each is a row of the right width with something in it; otherwise 0."""
        others = bytes(set(range(256)) - {*f'{self.separator}"\n'.encode()})
        marks = block.encode().translate(None, others)
        if self.dialect.quotes is not False:
            marks = marks.replace(b'""', b"")  # a pair of quotes within one cell hides no separator
        count = marks.count(b"\n")
        blank = rf'\n[\s"{re.escape(self.separator)}]*\n' + r"|\s\s" * (self.separator == " ")
        even = marks == f"{self.separator * (self.width - 1)}\n".encode() * count
        return count if even and not re.search(blank, f"\n{block}") else 0

    def _rewritten(self, number: int, row: Row) -> str:
        if len(row) != self.width:
            if any(row[self.width :]) and not self.too_long and number not in self.dialect.rows("skip_rows"):
                self.too_long = number, next(filter(None, row[self.width :]))
            row = (row + [""] * self.width)[: self.width]
        if not any(row):
            self.empty.append(number)
        return '"' + f'"{self.separator}"'.join([cell.replace('"', '""') for cell in row]) + '"\n'


def _words(column: pd.Series) -> pd.Series:
    codes, words = pd.factorize(column.to_numpy())
    if (stripped := [*map(str.strip, words)]) != words.tolist():
        merged, words = pd.factorize(np.array(stripped, object))
        codes = merged[codes]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(words, object)), column.index)


def _check_quote(path: Path, span: list[str], lines_above: int, separator: str, dialect: Dialect, width: int) -> None:
    """A cell of several lines must be quoted properly, or else a stray quote has swallowed rows.

    A proper one still gets a warning if each of its lines has `width` cells, which is 0 after the first such cell.
    """
    where = f"A quote on line {lines_above + 1} of {path} runs on to line {lines_above + len(span)}"
    advice = "double or remove the quote, or set data.quotes=false."
    try:
        next(csv_reader(span, separator, dialect, strict=True))
    except csv.Error:
        raise InputError(f"{where}: {advice}") from None
    if all(line.count(separator) == width - 1 for line in span):
        warnings.warn(f"{where}, as one cell. If those lines are rows, {advice}", stacklevel=1)
