"""Read a series from a user's table, in the same way for every task."""

from collections.abc import Mapping
from typing import Any

from otpdag.app.tasks.base import Task
from otpdag.errors import InputError
from otpdag.io.gaps import FILLS
from otpdag.io.series_tables import Steps, read_steps


def steps_of_file(
    task: Task,
    columns: list[str] | None,
    binary: bool = False,
    labels: Mapping[str, Any] | None = None,
    unfit: Mapping[str, str] | None = None,
) -> Steps:
    """Read the task's file. `unfit` maps each value of `data.gaps` that the model cannot take to the reason."""
    gaps, unfit = task.setting("gaps"), unfit or {}
    if isinstance(gaps, str) and gaps in unfit:
        raise InputError(
            f"data.gaps={gaps} cannot be used here: {unfit[gaps]}. Write the absent rows into the file, or set "
            "data.gaps=keep."
        )
    time, sequence, roles = task.column("time_column"), task.column("sequence_column"), task.inputs.get("roles")
    fills = [fill for fill in FILLS if fill not in unfit]
    steps = read_steps(task.path(), columns, time, sequence, task.dialect(), binary, roles, labels, gaps, fills)
    task.account, task.inputs["roles"] = steps.account, steps.roles
    return steps
