"""Read a user's table as one or more sequences, using its time and sequence columns if it has them."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.io.clocks import Readings, check_times, clocks_of, increments, time_order
from otpdag.io.downloads import Source
from otpdag.io.gaps import FILLS, filled_labels, steps_to_fill
from otpdag.io.layout import SEQUENCE_NAMES, TIME_NAMES, Dialect, Row, has_value
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.series import Series
from otpdag.io.spacing import spacing_of
from otpdag.io.tables import BITS, Sheet, quoted, read_table
from otpdag.missing import MISSING_WORDS

_NOT_A_COUNT = re.compile(r"(.*[ _.])?(id|hour|minute|weekday|dow|quarter)|.*_of_(week|month|year|day)", re.IGNORECASE)
_ADVICE = " Choose columns with data.columns, data.time_column and data.sequence_column."


@dataclass(frozen=True)
class Steps:
    """A table whose rows are grouped by sequence, and ordered in time."""

    sheet: Sheet
    features: list[str]
    lengths: np.ndarray
    roles: dict[str, str | None]  # the "time" and the "sequence" column, for a saved model
    labels: pd.DataFrame  # each step in the user's terms
    account: list[str]
    places: np.ndarray  # of the rows among the steps, which may include absent ones
    fill: float  # for those

    def filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Expand a frame that has a row for each row of the file, so that it has one for each step."""
        steps = frame.set_axis(self.places).reindex(range(len(self.labels)), fill_value=self.fill)
        return steps.set_axis(self.labels.index)


def read_steps(
    path: Path,
    columns: Sequence[str] | None,
    time: str | None,
    sequence: str | None,
    dialect: Dialect | None = None,
    binary: bool = False,
    remembered: dict[str, str | None] | None = None,
    labels: Mapping[str, Any] | None = None,
    gaps: str | None = None,
    fills: Sequence[str] = tuple(FILLS),
) -> Steps:
    """Columns with a usual name for time or sequence are taken as such; by default, the rest are features.

    `remembered` roles are a saved model's. A new file may lack them. `labels` are the columns that hold no numbers.
    `gaps` is the user's choice for absent steps, and `fills` are those that the model could take.
    """
    named = [*(columns or ()), *(name for name in (time, sequence) if name is not None)]
    sheet = read_table(path, named, dialect, _has_bits if binary else has_value, series=True)
    others = {name.casefold(): name for name in sheet.cells if name not in named}
    roles = {"time": time, "sequence": sequence}
    for role, before in (remembered or {}).items():
        roles[role] = others.get(before.casefold()) if before and roles[role] is None else roles[role]
        if before and roles[role] is None:
            warnings.warn(f"The model was fitted with the {role} column {before!r}, which {path} lacks.", stacklevel=1)
    sequence = roles["sequence"] or next((others[name] for name in SEQUENCE_NAMES if name in others), None)
    times = [others[name] for name in (*TIME_NAMES, "") if name in others and others[name] != sequence]
    features = list(columns or (name for name in sheet.cells if name not in (*times, *roles.values(), sequence)))
    if not features:
        raise InputError(f"{path} has no column of values; name one with data.columns=[NAME].")
    clock = times if roles["time"] is None else [roles["time"]]
    clock = [name for name in clock if (sheet.cells[name] != "").any()]
    if "" in clock and (len(clock) > 1 or not clocks_of(sheet, "")):  # the rows' names, as pandas and R save them
        clock = clock[:-1]
    leave_out_odd_rows(sheet, features, labels, clock)

    groups = np.zeros(len(sheet.cells), int) if sequence is None else sheet.words(sequence)[0]
    if sequence is not None and (blank := sheet.text(sequence) == "").any():
        raise sheet.refusal(blank.idxmax(), sequence, "so it is in no sequence. Fill it in, or see data.skip_rows.")
    while len(clock) > 1 and not sheet.cells.duplicated([*clock[:-1], *filter(None, [sequence])]).any():
        clock = clock[:-1]  # the others tell the steps apart without it
    readings = {name: clocks_of(sheet, name) for name in clock}
    keys = time_order(sheet, readings, groups, named=roles["time"] is not None)
    left_out = [name for name in sheet.cells if name not in (*features, sequence)]
    readings = readings or _other_clock(sheet, left_out, groups)
    order, ordered = np.lexsort((keys, groups)), []
    if (order != np.argsort(groups, kind="stable")).any():
        ordered.append("reversed" if sheet.dialect.order == "reversed" else f"sorted by {quoted(clock)}")
        warnings.warn(f"The rows of {path} were {ordered[0]}.", stacklevel=1)
    if sequence is not None:
        ordered.append(f"in {groups.max() + 1:,} sequences")
    sheet.cells = sheet.cells.iloc[order]
    if not columns:
        _check_features(sheet, features, clock, times, groups[order])
    roles = {"time": roles["time"] or (clock[0] if len(clock) == len(times) == 1 else None), "sequence": sequence}
    steps = pd.DataFrame(
        {name: sheet.text(name) for name in (sequence, *clock) if name}, sheet.cells.index, dtype=object
    )
    steps.insert(0, "row", steps.index, allow_duplicates=True)
    spacing = spacing_of(readings, groups, order)
    absent = steps_to_fill(sheet, list(readings), spacing, gaps, fills)
    places = np.arange(len(absent)) + absent.cumsum()
    if spacing and absent.any():
        ordered.append(f"with {absent.sum():,} absent steps filled as {gaps}")
        steps = filled_labels(steps, places, sequence, clock, spacing.dates)
    account = sheet.account(features, {"Time": clock, "Sequence": [sequence]}, ", ".join(ordered))
    lengths = np.bincount(groups[order], 1 + absent).astype(int)
    return Steps(sheet, features, lengths, roles, steps, account, places, FILLS.get(gaps or "", np.nan))


def as_series(steps: Steps, binary: bool) -> Series:
    sheet = steps.sheet
    values = np.column_stack([sheet.numbers(name, "bits" if binary else "counts", _ADVICE) for name in steps.features])
    values = steps.filled(pd.DataFrame(values)).to_numpy()
    source = Source.of_files(sheet.path.name, sheet.path)
    return Series({"train": (values, steps.lengths)}, steps.features, source, steps=steps.labels)


def _other_clock(sheet: Sheet, names: list[str], groups: np.ndarray) -> Readings:
    """Find a column of dates under an unusual name, and refuse any left-out clock that runs backwards.

    Such a column never reorders the rows, but it does reveal rows that are not steps, and steps that are absent.
    """
    dated: Readings = {}
    for name in names[:20]:
        ways = clocks_of(sheet, name)
        dated = dated or ({name: ways} if any(clock.dated for clock in ways) else {})
        if sheet.dialect.order is not None:
            continue
        if ways and ways[0].dated and name == sheet.cells.columns[0]:
            check_times(sheet, name, ways[0])
        moves = [increments(way.times, groups) for way in ways]
        falls = any(len(move) and np.mean(move > 0) < np.mean(move < 0) / 3 for move in moves)
        ticks = falls and (ways[-1].dated or (len(moves[0]) > 1 and np.ptp(moves[0]) == 0))
        if ticks:
            raise InputError(
                f"Column {name!r} of {sheet.path} runs backwards. If it is the clock, set data.time_column={name!r}; "
                "if not, data.order=file."
            )
    return dated


def _check_features(sheet: Sheet, features: list[str], clock: list[str], times: list[str], groups: np.ndarray) -> None:
    """Check the default choice of columns, for a clock among the features or measurements left out as a clock."""
    for name in features:
        values = sheet.lenient(name)
        years = len(values) > 2 and len(features) > 1 and (values > 1800).all() and (np.abs(np.diff(values)) == 1).all()
        steps = np.diff(values) if len(values) > 10 or years else np.zeros(1)
        if (steps > 0).all() or ((steps < 0).all() and not clock):
            raise InputError(
                f"Column {name!r} of {sheet.path} only ever {'rises' if steps[0] > 0 else 'falls'}, like a clock. If "
                f"it is one, set data.time_column={name}; if it holds counts, list it in data.columns."
            )
    for name in (name for name in times if name not in clock):
        if name.casefold() in ("time", "step") and (np.diff(sheet.lenient(name))[np.diff(groups) == 0] < 0).any():
            raise InputError(f"Column {name!r} of {sheet.path} is not the clock. Say what to model with data.columns.")
    if doubted := [name for name in features if _NOT_A_COUNT.fullmatch(name)]:
        warnings.warn(f"{', '.join(doubted)} will be modelled too. Choose the columns with data.columns.", stacklevel=1)


def _has_bits(row: Row) -> bool:
    """Whether a row of a binary table is data. Its header may hold numbers too, such as MIDI notes or 0, 1, 2."""
    counted = len(row) > 2 and any(row == [*map(str, range(start, start + len(row)))] for start in (0, 1))
    known = {*BITS, *MISSING_WORDS} - {""}
    return not counted and any(cell.lower() in known or re.fullmatch(r"[01]([.,]0*)?", cell) for cell in row)
