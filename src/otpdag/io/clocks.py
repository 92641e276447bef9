"""Put the rows of a series in time order.

A clock is the column, or columns, that give each row's time. One column can often be read in several ways, such as day
first or month first. Rows are moved only if those ways agree on the order; otherwise the user is asked.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.io.tables import Sheet, number_option, quoted
from otpdag.missing import MISSING_WORDS

EPOCH = pd.Timestamp("2000-01-01")  # a date is its number of days from this one
# Names that are as often given to a measurement as to a clock.
_MEASURE_NAMES = ("time", "step", "index", "")
_MONTHS, _WEEKDAYS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", "mon|tue|wed|thu|fri|sat|sun"
# Formats of dates as `_normalised` spells them. %j also stands for weeks and quarters.
_DATES = (  # as `_normalised` gives them; %j serves for weeks and quarters too
    "%Y %m %d|%d %m %Y|%m %d %Y|%d %m %y|%m %d %y|%y %m %d|%d %b %Y|%b %d %Y|%Y %b %d|%d %b %y|%b %d %y|%Y %j|%j %Y|"
    "%b %Y|%Y %b|%b %y|%m %y|%d %b|%b %d|%d %m|%m %d|%b|%Y%m%d|%d%m%Y|%m%d%Y|%y%m%d|%d%m%y|%m%d%y|%Y%m|%m%Y|"
)
_TIMES = "|%H:%M|%H:%M:%S|%H:%M:%S %f|%I:%M %p|%I:%M:%S %p|%I %p"
_FORMATS = [" ".join(parts).strip() for parts in product(_DATES.split("|"), _TIMES.split("|")) if any(parts)]
_FORMATS += ["%b %d %H:%M:%S %Y"]
# The values after which a column of this name may start again.
_CYCLES = {"day": (7, 31, 366), "week": (53,), "month": (12,), "year": (100,), "time": (24, 60, 2400), "hour": (24,)}


class Clock(NamedTuple):
    """One way to read a column."""

    times: np.ndarray  # NaN where there is none
    cycle: float  # after which it may start again
    dated: bool  # false for bare numbers


Readings = dict[str, list[Clock]]  # of each of the clock's columns, coarse first


def clocks_of(sheet: Sheet, name: str) -> list[Clock]:
    """The ways to read a column as times that fit the most cells. There are none unless they fit over half."""
    codes, words = sheet.words(name)
    if not sheet.dialect.date_format and (clock := _iso_dates(words)):
        return [clock._replace(times=clock.times[codes])]
    ways = _ways_to_read(sheet, name, words if sheet.is_numeric(name) else _without_seasons(words))
    ways = [way._replace(times=np.where(np.isfinite(way.times), way.times, np.nan)[codes]) for way in ways]
    counts = [np.isfinite(way.times).sum() for way in ways]
    most, n_present = max(counts), (~words.str.lower().isin(MISSING_WORDS))[codes].sum()
    return [way for way, count in zip(ways, counts, strict=True) if count == most > n_present / 2]


def _ways_to_read(sheet: Sheet, name: str, words: pd.Index) -> list[Clock]:
    """The distinct words as dates of the given format, as ISO dates, or else as numbers and in every likely format."""
    if given := sheet.dialect.date_format:
        return [_dates(words, str(given))]
    numbers = sheet.parsed(words)
    present = np.isfinite(numbers)
    present[~present] = ~words[~present].str.lower().isin(MISSING_WORDS)
    if not (sheet.dialect.thousands or (numbers < 1).any()) and words[numbers < 1000].str.fullmatch(r"\d{3}").any():
        numbers[words.str.fullmatch(r"\d\.\d{3}")] = np.nan  # after 999, 1.000 may be a thousand
    ways, is_measure = [], name.casefold() in _MEASURE_NAMES
    if not (bare := 2 * np.isfinite(numbers).sum() > present.sum()):
        lengths = words.str.len()  # ISO 8601 would take 2020 for a month, so a word shorter than most is left out
        ways.append(_dates(words.where(lengths >= min(10, np.median(lengths)), ""), "ISO8601"))
        if np.isfinite(ways[0].times[present]).all():
            return ways
        words = _normalised(words)
        numbers = sheet.parsed(words)
    cycles = _CYCLES.get(name.casefold(), () if is_measure else sum(_CYCLES.values(), ()))
    ways.append(Clock(numbers, min([np.inf, *(cycle for cycle in cycles if not (numbers > cycle).any())]), False))
    if bare and is_measure and not words[words < "1"].str.match(r"0\d").any():
        return ways

    def padded(some: pd.Index) -> pd.Index:  # a spreadsheet drops a date's leading zero
        return some.str.replace(".", " ").str.replace(r"^(?=\d{5}$|\d{7}$)", "0", regex=True)

    sample = pd.Index(
        [word for word in padded(words[:: 1 + len(words) // 20]) if not re.fullmatch(r"\d{,4}", word)], object
    )
    shapes = {(word.count(" "), word.count(":")) for word in sample}
    # Where every word is a number, a format can only tie with that reading by fitting them all.
    needed = max(1, sample.str.contains(r"\d").sum() * np.isfinite(numbers[present]).all())
    formats = [spelling for spelling in _FORMATS if (spelling.count(" "), spelling.count(":")) in shapes]
    formats = [spelling for spelling in formats if np.isfinite(_dates(sample, spelling).times).sum() >= needed]
    words = padded(words) if formats else words
    return ways + [_dates(words, spelling) for spelling in formats]


def check_times(sheet: Sheet, name: str, clock: Clock) -> None:
    """Refuse a row whose time cannot be read, unless it is missing or the user has kept the row."""
    for row, cell in sheet.text(name)[np.isnan(clock.times)].items():
        if cell.lower() not in MISSING_WORDS and row not in sheet.dialect.rows("keep_rows"):
            ways = f"Set data.skip_rows=[{row}] if it is no step; or else data.keep_rows, or data.order=file."
            raise sheet.refusal(row, name, f"which is not a time like the others. {number_option(cell) or ways}")


def time_order(sheet: Sheet, readings: Readings, groups: np.ndarray, named: bool) -> np.ndarray:
    """Keys by which to sort each sequence. Raises an `InputError` if the order is in doubt.

    `named` says that the user chose the clock. A column that only has a clock's name must also look like one.
    """
    names, columns = list(readings), list(readings.values())
    as_given, wanted, first = np.arange(len(groups)), sheet.dialect.order, "".join(names[:1])
    if wanted == "sorted" and not names:
        raise InputError(f"data.order=sorted needs data.time_column, since {sheet.path} has no usual one.")
    if wanted in ("file", "reversed") or not names or len(sheet.cells[names].drop_duplicates()) == 1:
        return -as_given if wanted == "reversed" else as_given

    def question(cause: str, way: str = "data.order=sorted") -> InputError:
        return InputError(
            f"The order of {sheet.path} is in doubt: column {quoted(names)} {cause}. Set data.order=file if the oldest "
            f"row is first, data.order=reversed if the newest is, or {way}."
        )

    spelling = "the spelling, as in data.date_format=%d/%m/%Y"
    for name, ways in readings.items():
        if not ways:
            cell = sheet.text(name).iloc[0]
            raise question(
                f"holds {cell!r}, which cannot be read as a time. {number_option(cell)}".strip(". "), spelling
            )
        check_times(sheet, name, ways[0])
    ranks = [_ranks(parts) for parts in product(*columns)]
    rising = [(increments(ranking, groups) >= 0).all() for ranking in ranks]
    falling = [(increments(ranking, groups) < 0).all() for ranking in ranks]
    if all(rising) or (not wanted and any(_only_restarts(way, groups, first) for way in columns[0])):
        return as_given
    if len({np.lexsort((ranking, groups)).tobytes() for ranking in ranks}) > 1:
        if any(rising) and not any(falling):
            return as_given
        if any(rising) or not any(falling) or len(groups) < 5:  # so few rows could fall by chance
            raise question("can be read in ways that give different orders", spelling)
    rank, clock = ranks[np.argmax(falling)], columns[0][0]
    in_doubt = not named and len(names) == 1 and (not clock.dated or clock.cycle == 1)
    if not wanted and in_doubt and not _is_clock_like(clock, first, any(falling)):
        raise question("may hold measurements", f"data.time_column={first!r}. To model it, list it in data.columns")
    if not wanted and any(_may_wrap(way, groups) for way in columns[0]):
        raise question("may start again, as weeks do each year")
    if any(falling):
        return -as_given
    if np.isnan(rank).any():
        raise question(f"has no time in row {sheet.cells.index[np.isnan(rank)][0]}", "write the time in")
    if not wanted and pd.Series(rank).groupby(groups).nunique().sum() < len(rank):
        raise question("repeats a time", "data.order=sorted. For several series, name data.sequence_column")
    if not wanted and len(names) > 1 and not sheet.text(names[-1]).str.contains(":").any():
        raise question("may count a year that does not start in January")
    return rank


def increments(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The differences between successive times within each sequence. Missing times are passed over."""
    return pd.Series(times).dropna().groupby(groups[~np.isnan(times)]).diff().dropna().to_numpy()


def wraps_round(clock: Clock, groups: np.ndarray, name: str) -> bool:
    """Whether the clock goes back, and only from near its cycle's end to near the start."""
    steps = increments(clock.times, groups)
    back, usual = steps[steps < 0], steps.max(initial=0)
    wraps = back + clock.cycle <= min(max(1.2 * usual, clock.cycle / 7.5), clock.cycle / 3)
    return bool(len(back) and np.isfinite(clock.cycle) and wraps.all() and (clock.dated or name.casefold() in _CYCLES))


def _only_restarts(clock: Clock, groups: np.ndarray, name: str) -> bool:
    """Whether the clock goes back only to begin again: after its cycle's end, or at a start that it had before."""
    steps, times = increments(clock.times, groups), pd.Series(clock.times)
    if wraps_round(clock, groups, name):
        return bool(steps.max(initial=0) <= clock.cycle / 3)
    back = steps[steps < 0]
    returns = times[times.groupby(groups).diff() < 0] == times.min()
    repeats = pd.DataFrame({"time": times, "group": groups}).dropna().duplicated().any()
    return bool(len(back) and returns.all() and repeats and 3 * len(back) <= (steps > 0).sum())


def _may_wrap(clock: Clock, groups: np.ndarray) -> bool:
    """Whether the times run one way round their cycle, or lie closer together across its end."""
    steps, ticks, half = (
        increments(clock.times, groups),
        np.unique(clock.times[~np.isnan(clock.times)]),
        clock.cycle / 2,
    )
    if not (np.abs(steps) > half).any():
        return False
    short = (steps + half) % clock.cycle - half
    return bool((short >= 0).all() or (short <= 0).all() or np.diff(ticks).max() > 1.2 * (clock.cycle - np.ptp(ticks)))


def _is_clock_like(clock: Clock, name: str, falling: bool) -> bool:
    """Whether a column holds times and not measurements.

    It does if it has enough even steps, counts seconds since 1970, or is called "time" and starts at 0. Under a
    calendar's name, such as "day", it also does if it holds dates, times of day or years, starts at 0, falls for long,
    or has mostly even steps. An unnamed index never does, since it may date from before the rows were sorted.
    """
    gaps = np.diff(ticks := np.unique(clock.times[~np.isnan(clock.times)]))
    if name.casefold() not in _MEASURE_NAMES:
        dates = clock.dated or (name.casefold().startswith(("year", "date")) and ticks[0] > 1000)
        if dates or ticks[0] == 0 or (falling and len(gaps) > 6) or np.mean(gaps == gaps.min()) > 0.5:
            return True
    even = len(gaps) and np.isclose(gaps, gaps.min()).mean() >= 0.75
    even = even and (ticks[0] in (0, 1) or len(gaps) > (1 if falling else 6))
    return bool(name and (even or ticks[0] > 1e8 or (ticks[0] == 0 and name.casefold() == "time")))


def _ranks(clocks: Sequence[Clock]) -> np.ndarray:
    """The rank of each row's time, where the columns go from coarse to fine."""
    times = pd.DataFrame(np.column_stack([clock.times for clock in clocks]))
    return times.groupby([*times]).ngroup().to_numpy(float)


def _iso_dates(words: pd.Index) -> Clock | None:
    """The quick way for the commonest clock: every cell is a whole ISO date, so no other spelling need be tried."""
    if not re.match(r"\d{4}-\d\d-\d\d", words[0]) or min(map(len, words.to_numpy())) < len("2000-01-01"):
        return None
    clock = _dates(words, "ISO8601")
    return clock if np.isfinite(clock.times).all() else None


def _without_seasons(words: pd.Index) -> pd.Index:
    """Replace each season by its first year, in a column of 1998-99, 1999-00 and the like."""
    years = words.str.extract(r"^(\d{4})[-/–](?:\d\d)?(\d\d)$").astype(float)
    spans = ((years[0] + 1) % 100 == years[1]).to_numpy()
    return words.where(~spans, words.str[:4]) if 1 < spans.sum() == years[0].count() else words


def _normalised(words: pd.Index) -> pd.Index:
    """The parts of each date, separated by spaces. Words that most cells share, as in Q1 or Week 3, are dropped."""
    words = words.str.lower().str.replace(rf"({_MONTHS}|{_WEEKDAYS})[a-z]*", r"\1", regex=True).str.replace(".m", "m")
    words = words.map(lambda word: str(_WEEKDAYS.find(word) // 4 + 1) if re.fullmatch(_WEEKDAYS, word) else word)
    parts = words.str.findall(r"[\d:]+|[^\W\d_]+")
    shares = pd.Series(parts[:200]).explode().value_counts() / len(parts[:200])
    shared = {part for part in shares.index[shares > 0.5] if part.isalpha()} - {*_MONTHS.split("|"), "am", "pm"}
    idle = {*shared, *_WEEKDAYS.split("|"), "st", "nd", "rd", "th"}
    return pd.Index([" ".join(part for part in word_parts if part not in idle) for word_parts in parts], object)


def _dates(words: pd.Index, spelling: str) -> Clock:
    """Parse dates in one format, as days from `EPOCH`. Dates with no year are put in a leap year."""
    cycle = 36525 if "%y" in spelling else np.inf if "%Y" in spelling or "%" not in spelling else 366
    if cycle == 366:
        words, spelling, cycle = "2000 " + words, f"%Y {spelling}", 366 if re.search("%[dmbBj]", spelling) else 1
    try:
        dates = pd.to_datetime(words, "coerce", utc=True, format=spelling)
    except (ValueError, re.error) as error:
        raise InputError(f"Write data.date_format as in %d/%m/%Y: {error}") from error
    days = (dates.tz_localize(None).to_numpy("datetime64[us]") - EPOCH.to_numpy()) / np.timedelta64(1, "D")
    return Clock(np.where((dates.year > 999) & (dates.year < 2500), days, np.nan), cycle, True)
