"""Comparing fresh records with the reference, within the spread over seeds."""

from pathlib import Path

from otpdag.errors import InputError
from otpdag.records import read_record
from otpdag.report.groups import Group, group_records, identity

_SDS, _RELATIVE, _ABSOLUTE = 3, 0.02, 1e-3  # the last two allow for other hardware where seeds all agree
_UNCOMPARED = ("seconds", "steps", "epochs", "peak_mb")


def _groups(results: Path) -> dict[str, Group]:
    groups = group_records(read_record(path) for path in sorted(results.glob("records/*/*.json")))
    return {identity(group.first): group for group in groups if group.complete}


def verify(results: Path, reference: Path) -> tuple[int, int, list[str]]:
    """The number of cells compared, the number with no reference, and a line for each score that differs."""
    fresh, expected = _groups(results), _groups(reference)
    shared, differences = fresh.keys() & expected.keys(), []
    if not shared:
        raise InputError(f"No run under {results} has the config and data of one under {reference}. Try `make table1`.")
    for key in sorted(shared):
        record = fresh[key].first
        for metric in expected[key].first.metrics:
            ours, theirs = fresh[key].stat(metric), expected[key].stat(metric)
            if ours is None or theirs is None or any(word in metric for word in _UNCOMPARED):
                continue
            spread = theirs.sd if theirs.sd is not None else ours.sd or 0
            if abs(ours.mean - theirs.mean) > _SDS * spread + _RELATIVE * abs(theirs.mean) + _ABSOLUTE:
                cell = f"{record.experiment}, {record.data_label}, {record.method}, {record.task}"
                differences.append(f"{cell}: {metric} is {ours.text(4)}; the reference has {theirs.text(4)}")
    return len(shared), len(fresh) - len(shared), differences
