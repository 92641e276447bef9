"""Find the records that ship with otpdag, and those of them that can be compared with a user's runs."""

from collections.abc import Sequence
from pathlib import Path

from otpdag.errors import InputError
from otpdag.records import read_records
from otpdag.report.groups import Group, group_records
from otpdag.report.labels import problem

_FOLDER = Path("results", "reference")


def find_reference(given: Path | None) -> Path:
    """The given folder, or else the one under the working directory, or else that of the clone that is installed."""
    for folder in [given] if given else [_FOLDER, Path(__file__).parents[3] / _FOLDER]:
        if (folder / "records").is_dir():
            return folder
    raise InputError(
        f"There are no reference records in {given or _FOLDER}. They come with a clone of otpdag, and not with its "
        "wheel: pass --reference CLONE/results/reference."
    )


def comparable(groups: Sequence[Group], reference: Path, experiments: Sequence[str]) -> list[Group]:
    """The reference's full-length runs that have the same budget, task and data as one of these groups."""
    wanted = [(group.budget, problem(group)) for group in groups]
    budgets = {budget for budget, _ in wanted}
    shipped = group_records(
        record for name in experiments for budget in budgets for record in read_records(reference, name, budget)
    )
    return [
        Group(group.records, reference=True)
        for group in shipped
        if group.stands_for_method and (group.budget, problem(group)) in wanted
    ]
