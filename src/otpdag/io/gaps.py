"""Apply `data.gaps` to a series whose clock skips or repeats a step. Models take each row for one step."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from otpdag.errors import InputError, unknown
from otpdag.io.clocks import EPOCH
from otpdag.io.spacing import Spacing
from otpdag.io.tables import Sheet, quoted
from otpdag.memory import check_memory

FILLS = {"missing": np.nan, "zero": 0.0}
_MEANINGS = {
    "missing": "if nothing is known of those steps",
    "zero": "if they were left out for being 0",
    "keep": "to take each row for the next step",
}
# A rough cost of one filled cell, for the memory check.
_BYTES_PER_CELL = 100


def steps_to_fill(
    sheet: Sheet, clock: Sequence[str], spacing: Spacing | None, gaps: str | None, fills: Sequence[str]
) -> np.ndarray:
    """The number of steps to insert before each row.

    If a regular clock skips or repeats a step, and `gaps` does not say what to do, this raises an `InputError`.
    """
    rows, none = sheet.cells.index, np.zeros(len(sheet.cells), int)

    def row_at(place: int) -> str:
        return f"row {rows[place]} ({' '.join(sheet.text(name).iloc[place] for name in clock)})"

    if gaps not in (None, *_MEANINGS):
        raise unknown("data.gaps", gaps, _MEANINGS)
    if gaps in FILLS and not (spacing and spacing.on_grid):
        cause = f"the times in column {quoted(clock)} are not" if clock else "it has no data.time_column, with times"
        raise InputError(f"data.gaps={gaps} cannot fill {sheet.path}: {cause} whole steps apart. Set data.gaps=keep.")
    if gaps == "keep" or spacing is None:
        return none
    if spacing.repeated.any():
        repeat = f"In {sheet.path}, {row_at(int(spacing.repeated.argmax()))} repeats a time."
        several = "If the file holds several series, name the column that tells them apart with data.sequence_column."
        # The question about the order, which data.order answers, has offered that option already.
        if (spacing.regular or gaps) and sheet.dialect.order is None:
            raise InputError(f"{repeat} {several} If each row is a step of its own, set data.gaps=keep.")
        warnings.warn(f"{repeat} Each row is taken for a step of its own. {several}", stacklevel=1)
    if gaps:
        n_steps = float(spacing.absent.sum(dtype=float))
        check_memory(f"Filling {n_steps:,.0f} steps of {sheet.path}", n_steps * _BYTES_PER_CELL * sheet.cells.shape[1])
        return spacing.absent
    if spacing.trading_days:
        warnings.warn(f"{sheet.path} skips weekends and any holidays. Each row is taken for one step.", stacklevel=1)
    elif not spacing.regular:
        fill = "; data.gaps can fill those between" * (spacing.on_grid and bool(fills))
        warnings.warn(f"The times of {sheet.path} are uneven. Each row is taken for one step{fill}.", stacklevel=1)
    elif n_absent := spacing.absent.sum():
        after = int(np.flatnonzero(spacing.absent)[0])
        ways = [f"data.gaps={choice} {_MEANINGS[choice]}" for choice in (*fills, "keep")]
        raise InputError(
            f"{sheet.path} has no row for {n_absent:,} of the {n_absent + len(rows):,} steps of {quoted(clock)}. "
            f"The first gap is between {row_at(after - 1)} and {row_at(after)}. Set {'; or '.join(ways)}."
        )
    return none


def filled_labels(
    labels: pd.DataFrame, places: np.ndarray, sequence: str | None, clock: Sequence[str], dates: np.ndarray | None
) -> pd.DataFrame:
    """Spread the rows' labels to their `places` among the steps.

    An inserted step gets its sequence, and its date where that can be interpolated. It has no row number.
    """
    labels = labels.astype(object).set_axis(places).reindex(range(places[-1] + 1))
    if sequence:
        labels[sequence] = labels[sequence].ffill()
    if dates is not None and len(clock) == 1 and clock[0] in labels:
        days = pd.Series(dates, places).reindex(labels.index).interpolate()
        labels[clock[0]] = labels[clock[0]].fillna((EPOCH + pd.to_timedelta(days, "D")).dt.round("ms").astype(str))
    return labels
