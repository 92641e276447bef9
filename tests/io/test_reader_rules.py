"""The four rules of docs/own-data.md. In these files, " / " separates lines."""

import csv
import io
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from otpdag import Categorical, Normal, Poisson
from otpdag.errors import InputError
from otpdag.io.corpora import read_corpus
from otpdag.io.frames import label_columns, typed_frame
from otpdag.io.layout import Dialect
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.series_tables import as_series, read_steps
from otpdag.io.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAN = np.nan


def saved(text):
    (path := Path("input.csv")).write_bytes((text.replace(" / ", "\n") + "\n").encode())
    return path


def series(text, columns=None, time=None, sequence=None, **dialect):
    steps = read_steps(saved(text), columns, time, sequence, Dialect(**dialect), gaps="keep")
    return as_series(steps, False).splits["train"][0].ravel()


def table(text, dialect=None, **families):
    sheet = read_table(saved(text), list(families), dialect)
    leave_out_odd_rows(sheet, list(families), label_columns(families))
    return typed_frame(sheet, families).to_numpy().tolist()


def timed(name, times):
    """The counts are the rows' places in the file."""
    return " / ".join([f"{name};n", *(f"{time};{place}" for place, time in enumerate(times.split("|")))])


@pytest.mark.parametrize(
    "text",
    [
        "loss,claims / None,None / Total,Partial / Partial,None / Total,Total",
        "male,smoker / female,no / male,smoker / female,smoker / male,no / male,no",
        "arm,outcome / drug,stable / drug,response / placebo,worse",
        "species,site / otter,river" + " / vole,pond / mink,lake" * 10,
        "stage,grade / 1,2 / 2,1 / 3,1 / total,mean",
    ],
)
def test_labels_are_data_whatever_they_say(text):
    header, *rows = (line.split(",") for line in text.split(" / "))
    assert table(text, **dict.fromkeys(header, Categorical())) == rows


def test_a_label_called_total_is_data_even_where_it_adds_up():
    for last in (9, 12):
        text = f"shop,count / A,5 / B,7 / Total,{last}"
        assert table(text, shop=Categorical(), count=Poisson()) == [["A", 5], ["B", 7], ["Total", last]]
    assert table("shop,count / A,5 / B,7 / Total,9", count=Poisson()) == [[5], [7], [9]]
    with pytest.raises(InputError, match=r"Row 4 .* 'Total' .* data.skip_rows=\[4\]"):
        table(text, count=Poisson())
    assert table(text, Dialect(keep_rows=[4]), count=Poisson()) == [[5], [7], [12]]


@pytest.mark.parametrize(
    ("text", "categories"),
    [
        ("id,a / 1,x / ID,A / 2,y", None),
        ("a,b / x,p / a,b / y,q", ["x", "y"]),
        ("a,b / x,p / y,q / Total,2", ["x", "y"]),
        ("Survey / id,a / 1,x / 2,y /  / Source: us", None),
        ('id,a / Your ID,Your answer / "{""ImportId"":""_id""}","{""ImportId"":""Q1""}" / 1,x / 2,y', None),
    ],
)
def test_rows_that_cannot_be_labels_are_skipped_with_a_note(text, categories):
    with pytest.warns(UserWarning, match="Skipped row"):
        assert table(text, a=Categorical(categories)) == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("day,n / 1,1 / 2,0 / 3,1 / 4,1 / 5,0 / 6,1 / 7,1 / 8,5", {}, [1, 0, 1, 1, 0, 1, 1, 5]),
        ("1,2,3 / 7,9,8 / 8,7,9", {}, [1, 2, 3, 7, 9, 8, 8, 7, 9]),
        ("0 / 3 / 1", {}, [0, 3, 1]),
        ("0,1 / 2,0 / 1,1", {}, [0, 1, 2, 0, 1, 1]),
        ('day,n,note / 1,3,"late / 2, or 3, left" / 2,4,', {"columns": ["n"]}, [3, 4]),
        ('day\tn\tnote / 1\t3\t"a / b\tc\td" / 2\t4\t', {"columns": ["n"]}, [3, 4]),
        ("date,n / 2024-01-01,3 / 2024-01-02,5 / Average,4", {}, [3, 5]),
        ("month,n / Jan,3 / Feb,5 / Mar,4 / Q1,12 / Apr,6", {"skip_rows": [5]}, [3, 5, 4, 6]),
        ("day,n / 1,3 / 2,5 / Subtotal,8 / DAY,N / 3,4 / Total,12", {}, [3, 5, 4]),
        ("day,n / 1,3 / 2,5 / Counted by A, B and C", {"skip_rows": 4}, [3, 5]),
        ("site,count / A, / B,3", {"columns": ["count"]}, [NAN, 3]),
        ("a,b / 4, / ,3", {}, [4, NAN, NAN, 3]),
        ("year,101,102 / 2001,3,4", {}, [3, 4]),
        ("Details,Values / year,n / 2001,3", {}, [3]),
        ("# Exported today / # By us / count / 3 / 5", {}, [3, 5]),
        ("Visits /  / count / 3 / 5", {}, [3, 5]),
        ("0,1 / 11,12 / 9,13", {"header": 1}, [11, 12, 9, 13]),
        ("1 200 / 1 350 / 2 040", {"thousands": "space"}, [1200, 1350, 2040]),
        ("1 200 / 1 350", {"separator": "space"}, [1, 200, 1, 350]),
        ("110,120 / 130,115", {}, [110, 120, 130, 115]),
        ("count / 3 /  / 5 /  / ", {}, [3, NAN, 5]),
        ("count, / 3, / , / 5,", {}, [3, NAN, 5]),
        ("count /  / 3 / 5", {}, [NAN, 3, 5]),
        ("count /  / 3 /  / 5 /  / 4", {}, [3, 5, 4]),
        ("step,falls / 5200,1 / 3100,0 / 7400,2", {"columns": ["step", "falls"]}, [5200, 1, 3100, 0, 7400, 2]),
        ("year,month,n / 2021,1,3 / 2020,12,2 / 2020,11,1", {}, [1, 2, 3]),
        ("date,time,n / 2/1/20,9:00,2 / 2/1/20,13:00,3 / 1/1/20,23:00,1", {}, [1, 2, 3]),
        (",date,n / 0,2020-01-02,2 / 1,2020-01-01,1", {}, [1, 2]),
        ("seq,day,n / a,2,2 / b,1,3 / a,1,1 / b,2,4", {}, [1, 2, 3, 4]),
        ("n / 3 / 2 / 1", {"order": "reversed"}, [1, 2, 3]),
    ],
)
def test_the_steps_read(text, options, expected):
    np.testing.assert_array_equal(series(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("month,n / Jan,3 / Feb,5 / Mar,4 / Q1,12 / Apr,6", {}, r"Row 5 .* 'Q1' .* data.skip_rows=\[5\]"),
        ("Jan,3 / Feb,5 / Mar,4 / Q1,12 / Apr,6", {"columns": ["column 2"]}, "Row 4 .* 'Q1'"),
        ("year,n / 2001,3 / 2002,5 / 2003,1 / Since 2001,9", {}, "Row 5 .* 'Since 2001'"),
        ("date,n / 2020-01-01,3 / 2020-01-02,5 / ,8", {}, "Row 4 .* sum of the others"),
        ("-,8 / 7,8 / 12,9", {}, "Row 1 .* '-'"),
        ("- / 7 / 12", {}, "Row 1 .* '-'"),
        ("closed,8 / 7,8 / 12,9", {}, "Row 1 .* 'closed' .* data.header=1"),
        ("count / closed / 3 / 5", {}, "Row 2 .* 'closed' in column 'count'"),
        ("count / 3 / 5 / Total / 8", {}, "Row 4 .* 'Total'"),
        ("site,count / A, / B,3", {}, "Row 2 .* 'A' in column 'site'"),
        ("0,1 / 11,12 / 9,13 / 10,8", {}, "data.header=1"),
        ("0 / 11 / 9 / 13", {}, "data.header=1"),
        ("1 200 / 1 350 / 2 040", {}, "'1 200' .* thousands separator"),
        ("daily count / 1 200 / 950", {}, "'1 200' .* thousands separator"),
        ("1,200 / 1,350 / 2,040", {}, "'1,200' .* thousands separator"),
        ("step,falls / 5200,1 / 3100,0 / 7400,2", {}, "'step' may hold measurements"),
        ("step,falls / 7400,1 / 5200,0 / 3100,2", {}, "'step' may hold measurements"),
        ("time,errors / 0:45,1 / 1:10,0 / 0:32,2", {}, "'time' may hold measurements"),
        ("time,errors / 30,1 / 45,0 / 15,2", {}, "'time' may hold measurements"),
        ("month,n / 2020-02,1 / 2020-03,2 / 2020,3", {}, "Row 4 .* '2020'"),
        ("closed / closed / 3 / 4", {}, "Row 2 .* 'closed'"),
        ("time,errors / 12.5,1 / 9.1,0 / 14.2,2", {}, "'time' may hold measurements"),
        ("date,step,falls / 2020-01-01,5200,1 / 2020-01-02,3100,0", {}, "'step' .* not the clock"),
        ("Datum;n / 24.03.2020;1 / 23.03.2020;2", {"columns": ["n"]}, "'Datum' .* runs backwards"),
        ("Jahr;n / 2022;1 / 2021;2 / 2020;2", {"columns": ["n"]}, "'Jahr' .* runs backwards"),
        ("year,month,n / 2020,11,1 / 2020,12,2 / 2020,1,3", {}, "data.order=file"),
    ],
)
def test_a_doubt_names_its_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        series(text, **options)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("name", "times", "expected"),
    [
        ("time", "0.10|1.05|0.00|1.00", [2, 0, 3, 1]),
        ("day", "103|104|105|100|101", [3, 4, 0, 1, 2]),
        ("year", "97|98|99|00|01", [0, 1, 2, 3, 4]),
        ("time", "2200|2300|0000", [0, 1, 2]),
        ("time", "22:00|23:00|0:00|1:00", [0, 1, 2, 3]),
        ("time", "1:00 PM|12:00 PM|11:00 AM", [2, 1, 0]),
        ("date", "12302019|12312019|01012020", [0, 1, 2]),
        ("date", "20200101|20191231", [1, 0]),
        ("date", "03/24/2020|03/23/2020|02/29/2020", [2, 1, 0]),
        ("date", "2020-03-03||2020-03-01", [2, 1, 0]),
        ("date", "2020-03-01||2020-03-03|2020-03-03", [0, 1, 2, 3]),
        ("date", "Monday, March 2nd, 2020|Sunday, March 1st, 2020", [1, 0]),
        ("date", "31/12/68|01/01/69|02/01/69", [0, 1, 2]),
        ("date", "2020-03-29T03:00+02:00|2020-03-29T01:30Z", [0, 1]),
        ("date", "2021 Q1|2020 Q4|2020 Q3", [2, 1, 0]),
        ("week", "2021-W01|2020-W53|2020-W52", [2, 1, 0]),
        ("week", "Week 10|Week 9|Week 8", [2, 1, 0]),
        ("month", "Nov|Dec|Jan|Feb", [0, 1, 2, 3]),
        ("month", "March|February|January", [2, 1, 0]),
        ("day", "Thu|Fri|Mon|Tue|Wed|Thu", [0, 1, 2, 3, 4, 5]),
        ("step", "1|2|3|4|1|2|3", [0, 1, 2, 3, 4, 5, 6]),
        ("date", "2020-03-03|2020-03-02|2020-03-02|2020-03-01", "repeats a time"),
        ("date", "2020-03-02||2020-03-01|2020-03-03", "no time in row 3"),
        ("date", "01/02/2020|02/01/2020", "data.date_format"),
        ("date", "12312019|01012020", "data.date_format"),
        ("year", "99|01|97|00|98", "may start again"),
        ("time", "0,5|1|1,5", "data.decimal=comma"),
        ("day", "997|998|999|1.000|1.001", "data.thousands=point"),
        ("week", "2|1|52|51", "may start again"),
        ("month", "Mai|Okt|Dez", "cannot be read as a time"),
    ],
)
def test_clocks(name, times, expected, named):
    if isinstance(expected, list):
        assert series(timed(name, times), time=name if named else None).tolist() == expected
        return
    with pytest.raises(InputError, match=expected):
        series(timed(name, times), time=name if named else None)
    places = list(range(times.count("|") + 1))
    assert series(timed(name, times), order="file").tolist() == places
    assert series(timed(name, times), order="reversed").tolist() == places[::-1]


def test_options_that_settle_a_clock():
    text = timed("date", "01/02/2020|02/01/2020")
    assert series(text, date_format="%d/%m/%Y").tolist() == [1, 0]
    assert series(text, date_format="%m/%d/%Y").tolist() == [0, 1]
    assert series(timed("day", "3|1|2|1"), order="sorted").tolist() == [1, 3, 2, 0]
    assert series(timed("time", "12.5|9.1|14.2"), time="time").tolist() == [1, 0, 2]


def test_a_text_column_keeps_every_document():
    documents = ["Total", "text", "Response", "one, two\n2,three", "NA"]
    csv.writer(text := io.StringIO()).writerows([["id", "text"], *enumerate(documents), ["id", "text"]])
    assert read_corpus(saved(text.getvalue()), "Text").raw == documents


SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%d.%m.%y", "%Y%m%d"),
    *("%m%d%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a %d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
]
LABELS = ["Total", "None", "Response", "Sum", "Average", "a", "b", "id", "two words", "x, y", 'a "b"', "1", "2.5"]


def written(rng, header, rows):
    """With any separator, letter case, quoting and title."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice([*",;\t|"]), quoting=int(rng.integers(2)))
    writer.writerows([[], [["Report 2024"], []], [["Visits, by day", *[""] * (len(header) - 1)]]][rng.integers(3)])
    writer.writerows([[*map(rng.choice([str.upper, str.title, str.lower]), header)], *rows])
    return text.getvalue()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_series_is_read_as_written_or_the_run_stops(spelling):
    rng, n_read = np.random.default_rng(SPELLINGS.index(spelling)), 0
    for trial in range(12):
        n_rows, start = rng.integers(4, 40), datetime(1995, 1, 1) + timedelta(int(rng.integers(11_000)))
        days, counts = np.cumsum(rng.choice([[1], [7], [1, 2, 30]][rng.integers(3)], n_rows)), rng.poisson(1, n_rows)
        counts[-1] = rng.choice([counts[-1], counts[:-1].sum()])
        dates = [(start + timedelta(int(day))).strftime(spelling) for day in days]
        dates = [re.sub(r"\b0(?=\d/)", "", each) for each in dates] if rng.integers(2) else dates
        order = [np.arange(n_rows), np.arange(n_rows)[::-1], rng.permutation(n_rows)][trial % 3]
        text = written(rng, ["date", "n"], [[dates[row], counts[row]] for row in order])
        try:
            assert series(text).tolist() == counts.tolist(), text
            n_read += 1
        except InputError as error:
            assert "data.date_format" in str(error), text
            assert series(text, date_format=spelling).tolist() == counts.tolist(), text
    assert n_read >= 8


def test_any_table_of_labels_is_read_as_written():
    rng = np.random.default_rng(0)
    for _ in range(100):
        n_rows = rng.integers(1, 25)
        counts = rng.poisson(2, n_rows)
        counts[-1] = rng.choice([counts[-1], counts[:-1].sum()])
        rows = [[*rng.choice(LABELS, 2).tolist(), int(count)] for count in counts]
        text = written(rng, ["a", "b", "n"], rows)
        assert table(text, a=Categorical(), b=Categorical(), n=Normal()) == rows, text


@pytest.mark.parametrize("name", ["day", "week", "month", "year", "Date"])
def test_measurements_under_a_calendars_name_move_no_row(name):
    text = timed(name, "12|7|15|9|20")
    with pytest.raises(InputError, match=f"'{name}' may hold measurements"):
        series(text)
    assert series(text, time=name).tolist() == [1, 3, 0, 2, 4]


def test_seasons_are_a_clock():
    assert series(timed("year", "2000-01|1998-99|2001-02|1999-00")).tolist() == [1, 3, 0, 2]


def test_a_few_years_under_another_name_are_not_modelled():
    with pytest.raises(InputError, match="'Jahr' .* only ever falls"):
        series(timed("Jahr", "2023|2022|2021"))
