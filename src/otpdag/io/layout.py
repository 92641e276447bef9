"""Find a table's separator and header from the first rows of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from otpdag.errors import InputError, check_whole, unknown
from otpdag.missing import MISSING_WORDS

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}  # a tie goes to the first
TIME_NAMES = ("datetime", "timestamp", "date", "year", "month", "week", "day", "time", "step", "index")  # coarse first
SEQUENCE_NAMES = ("sequence", "seq", "piece", "chorale")
# A null byte separates nothing, so it stands for a table of one column. Probing more rows would allow longer titles,
# and take longer for each separator that is tried.
_ONE_COLUMN, _PROBED_ROWS = "\0", 50
_VALUE = re.compile(r"\W*\d[\d.,':\s]*(e[+-]?\d+)?[^\w+]*|\d+[-/.]\d+[-/.]\d+.*", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})*(\.\d+)?")

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """The options of `data=file` that say how a file was saved. None leaves each to be found, or to its default."""

    encoding: str | None = None
    separator: str | None = None
    header: int | str | None = None  # its row, or "none"
    quotes: bool | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    order: str | None = None
    skip_rows: Any = None
    keep_rows: Any = None

    def __post_init__(self) -> None:
        choices = {
            "separator": SEPARATORS,
            "decimal": ("point", "comma"),
            "thousands": ("point", "comma", "space", "apostrophe", "none"),
            "order": ("file", "reversed", "sorted"),
        }
        for name, known in choices.items():
            if getattr(self, name) not in (None, *known):
                raise unknown(f"data.{name}", getattr(self, name), known)
        if self.header not in (None, "none"):
            check_whole("data.header, unless it is `none`,", self.header)
        if self.decimal and self.thousands == self.decimal:
            raise InputError("data.decimal and data.thousands must differ.")
        for name in ("skip_rows", "keep_rows"):
            if not all(isinstance(number, int) for number in self.rows(name)):
                raise InputError(f"data.{name} must list row numbers, such as [2,17]; not {getattr(self, name)!r}.")

    @property
    def decimal_comma(self) -> bool:
        return self.decimal == "comma" or self.thousands == "point"

    def rows(self, option: str) -> list[int]:
        given = getattr(self, option)
        return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def has_value(row: Row) -> bool:
    """Whether a row holds a number, a date or a mark for a missing value, and so is data and not names."""
    return any(cell and (_VALUE.fullmatch(cell) or cell.lower() in MISSING_WORDS) for cell in row)


def find_layout(
    path: Path, text: str, dialect: Dialect, names: Sequence[str], is_data: Callable[[Row], bool]
) -> tuple[str, int, bool, int]:
    """The separator, the index of the table's first row, whether that is a header, and its number of cells."""
    hint = re.match(r'sep=([^"\n])\n', text)  # Excel's way to name the separator
    given = SEPARATORS.get(dialect.separator or "") or (hint and hint[1])
    probes = {mark: _probe(text, mark, dialect, bool(hint)) for mark in given or [*SEPARATORS.values(), _ONE_COLUMN]}
    separator = given or _separator(probes)
    if not any(map(any, rows := probes[separator])):
        raise InputError(f"{path} is empty, or its first {_PROBED_ROWS} rows are.")
    if isinstance(dialect.header, int):
        top, named = dialect.header - 1, True
        if not any(map(any, rows[top : top + 1])):
            raise InputError(f"data.header={top + 1}: that row of {path} is empty, or beyond row {_PROBED_ROWS}.")
    elif dialect.header is None and not all(re.fullmatch(r"column \d+", name) for name in names):
        wanted = {name.casefold() for name in names}
        places = [(mark, index) for mark in (separator, *probes) for index, row in enumerate(probes[mark]) if any(row)]
        separator, top = max(places, key=lambda at: len(wanted & set(map(str.casefold, probes[at[0]][at[1]]))))
        rows, named = probes[separator], True
    else:
        top, named = _top(rows, is_data, dialect.header is None)
    separator = _ONE_COLUMN if len(rows[top]) == 1 and named and not given else separator
    return separator, top, named, len(rows[top])


def csv_reader(lines: Iterable[str], separator: str, dialect: Dialect, strict: bool = False) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    trimmed = (f"{line.strip()}\n" for line in lines) if separator == " " else lines
    quoting: Any = csv.QUOTE_NONE if dialect.quotes is False else csv.QUOTE_MINIMAL
    return csv.reader(trimmed, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def _probe(text: str, separator: str, dialect: Dialect, hinted: bool) -> list[Row]:
    """The first rows, as this separator splits them. Those that are to be skipped are empty."""
    skipped, lines = [*dialect.rows("skip_rows"), int(hinted)], (line[0] for line in re.finditer(".*\n", text))
    rows = enumerate(islice(csv_reader(lines, separator, dialect), _PROBED_ROWS), 1)
    return [[] if number in skipped else [*map(str.strip, row)] for number, row in rows]


def _width(rows: list[Row]) -> int:
    """The commonest length of the rows that hold a value or, in a table of words, of all rows."""
    filled = [row for row in rows if has_value(row)] or [row for row in rows if any(row)]
    return max(Counter(map(len, filled)).items(), key=lambda pair: pair[::-1], default=(1, 0))[0]


def _separator(probes: dict[str, list[Row]]) -> str:
    """The separator that gives the most rows the same width, unless it only splits the numbers of one column."""
    widths = {mark: _width(rows) for mark, rows in probes.items()}
    even = {mark: sum(len(row) == widths[mark] for row in probes[mark]) for mark in probes if widths[mark] > 1}
    best = max(even, key=lambda mark: (mark != " ", even[mark]), default=",")
    data = [row for row in probes[best] if has_value(row)]
    lines, heads = [*map(",".join, data)], {len(row) for row in probes[best] if any(row) and not has_value(row)}
    thousands = all(map(_THOUSANDS.fullmatch, lines)) and any(len(row) > 1 and len(row[0]) < 3 for row in data)
    if best == " ":
        within = thousands or not data or not all(len(row) == widths[best] and has_value(row[-1:]) for row in data)
    else:
        numbers = all(re.fullmatch(r"[+-]?[\d. ]+(,\d+)*", line) for line in lines)
        within = best in even and best == "," and (numbers and heads == {1} if heads else thousands)
    return _ONE_COLUMN if within else best


def _top(rows: list[Row], is_data: Callable[[Row], bool], may_be_named: bool) -> tuple[int, bool]:
    """The index of the table's first row, and whether it is a header.

    The header is the fullest row of names above the data. Of several such rows, it is the first.
    """
    width, usual, heads = _width(rows), {*TIME_NAMES, *SEQUENCE_NAMES}, {}
    one_column = width == 1 or not any(any(row[1:]) for row in rows)
    for index, (row, below) in enumerate(pairwise([*rows, []])):
        filled = sum(map(bool, row))
        if is_data(row) and (is_data(row[:1]) or not any(map(str.isalpha, row[0]))):
            break
        if not is_data(row) and any(map(str.isalnum, "".join(row))) and (filled > 1 or one_column or not row[0]):
            known = not usual.isdisjoint(map(str.casefold, row))
            heads[index] = len(row) == width, known, filled, not row[0].startswith("# "), any(below)
    if heads and may_be_named:
        return max(heads, key=heads.__getitem__), True
    top = next(i for i, row in enumerate(rows) if any(row) and (len(row) >= width or is_data(row[:1])))
    row, (below, *_) = rows[top], [*filter(any, rows[top + 1 :]), [""]]
    indexed = row == ["", *map(str, range(len(row) - 1))] and (below[0] == "0" or not below[0].isdecimal())  # by pandas
    return top, may_be_named and (indexed or row[0].casefold() in usual)
