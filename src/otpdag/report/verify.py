"""Compare fresh records with the reference, allowing for the spread over seeds."""

from collections.abc import Iterator
from pathlib import Path

from scipy.stats import fisher_exact

from otpdag.errors import InputError
from otpdag.records import Record, read_record, read_records
from otpdag.report.groups import Group, group_records, identity

# A score differs if it is off by more than the sum of these: a number of sds, a share of its value, and a constant. The
# last two allow for other hardware where all seeds agree. Larger values give fewer false alarms, and miss more.
_SDS, _RELATIVE, _ABSOLUTE = 3, 0.02, 1e-3
# The level of Fisher's exact test that two rates of success are equal.
_LEVEL = 0.01
_UNCOMPARED = ("seconds", "steps", "epochs", "peak_mb")


def _groups(results: Path) -> dict[str, Group]:
    places = {(record.experiment, record.budget) for record in map(read_record, results.glob("records/*/*.json"))}
    groups = group_records(record for place in sorted(places) for record in read_records(results, *place))
    return {identity(group.first): group for group in groups if group.complete}


def _succeeded(record: Record) -> bool | None:
    """Whether a run found the rates or the planted topics, which can hang on its luck; None for other tasks."""
    if "recovered" in record.metrics:
        return record.metrics["recovered"] == record.config["data"].get("n_topics")
    return bool(record.metrics["found"]) if "rate_1" in record.metrics else None


def _differences(fresh: Group, expected: Group) -> Iterator[str]:
    """Describe how two groups differ. Success rates are compared first, and then the successful runs' scores."""
    split = [
        [
            Group([record for record in group.complete if bool(_succeeded(record)) == outcome])
            for outcome in (True, False)
        ]
        for group in (fresh, expected)
    ]
    counts = [[len(part.records) for part in parts] for parts in split]
    if fisher_exact(counts).pvalue < _LEVEL:
        ours, theirs = (f"{won} of {won + lost}" for won, lost in counts)
        yield f"{ours} seeds succeed; the reference has {theirs}"
    if counts[0][0] or counts[1][0]:
        fresh, expected = (parts[0] for parts in split)
    for metric in expected.first.metrics if fresh.records and expected.records else ():
        measured, known = fresh.stat(metric), expected.stat(metric)
        if measured is None or known is None or any(word in metric for word in _UNCOMPARED):
            continue
        spread = max(measured.sd or 0, known.sd or 0)
        if abs(measured.mean - known.mean) > _SDS * spread + _RELATIVE * abs(known.mean) + _ABSOLUTE:
            yield f"{metric} is {measured.text(4)}; the reference has {known.text(4)}"


def verify(results: Path, reference: Path) -> tuple[int, int, list[str]]:
    """The number of cells compared, the number with no reference, and a line for each score that differs."""
    fresh, expected = _groups(results), _groups(reference)
    if not (shared := fresh.keys() & expected.keys()):
        raise InputError(f"No run under {results} has the config and data of one under {reference}. Try `make table1`.")
    differences = [
        f"{record.experiment}, {record.data_label}, {record.method}, {record.task}: {line}"
        for key in sorted(shared)
        for record in [fresh[key].first]
        for line in _differences(fresh[key], expected[key])
    ]
    return len(shared), len(fresh) - len(shared), differences
