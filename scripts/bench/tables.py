"""Reading large files, against pandas."""

from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from otpdag import Categorical, Normal, Poisson
from otpdag.io.frames import label_columns, typed_frame
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.series_tables import as_series, read_steps
from otpdag.io.tables import read_table
from scripts.bench.measure import Comparison, Meter, Scores, Side

_FAMILIES = {"level": Normal(), "count": Poisson(), "town": Categorical()}


def _read_rows(path: Path) -> Sized:
    sheet = read_table(path, list(_FAMILIES))
    leave_out_odd_rows(sheet, list(_FAMILIES), label_columns(_FAMILIES))
    return typed_frame(sheet, _FAMILIES)


def _read_series(path: Path) -> Sized:
    return as_series(read_steps(path, None, None, None), binary=False).splits["train"][0]


def _side(read: Callable[[Path], Sized], content: bytes, meter: Meter, _: object) -> Scores:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "table.csv")).write_bytes(content)
        with meter:
            return {"rows": len(read(path))}


def reading(series: bool, seed: int, smoke: bool) -> Comparison:
    rng, n_rows = np.random.default_rng(seed), 1000 if smoke else 10**6
    frame = pd.DataFrame({"count": rng.poisson(9, n_rows)})
    if series:
        frame.insert(0, "step", frame.index)
    else:
        frame = frame.assign(level=rng.normal(size=n_rows).round(5), town=rng.choice(["Hue", "Nice", "Oslo"], n_rows))
    ours = _read_series if series else _read_rows
    sides: dict[str, Side] = {
        name: partial(_side, read, rows.to_csv(index=False).encode())
        for name, read, rows in [
            ("otpdag", ours, frame),
            ("otpdag, a tenth", ours, frame[: n_rows // 10]),
            ("pandas", pd.read_csv, frame),
        ]
    }
    label = f"Reading {n_rows:,} " + ("numbered steps of counts" if series else "rows of numbers and labels")
    return Comparison(label, "rows", sides, "pandas only parses the file, and checks nothing.")


COMPARISONS = {"read_table": partial(reading, False), "read_series": partial(reading, True)}
