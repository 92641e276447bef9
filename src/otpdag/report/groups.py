"""Records that differ only in their seed. Nothing else is ever averaged."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from otpdag.records import Record

_PARTS = ("backward", "cost", "divergence", "update", "schedule", "reading")
_METHOD_ORDER = (
    "otp",
    "otp_amortised",
    "otp_paper",
    "batch_em",
    "svi",
    "batch_em_kmeans",
    "svi_kmeans",
    "map",
    "vqvae",
    "vqvae_ema",
)


@dataclass(frozen=True)
class Stat:
    mean: float
    sd: float | None = None
    outdated: bool = False  # by an earlier revision of its metric

    def text(self, digits: int) -> str:
        spread = "" if self.sd is None else f" ± {self.sd:.{digits}f}"
        return f"{self.mean:z.{digits}f}{spread}{' †' if self.outdated else ''}"


@dataclass
class Group:
    records: list[Record]  # by seed

    @property
    def first(self) -> Record:
        return (self.complete or self.records)[0]

    @property
    def complete(self) -> list[Record]:
        return [record for record in self.records if record.status == "complete"]

    def values(self, metric: str) -> list[float]:
        return [value for record in self.complete if (value := record.metrics.get(metric)) is not None]

    def stat(self, metric: str) -> Stat | None:
        values = self.values(metric)
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return Stat(float(np.mean(values)), spread, metric in self.first.outdated_metrics) if values else None

    @property
    def cut_short(self) -> str | None:
        """What stopped a run before its method's own length: the "budget", or the user's "settings"."""
        return next(filter(None, (record.details.get("cut_short") for record in self.complete)), None)

    @property
    def parts(self) -> list[str]:
        """The keys of the parts that are not the method's own."""
        return [f"method.{name}" for name in _PARTS if name in self.first.config["method"]]

    @property
    def whole(self) -> bool:
        """Whether the present method ran to its end. At the smoke budget all is cut short, and says so."""
        return bool(self.complete) and (not self.cut_short or self.first.budget == "smoke") and not self.first.outdated

    @property
    def stands_for_method(self) -> bool:
        """Whether figures and verdicts may use it."""
        return self.whole and not self.parts

    def remark(self) -> str | None:
        unsettled = sum(record.details.get("converged") is False for record in self.complete)
        if self.first.outdated:
            return f"an earlier revision ({self.first.method_revision}) of the method"
        if self.first.budget == "smoke":
            return None
        if self.cut_short:
            return "cut short; needs BUDGET=paper" if self.cut_short == "budget" else "cut short"
        if self.first.details.get("idle"):
            return "some parameters had no gradient"
        return f"{unsettled} not converged; needs more method.epochs" if unsettled else None

    def seeds(self) -> str:
        if self.first.status == "not_applicable":
            return "not applicable"
        failed = len(self.records) - len(self.complete)
        return f"{len(self.complete)}" + (f" ({failed} failed)" if failed else "")

    def settings(self) -> dict[str, Any]:
        """The config, flat, by its command-line keys."""
        flat = {"data checksum": self.first.data_checksum[:8] or None}
        for part, content in self.first.config.items():
            items = content.items() if isinstance(content, dict) else [("name", content)]
            flat.update({part if key == "name" else f"{part}.{key}": value for key, value in items})
        return flat | {f"revision of {name}": number for name, number in self.first.revisions.items()}


def identity(record: Record) -> str:
    return json.dumps([record.budget, record.config, record.data_checksum, record.revisions], sort_keys=True)


def group_records(records: Iterable[Record]) -> list[Group]:
    by_config = defaultdict(list)
    for record in sorted(records, key=lambda each: each.seed):
        by_config[identity(record)].append(record)
    return sorted(map(Group, by_config.values()), key=_order)


def _order(group: Group) -> tuple[Any, ...]:
    record = group.first
    size, stay = record.task.get("n_components"), record.task.get("stay_probability")
    method = _METHOD_ORDER.index(record.method) if record.method in _METHOD_ORDER else len(_METHOD_ORDER)
    numbers = [each if isinstance(each, int | float) else np.inf for each in (size, stay)]
    return (
        record.task["name"],
        record.data,
        *numbers,
        method,
        record.method,
        bool(group.parts),
        identity(record),
    )


def varied(groups: Sequence[Group]) -> list[str]:
    """The keys whose values differ between groups that have them, and each part that is not its method's own."""
    seen = defaultdict(set)
    for group in groups:
        for key, value in group.settings().items():
            if value is not None or group.first.data_checksum:
                seen[key].add(json.dumps(value))
    parts = {key for group in groups for key in group.parts}
    return [key for key, values in seen.items() if len(values) > 1 or key in parts]


def epochs_text(epochs: float) -> str:
    """A run that is cut short may see a small fraction of one epoch."""
    return f"{epochs:,.0f} epochs" if epochs >= 10 else f"{epochs:.2g} epochs"
