"""Measure the spacing of a series' rows in time, to find the steps that a regular clock skips or repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from otpdag.io.clocks import EPOCH, Clock, Readings, wraps_round

# How far from a whole number of steps a span may be. It must cover the lengths of months and a logger's delays; a
# larger value would take uneven times for regular ones.
_JITTER = 0.15
# On a regular clock, at least these shares of the spans between rows are whole numbers of steps, and single steps.
# Lower values would stop more runs to ask about gaps.
_ON_GRID, _SINGLE_STEPS = 0.9, 0.2
# In a series of trading days: the largest share of working days that are holidays, and the most days from one row to
# the next. Larger values would excuse real gaps as holidays.
_HOLIDAYS, _LONGEST_HOLIDAY = 0.1, 11
_WEEKENDS = ((0, 1), (6, 0))  # Saturday and Sunday, or Friday and Saturday. The epoch was a Saturday.
# The epoch, and the length of a day, in a spreadsheet's dates and in Unix seconds and milliseconds.
_SERIAL_DATES = ((36_526, 1), (946_684_800, 86_400), (946_684_800_000, 86_400_000))
# For cycles whose length varies (months, and years in weeks or days), the shortest length by the longest.
_SHORTEST = {31: 28, 53: 52, 366: 365}


@dataclass(frozen=True)
class Spacing:
    """How the rows of a series, once in order, are spaced in time."""

    absent: np.ndarray  # the number of steps that lack a row, just before each row
    repeated: np.ndarray  # whether an earlier row of its sequence has this row's time
    on_grid: bool  # whether the spans between rows are whole numbers of steps
    regular: bool  # whether they are, and a fair share of them are single steps
    trading_days: bool  # whether the absent steps are only weekends, and a few holidays
    dates: np.ndarray | None  # of the rows, in days from the epoch, if every step is equally long


def spacing_of(readings: Readings, groups: np.ndarray, order: np.ndarray) -> Spacing | None:
    """The spacing of the rows in this `order`, under the most regular way to read the clock.

    It is None if the clock cannot be read, never moves, or is out of order.
    """
    readings = {name: [way._replace(times=way.times[order]) for way in ways] for name, ways in readings.items()}
    spacings = filter(None, (_measured(clock, groups[order]) for clock in _timelines(readings, groups[order])))
    return min(spacings, key=lambda way: (not way.regular, 0 if way.trading_days else way.absent.sum()), default=None)


def _measured(clock: Clock, groups: np.ndarray) -> Spacing | None:
    times = pd.Series(clock.times)  # a row without a time is taken to lie between its neighbours
    times = times.interpolate().where(times.groupby(groups).ffill().notna() & times.groupby(groups).bfill().notna())
    spans = times.groupby(groups).diff().to_numpy()
    repeated = (pd.DataFrame({"time": times, "group": groups}).duplicated() & times.notna()).to_numpy()
    forward = spans > 0
    back = np.sum(spans < 0)  # time may go back only where a second series follows the first
    if not forward.any() or (back and not (repeated.any() and 3 * back <= forward.sum())):
        return None
    for short in np.quantile(spans[forward], [_SINGLE_STEPS / 2, 0], method="lower"):  # the least may be an outlier
        unit = spans[np.abs(spans / short - 1) < 2 * _JITTER].mean()
        steps = np.round(lengths := np.where(forward, spans / unit, 1))
        if on_grid := np.mean(((np.abs(lengths - steps) < _JITTER) & (steps > 0))[forward]) >= _ON_GRID:
            break
    absent = (steps - 1).clip(0, 2**40).astype(np.int64)
    regular = on_grid and np.mean(steps[forward] == 1) >= _SINGLE_STEPS
    daily = regular and clock.dated and abs(unit - 1) < _JITTER
    trading_days = daily and _lacks_only_days_off(times.to_numpy(), absent)
    dates = times.to_numpy() if clock.dated and clock.cycle > 366 and np.allclose(lengths, steps) else None
    return Spacing(absent, repeated, bool(on_grid), bool(regular), bool(trading_days), dates)


def _lacks_only_days_off(days: np.ndarray, absent: np.ndarray) -> bool:
    if not 0 < absent.max() < _LONGEST_HOLIDAY:
        return False
    days = np.round(days - np.nanmedian(days % 1))  # a time of day, or its zone, must not change the weekday
    skipped = np.concatenate([days[absent >= back] - back for back in range(1, absent.max() + 1)])
    for weekend in _WEEKENDS:
        off = np.isin(skipped % 7, weekend)
        if off.any() and not np.isin(days % 7, weekend).any() and (~off).sum() <= 2 + _HOLIDAYS * len(days):
            return True
    return False


def _timelines(readings: Readings, groups: np.ndarray) -> Iterator[Clock]:
    """Each way to read the clock's columns as one count, which never starts again."""
    forms = [[form for clock in ways for form in _forms(clock, name)] for name, ways in readings.items()]
    for outer, *inner in product(*forms) if forms else ():
        if outer.dated:  # its year or its weekday adds nothing to a date
            inner = [clock for clock in inner if pd.Series(clock.times).groupby(outer.times).nunique().max() > 1]
        if wraps_round(outer, groups, next(iter(readings))):
            restarts = pd.Series(outer.times).groupby(groups).ffill().groupby(groups).diff() < 0
            turns = Clock(restarts.groupby(groups).cumsum().to_numpy(float), np.inf, False)
            outer = _nested(turns, outer)
        yield reduce(_nested, inner, outer)


def _forms(clock: Clock, name: str) -> Iterator[Clock]:
    """A column as it was read, and then as whatever else its digits may stand for, such as Unix seconds."""
    times, known = clock.times, clock.times[~np.isnan(clock.times)]
    if clock.dated and clock.cycle == 366:  # with no year, it was put in a leap year
        days = clock._replace(times=times - (times > 59) * (59 not in known))
        yield Clock(np.round(times / 30.5) + 1, 12, False) if name.casefold() == "month" else days
        return
    yield clock
    if clock.dated and clock.cycle > 366:  # 2024 Q1 and 2024-W07 were read as days of January and February
        dates = EPOCH + pd.to_timedelta(times, "D")
        years, parts = dates.year.to_numpy(float), dates.day_of_year.to_numpy(float)
        if (most := np.nanmax(parts)) <= 53 and not (known % 1).any() and len(set(years[~np.isnan(years)])) > 1:
            cycle = min(length for length in (4, 12, 53) if length >= most)
            yield _nested(Clock(years, np.inf, False), Clock(parts, cycle, False))
    for first, per_day in _SERIAL_DATES if not clock.dated else ():
        if ((known > first / 2) & (known < 3 * first)).all():
            yield Clock((times - first) / per_day, np.inf, True)
    if not clock.dated and (known % 100 < 60).all():
        if clock.cycle == 2400:  # 0930
            yield Clock(times // 100 + times % 100 / 60, 24, False)
        elif ((known > 190_000) & (known < 210_000)).all():  # 202407
            yield _nested(Clock(times // 100, np.inf, False), Clock(times % 100, 53, False))


def _nested(outer: Clock, inner: Clock) -> Clock:
    """Combine two columns into one count, such as years and their months, or dates and times of day."""
    if inner.cycle == 12 and not outer.dated and np.nanmin(outer.times) > 1000:
        months = pd.DataFrame({"year": outer.times, "month": inner.times, "day": 1})
        return Clock(((pd.to_datetime(months, errors="coerce") - EPOCH).dt.days).to_numpy(float), np.inf, True)
    if outer.dated and inner.cycle in (7, 31):  # a month, and its day
        return outer._replace(times=outer.times + inner.times - 1)
    ticks, within, cycle = np.unique(inner.times[~np.isnan(inner.times)]), inner.times, inner.cycle
    if cycle in _SHORTEST:  # a cycle is taken to be as short as it can be
        within, cycle = within + (inner.dated or ticks[0] == 0), _SHORTEST[int(cycle)]
        longer = (pd.Series(within).groupby(outer.times).max() - cycle).clip(lower=0).fillna(0)
        within = within + (longer.cumsum() - longer).reindex(outer.times).to_numpy()
    elif np.isinf(cycle):
        cycle = np.ptp(ticks) + np.diff(ticks).min(initial=np.ptp(ticks) or 1)
    return Clock(outer.times * cycle + within, np.inf, False)
