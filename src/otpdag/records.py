"""Run records: one JSON file per run, and the only thing that reports read."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from otpdag.errors import InputError
from otpdag.files import write_text
from otpdag.revisions import METRIC_REVISIONS, method_revision

FORMAT_VERSION = 2
_LAST_BUDGET = "last_budget"


@dataclass
class Record:
    """`config` is all that determines the result, the seed, the data's checksum and the `revisions` aside."""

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
    revisions: dict[str, int] = field(default_factory=dict)  # of the "method" and of metrics, where not 1
    format_version: int = FORMAT_VERSION

    @property
    def key(self) -> str:
        return self._hash(self.revisions)

    @property
    def fit_key(self) -> str:
        """As `key`, but for the trained model, which a revised metric leaves as it was."""
        return self._hash({name: each for name, each in self.revisions.items() if name == "method"})

    @property
    def method_revision(self) -> int:
        return self.revisions.get("method", 1)

    @property
    def outdated(self) -> bool:
        """Whether the method has changed since."""
        return self.method_revision < method_revision(self.method, self.task["name"])

    @property
    def outdated_metrics(self) -> list[str]:
        current = METRIC_REVISIONS.get(self.task["name"], {})
        return [name for name, revision in current.items() if self.revisions.get(name, 1) < revision]

    @property
    def method(self) -> str:
        return str(self.config["method"]["name"])

    @property
    def data(self) -> str:
        return str(self.config["data"]["name"])

    @property
    def task(self) -> dict[str, Any]:
        return dict(self.config["task"])

    @property
    def folder(self) -> Path:
        """Of the run's files, within the results."""
        revision = f"r{self.method_revision}-" if self.method_revision > 1 else ""
        return Path("runs", f"{self.data}-{self.method}-{revision}{self.fit_key}")

    def path(self, results: Path) -> Path:
        return results / "records" / self.experiment / f"{self.key}.json"

    def write(self, results: Path) -> None:
        write_text(self.path(results), json.dumps(asdict(self), allow_nan=False) + "\n")

    def _hash(self, revisions: dict[str, int]) -> str:
        identity = [
            self.experiment,
            self.budget,
            self.seed,
            self.config,
            self.data_checksum,
            *filter(None, [revisions]),
        ]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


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
