"""Records that differ only in their seed. Nothing else is ever averaged."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from otpdag.records import Record

T = TypeVar("T")
_PARTS = ("backward", "cost", "divergence", "update", "schedule", "reading")
_METHOD_ORDER = (
    *("otp", "otp_amortised", "otp_paper"),
    *("batch_em", "svi", "prodlda", "batch_em_kmeans", "svi_kmeans", "map", "vqvae", "vqvae_ema"),
)
PAPERS_EPOCHS = {"bars": 300, "topics": 1000, "poisson": 20_000, "chorales": 4000, "images": 100}


@dataclass(frozen=True)
class Stat:
    mean: float
    sd: float | None = None
    mark: str = ""

    def text(self, digits: int | None) -> str:
        """With this many decimals, or else four significant figures."""
        form, spread = (".4g", ".2g") if digits is None else (f".{digits}f",) * 2
        return f"{self.mean:z{form}}{'' if self.sd is None else f' ± {self.sd:{spread}}'}{self.mark}"


@dataclass
class Group:
    records: list[Record]  # by seed
    reference: bool = False  # shipped with otpdag, and not the user's own

    @property
    def method(self) -> str:
        return self.first.method + " (reference)" * self.reference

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
        mark = "*" * self.shortened + "†" * (metric in self.first.outdated_metrics)
        return Stat(float(np.mean(values)), spread, mark) if values else None

    def mean(self, metric: str) -> float:
        return float(np.mean(self.values(metric) or np.nan))

    @property
    def cut_short(self) -> str | None:
        """What stopped a run before its method's own length: the "budget", or the user's "settings"."""
        epochs = (self.complete and self.first.config["method"].get("epochs")) or np.inf
        fewer = self.first.method == "otp_paper" and epochs < PAPERS_EPOCHS.get(self.first.task["name"], 0)
        causes = (record.details.get("cut_short") or ("settings" if fewer else None) for record in self.complete)
        return next(filter(None, causes), None)

    @property
    def shortened(self) -> bool:
        """At the smoke budget all is cut short, which is said once."""
        return bool(self.cut_short) and self.first.budget != "smoke"

    @property
    def untrained(self) -> bool:
        """Whether it is one of the few-step runs of `otp_paper` that the cpu budget used to store, for their time."""
        return (self.first.method, self.first.budget, self.cut_short) == ("otp_paper", "cpu", "budget")

    def cell(self) -> tuple[Any, ...]:
        """Its place in one of the paper's tables, but for the method."""
        return self.first.data, *map(self.first.task.get, ("n_components", "stay_probability"))

    def length(self) -> str:
        """In the unit that the run was given."""
        by_steps = self.values("steps") and (self.settings().get("method.max_steps") or not self.values("epochs"))
        return f"{self.mean('steps'):,.0f} steps" if by_steps else epochs_text(self.mean("epochs"))

    @property
    def parts(self) -> list[str]:
        """The keys of the parts that are not the method's own."""
        return [f"method.{name}" for name in _PARTS if name in self.first.config["method"]]

    @property
    def whole(self) -> bool:
        """Whether the present method ran to its end."""
        return bool(self.complete) and not self.shortened and not self.first.outdated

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
            return f"*cut short at {self.length()}"
        if self.first.details.get("idle"):
            return "some parameters had no gradient"
        return f"{unsettled} not converged; needs more method.epochs" if unsettled else None

    def seeds(self) -> str:
        if self.first.status == "not_applicable":
            return "not applicable"
        failed = len(self.records) - len(self.complete)
        return f"{len(self.complete)}" + (f" ({failed} failed)" if failed else "")

    def settings(self) -> dict[str, Any]:
        """All that identifies the group, flat, by its command-line keys. What is not set is left out."""
        record, flat = self.first, dict[str, Any]()
        for part, content in record.config.items():
            items = content.items() if isinstance(content, dict) else [("name", content)]
            flat.update({part if key == "name" else f"{part}.{key}": value for key, value in items})
        flat.update({f"revision of {name}": number for name, number in record.revisions.items() if name != "method"})
        flat.update(revision=record.method_revision, budget=record.budget, checksum=record.data_checksum[:8] or None)
        return {key: value for key, value in flat.items() if value is not None}


def identity(record: Record) -> str:
    return json.dumps([record.budget, record.config, record.data_checksum, record.revisions], sort_keys=True)


def group_records(records: Iterable[Record]) -> list[Group]:
    by_seed = sorted(records, key=lambda record: record.seed)
    return sorted(map(Group, split(by_seed, identity)), key=order)


def at_best_budget(groups: Sequence[Group]) -> list[Group]:
    """Where a method has run on a cell at the paper's budget, that run stands in for the default budget's."""
    covered = {
        (group.method, group.cell()) for group in groups if group.first.budget == "paper" and group.stands_for_method
    }
    return [
        group
        for group in groups
        if group.first.budget != "cpu" or group.parts or (group.method, group.cell()) not in covered
    ]


def split(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """The items that share each value of `key`, in the order in which they come."""
    alike = defaultdict(list)
    for item in items:
        alike[repr(key(item))].append(item)
    return list(alike.values())


def sortable(value: Any) -> tuple[float, str]:
    """Numbers by size, and then anything else by its text."""
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))


def order(group: Group) -> tuple[Any, ...]:
    record = group.first
    cell = [sortable(record.task.get(key)) for key in ("n_components", "stay_probability")]
    rank = (*_METHOD_ORDER, record.method).index(record.method)
    rest = [(key, sortable(value)) for key, value in group.settings().items()]
    return record.task["name"], record.data, cell, group.reference, rank, record.method, bool(group.parts), rest


def varied(groups: Sequence[Group]) -> list[str]:
    """The keys whose values differ between the groups, and each part that is not its method's own."""
    settings, parts = [group.settings() for group in groups], {key for group in groups for key in group.parts}
    # A run that failed before its data were read knows only the settings that it was given.
    resolved = [bool(group.complete or group.first.data_checksum) for group in groups]

    def differs(key: str) -> bool:
        if key == "code":  # a digest of the user's code, worth naming only where nothing else tells two runs apart
            without_code = split(settings, lambda values: sorted((values | {key: None}).items()))
            return len(without_code) < len(split(settings, dict))
        values = [flat.get(key) for flat, known in zip(settings, resolved, strict=True) if known or key in flat]
        return key in parts or len(set(map(repr, values))) > 1

    return list(filter(differs, dict.fromkeys(key for flat in settings for key in flat)))


def epochs_text(epochs: float) -> str:
    """A run that is cut short may see a small fraction of one epoch."""
    number = f"{epochs:,.0f}" if epochs >= 10 else f"{epochs:.2g}"
    return f"{number} epoch" + "s" * (number != "1")
