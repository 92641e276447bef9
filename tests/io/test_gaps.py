"""A regular clock that skips or repeats a step stops the run, however it is spelled. `data.gaps` answers."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar

from otpdag.errors import InputError
from otpdag.io.layout import Dialect
from otpdag.io.series_tables import as_series, read_steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N_STEPS = 70
# A step's length, and the spelling of each column.
CLOCKS = [
    *(("D", {"date": spelling}) for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%Y%m%d", "%b %d, %Y", "%d %b")),
    *((step, {"date": "%Y-%m-%d"}) for step in ("W", "MS", "ME", "BME", "QE", "YS")),
    *((step, {"timestamp": "%Y-%m-%d %H:%M:%S"}) for step in ("h", "15min", "s")),
    *(("MS", {"month": spelling}) for spelling in ("%Y-%m", "%Y%m", "%b %Y")),
    *(("W-THU", {"week": spelling}) for spelling in ("%G-W%V", "%G%V")),
    ("MS", {"date": "%d/%m/%Y"}),
    ("YS", {"year": "%Y"}),
    ("D", {"day": "%j"}),
    ("h", {"time": "%H:%M"}),
    ("MS", {"year": "%Y", "month": "%m"}),
    ("MS", {"year": "%Y", "month": "%B"}),
    ("W-THU", {"year": "%G", "week": "%V"}),
    ("D", {"year": "%Y", "month": "%m", "day": "%d"}),
    ("D", {"month": "%Y-%m", "day": "%d"}),
    ("h", {"date": "%Y-%m-%d", "time": "%H:%M"}),
    ("30min", {"date": "%Y-%m-%d", "time": "%H%M"}),
    ("D", {"Datum": "%d.%m.%Y"}),
]


def table(times, spellings, **columns):
    return pd.DataFrame({name: times.strftime(spelling) for name, spelling in spellings.items()} | columns)


def read(frame, gaps=None, sequence=None, **dialect):
    frame.to_csv("input.csv", index=False)
    return read_steps(Path("input.csv"), ["n"], None, sequence, Dialect(**dialect), gaps=gaps)


def counts(*arguments, **options):
    return as_series(read(*arguments, **options), False).splits["train"][0].ravel()


@pytest.mark.parametrize("seed", range(len(CLOCKS)))
def test_any_regular_clock(seed):
    rng, (step, spellings) = np.random.default_rng(seed), CLOCKS[seed]
    start = pd.Timestamp(2 * int(rng.integers(985, 1010)) + 1, 11, int(rng.integers(1, 30)))
    values = rng.integers(1, 9, N_STEPS)
    whole = table(pd.date_range(start, periods=N_STEPS, freq=step), spellings, n=values)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(counts(whole), values)

    gone = np.isin(np.arange(N_STEPS), [*rng.choice(np.arange(2, 60, 3), 8), 5, 6])
    with pytest.raises(InputError, match=f"no row for {gone.sum()} of the {N_STEPS} steps.*data.gaps=zero"):
        counts(whole[~gone])
    np.testing.assert_array_equal(counts(whole[~gone], "zero"), values * ~gone)
    np.testing.assert_array_equal(counts(whole[~gone], "missing"), np.where(gone, np.nan, values))
    np.testing.assert_array_equal(counts(whole[~gone], "keep"), values[~gone])

    regions = pd.concat([whole.assign(region="north"), whole[~gone].assign(region="south")]).sort_index(kind="stable")
    for gaps in (None, "zero"):
        with pytest.raises(InputError, match="repeats a time.*data.sequence_column"):
            counts(regions, gaps)
    np.testing.assert_array_equal(counts(regions, "keep"), regions["n"])
    np.testing.assert_array_equal(counts(regions, "zero", "region"), [*values, *values * ~gone])


def test_two_series_one_below_the_other_or_newest_first():
    north = table(pd.date_range("2024-01-01", periods=20), {"date": "%Y-%m-%d"}, n=1)
    for frame in (
        pd.concat([north, north]),
        pd.concat([north[2:], north]),
        pd.concat([north, north]).sort_index()[::-1],
        pd.concat([north, north[-1:]]),
    ):
        with pytest.raises(InputError, match="data.sequence_column"):
            counts(frame)
    with pytest.warns(UserWarning, match="repeats a time"):
        assert len(counts(pd.concat([north, north]), order="sorted")) == 40


def test_a_filled_step_has_its_date_and_sequence_but_no_row():
    frame = pd.DataFrame({"seq": "a", "date": ["2024-03-02", "2024-03-01", "2024-02-27", "2024-02-26"], "n": 1})
    steps = read(frame, "zero")
    assert steps.labels["date"].tolist() == pd.date_range("2024-02-26", "2024-03-02").astype(str).tolist()
    assert steps.labels["row"].fillna(0).tolist() == [5, 4, 0, 0, 3, 2] and set(steps.labels["seq"]) == {"a"}
    assert "with 2 absent steps filled as zero" in steps.account[-1]


@pytest.mark.parametrize(
    "spellings",
    [{"date": "%m/%d/%Y"}, {"date": "%Y-%m-%d 16:00%z"}, {"year": "%Y", "month": "%m", "day": "%d"}],
)
def test_weekends_and_holidays_get_only_a_note(spellings):
    calendar = USFederalHolidayCalendar()
    days = pd.date_range("2022-11-01", periods=250, freq=pd.offsets.CDay(calendar=calendar), tz="America/New_York")
    frame = table(days, spellings, n=1)
    for part in (frame, frame[30:45]):
        with pytest.warns(UserWarning, match="weekends"):
            assert len(counts(part)) == len(part)
    for broken in (frame.drop(range(100, 120)), frame.drop(range(1, 250, 4))):
        with pytest.raises(InputError, match="data.gaps=missing"):
            counts(broken)


@pytest.mark.parametrize(("origin", "unit"), [("1899-12-30", "1D"), ("1970", "1s"), ("1970", "1ms")])
def test_so_do_those_of_dates_that_are_saved_as_numbers(origin, unit):
    dates = (pd.bdate_range("2024-01-01", periods=30) - pd.Timestamp(origin)) // pd.Timedelta(unit)
    with pytest.warns(UserWarning, match="weekends"):
        assert len(counts(pd.DataFrame({"date": dates, "n": 1}))) == 30


def test_a_loggers_delays_are_no_gaps():
    seconds = 60 * np.arange(200) + np.random.default_rng(0).uniform(0, 3, 200)
    with warnings.catch_warnings(action="error"):
        counts(frame := pd.DataFrame({"timestamp": 1.7e9 + seconds, "n": 1}))
    assert (counts(frame.drop([7, 8, 90]), "zero") == ~frame.index.isin([7, 8, 90])).all()


def test_an_uneven_clock_gets_a_note_and_is_filled_only_on_a_grid():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"time": rng.exponential(size=100).cumsum(), "n": 1})
    visits = pd.DataFrame({"day": rng.integers(1, 30, 100).cumsum(), "n": 1})
    for frame in (events, visits):
        with pytest.warns(UserWarning, match="uneven"):
            assert len(counts(frame)) == 100
    assert len(counts(visits, "zero")) == np.ptp(visits["day"]) + 1
    for frame, gaps in ((events, "zero"), (events[["n"]], "missing"), (visits, "fill")):
        with pytest.raises(InputError, match="data.gaps"):
            counts(frame, gaps)
