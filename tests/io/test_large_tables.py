"""Faults that lie far down a file, beyond the first block of lines and the rows that choose each column's type."""

import csv
from pathlib import Path

import numpy as np
import pytest

from otpdag import Categorical, Normal, Poisson
from otpdag.errors import InputError
from otpdag.io.frames import label_columns, typed_frame
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.tables import read_table

FAMILIES = {"id": Categorical(), "x": Normal(), "n": Poisson(), "town": Categorical()}
N_ROWS, FAULTY_ROW = 20_000, 15_000


def read(faulty_line):
    rng = np.random.default_rng(0)
    lines = ["id,x,n,town"] + [f"{i:05},{rng.normal():.5f},{rng.integers(10**6)},t{i % 3}" for i in range(N_ROWS)]
    lines.insert(FAULTY_ROW - 1, faulty_line)
    (path := Path("a.csv")).write_text("\n".join(lines))
    sheet = read_table(path, list(FAMILIES))
    leave_out_odd_rows(sheet, list(FAMILIES), label_columns(FAMILIES))
    return typed_frame(sheet, FAMILIES), list(csv.reader(lines, skipinitialspace=True))


@pytest.mark.parametrize("line", ['007, 1.5 ,"3","Nice, Alpes"', "7,1e3,3.0,t1,,", '7,2,3,"a ""b"""'])
def test_every_cell_is_as_the_csv_module_reads_it(line):
    frame, rows = read(line)
    assert frame.to_numpy().tolist() == [[row[0], float(row[1]), float(row[2]), row[3]] for row in rows[1:]]
    assert frame.index.tolist() == list(range(2, N_ROWS + 3))


@pytest.mark.parametrize("line", ["7", "7,NA,n/A,", "7, #N/A ,?, "])
def test_short_rows_and_marks_are_missing_values(line):
    frame, _ = read(line)
    assert frame.index[frame.isna().sum(axis=1) == 3].tolist() == [FAULTY_ROW] and frame.isna().sum().sum() == 3


@pytest.mark.parametrize("line", ["", ", ,,", '"","","",""', "ID,X,N,Town"])
def test_rows_that_are_no_data_are_skipped_by_number(line):
    with pytest.warns(UserWarning, match=f"Skipped row {FAULTY_ROW} "):
        frame, _ = read(line)
    assert len(frame) == N_ROWS and FAULTY_ROW not in frame.index


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7,1,2,t1,extra", "Row 15000 .* more cells .* 'extra'"),
        ("7,1,2,t1,extra\n7,1,2", "Row 15000 .* more cells"),
        ('7,1,2,"t1', "A quote on line 15000"),
        ("7,<5,2,t1", "Row 15000 .* '<5' in column 'x'"),
        ("7,1e999,2,t1", "Row 15000 .* '1e999' in column 'x'"),
        ("7,1,-2,t1", "Row 15000 .* '-2' in column 'n'"),
        ("7,1,2.000,t1", "Row 15000 .* '2.000' .* data.thousands=point"),
    ],
)
def test_a_fault_is_named_as_it_was_spelled(line, message):
    with pytest.raises(InputError, match=message):
        read(line)
