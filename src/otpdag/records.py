"""Read and write run records. Each run has one JSON file, and reports read nothing else."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from otpdag.errors import InputError
from otpdag.files import write_text
from otpdag.revisions import METRIC_REVISIONS, method_revision

# Raise this when a record's layout changes, and teach `read_record` to read the earlier one.
FORMAT_VERSION = 3
_LAST_BUDGET = "last_budget"
# Formats 1 and 2 hashed these keys even where they were not set, and all keys of a user's own task or data.
_FORMAT_2_TASKS = {
    **dict.fromkeys(("bars", "network"), ()),
    **dict.fromkeys(("topics", "chorales"), ("n_components",)),
    "poisson": ("n_components", "stay_probability"),
    "hmm": ("n_components", "emissions"),
    "images": ("n_codes", "width", "test_images", "weights"),
    "simulator": ("bounds", "n_jobs"),
}
_FORMAT_2_FILE = dict.fromkeys(
    ("column", "stop_words", "min_documents", "columns", "time_column", "sequence_column", "size", "graph")
) | {"decimal": "point"}


class _Options(dict[str, Any]):
    def __missing__(self, key: str) -> None:
        return None


@dataclass
class Record:
    """The configuration, scores and environment of one run.

    The result is determined by `config`, the seed, the data's checksum and `revisions`. Keys of the task or the data
    whose value is null are dropped from `config`, so that adding an option leaves the keys of old records unchanged.
    """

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
    hashed_config: dict[str, Any] | None = None  # what names the files of a run begun under format 1 or 2

    def __post_init__(self) -> None:
        self.config = self.config | {part: without_nulls(self.config[part]) for part in ("task", "data")}

    @property
    def key(self) -> str:
        """A hash of everything that determines the scores. It names the record's file."""
        return self._hash(self.revisions)

    @property
    def fit_key(self) -> str:
        """A hash of everything that determines the trained model. Unlike `key`, it ignores revisions of metrics."""
        return self._hash({name: number for name, number in self.revisions.items() if name == "method"})

    @property
    def method_revision(self) -> int:
        return self.revisions.get("method", 1)

    @property
    def outdated(self) -> bool:
        """Whether the method has been revised since this run."""
        return self.method_revision < method_revision(self.method, self.task["name"], self.data)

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
        """The task's options. A key that is not set reads as None."""
        return _Options(self.config["task"])

    @property
    def folder(self) -> Path:
        """The folder of the run's files, relative to the results."""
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
            self.hashed_config or self.config,
            self.data_checksum,
            *filter(None, [revisions]),
        ]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def without_nulls(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if value is not None}


def as_stored(record: Record, given: dict[str, Any], results: Path) -> Record:
    """The record under the key that formats 1 and 2 gave it, if the run was begun under that key.

    `given` is the record's config with its null values.
    """
    task, data = record.config["task"], record.config["data"]
    nulls = {
        "task": dict.fromkeys(_FORMAT_2_TASKS.get(task["name"], given["task"])) | task,
        "data": (_FORMAT_2_FILE if data["name"] == "file" else given["data"] if "_target_" in data else {}) | data,
    }
    for candidate in (record, replace(record, hashed_config=record.config | nulls)):
        if candidate.path(results).exists() or (results / candidate.folder).exists():
            return candidate
    return record


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate a record of format 1 or 2. Both wrote a null `data.decimal` as "point"."""
    config, overrides = content["config"], content["environment"].get("overrides", ())
    unset = config["data"].get("decimal") == "point" and "data.decimal=point" not in overrides
    migrated = config | {"data": config["data"] | {"decimal": None}} if unset else config
    return content | {"config": migrated, "hashed_config": config, "format_version": FORMAT_VERSION}


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return Record(**(_from_format_2(content) if content["format_version"] <= 2 else content))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"The record {path} is damaged ({error}). Delete it, and run again.") from error
    raise InputError(f"The record {path} comes from a newer otpdag; upgrade to read it.")


def read_records(results: Path, experiment: str, budget: str | None = None) -> list[Record]:
    """The experiment's records at one budget: by default, the one last run."""
    folder = results / "records" / experiment
    if budget is None and (folder / _LAST_BUDGET).exists():
        budget = (folder / _LAST_BUDGET).read_text(encoding="utf-8")
    records = [read_record(path) for path in sorted(folder.glob("*.json"))]
    if budget is None and records:
        budget = max(records, key=lambda record: record.environment.get("finished", "")).budget
    # Where folders were merged, one run may be there under its present name and under an earlier format's.
    records.sort(key=lambda record: (record.status != "failed", record.environment.get("finished", "")))
    runs = {replace(record, hashed_config=None).key: record for record in records if record.budget == budget}
    return sorted(runs.values(), key=lambda record: record.key)


def under_other_code(record: Record, results: Path) -> list[Record]:
    """The records of the same run under other versions of the user's code, the latest first."""

    def apart_from_code(run: Record) -> str:
        return replace(run, config=run.config | {"code": None}, hashed_config=None).key

    runs = read_records(results, record.experiment, record.budget) if "code" in record.config else []
    others = [run for run in runs if run.key != record.key and apart_from_code(run) == apart_from_code(record)]
    return sorted(others, key=lambda run: run.environment.get("finished", ""), reverse=True)


def mark_last_run(results: Path, record: Record) -> None:
    """Note the record's budget, which reports on its experiment will then show by default."""
    write_text(record.path(results).with_name(_LAST_BUDGET), record.budget)
