"""Records that differ only in their seed. Nothing else is ever averaged."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from otpdag.records import Record

_METHOD_ORDER = ("otp", "otp_paper", "batch_em", "svi", "batch_em_kmeans", "svi_kmeans", "map", "vqvae", "vqvae_ema")


@dataclass(frozen=True)
class Stat:
    mean: float
    sd: float | None = None

    def text(self, digits: int) -> str:
        return f"{self.mean:.{digits}f}" + ("" if self.sd is None else f" ± {self.sd:.{digits}f}")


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
        return (
            Stat(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None) if values else None
        )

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
        return flat


def group_records(records: Iterable[Record]) -> list[Group]:
    by_config = defaultdict(list)
    for record in sorted(records, key=lambda each: each.seed):
        by_config[json.dumps([record.budget, record.config, record.data_checksum], sort_keys=True)].append(record)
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
        json.dumps(record.config, sort_keys=True),
    )


def varied(groups: Sequence[Group]) -> list[str]:
    """The keys whose values differ between groups that have them."""
    seen = defaultdict(set)
    for group in groups:
        for key, value in group.settings().items():
            if value is not None or group.first.data_checksum:
                seen[key].add(json.dumps(value))
    return [key for key, values in seen.items() if len(values) > 1]


def epochs_text(epochs: float) -> str:
    """A run that is cut short may see a small fraction of one epoch."""
    return f"{epochs:,.0f} epochs" if epochs >= 10 else f"{epochs:.2g} epochs"
