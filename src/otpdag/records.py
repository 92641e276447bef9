"""Run records: one JSON file per run, and the only thing that reports read."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from otpdag.errors import InputError
from otpdag.files import write_text

FORMAT_VERSION = 1
_LAST_BUDGET = "last_budget"


@dataclass
class Record:
    """`config` is all that determines the result, the seed and the data's checksum aside."""

    experiment: str
    budget: str
    seed: int
    config: dict[str, Any]
    data_label: str
    data_checksum: str
    status: str = "failed"  # or "complete", or "not_applicable"
    error: str | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)  # None: not measured
    details: dict[str, Any] = field(default_factory=dict)  # what figures need
    environment: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @property
    def key(self) -> str:
        identity = [self.experiment, self.budget, self.seed, self.config, self.data_checksum]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def method(self) -> str:
        return str(self.config["method"]["name"])

    @property
    def data(self) -> str:
        return str(self.config["data"]["name"])

    @property
    def task(self) -> dict[str, Any]:
        return dict(self.config["task"])

    def path(self, results: Path) -> Path:
        return results / "records" / self.experiment / f"{self.key}.json"

    def write(self, results: Path) -> None:
        write_text(self.path(results), json.dumps(asdict(self), allow_nan=False) + "\n")


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return Record(**content)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"The record {path} is damaged ({error}). Delete it, and run again.") from error
    raise InputError(f"The record {path} comes from a newer otpdag; upgrade to read it.")


def read_records(results: Path, experiment: str, budget: str | None = None) -> list[Record]:
    """The experiment's records at one budget: by default, the one last run."""
    folder = results / "records" / experiment
    if budget is None and (folder / _LAST_BUDGET).exists():
        budget = (folder / _LAST_BUDGET).read_text()
    records = [read_record(path) for path in sorted(folder.glob("*.json"))]
    if budget is None and records:
        budget = max(records, key=lambda record: record.environment.get("finished", "")).budget
    return [record for record in records if record.budget == budget]


def mark_last_run(results: Path, record: Record) -> None:
    write_text(record.path(results).with_name(_LAST_BUDGET), record.budget)
