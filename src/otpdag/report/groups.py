"""Group the records that differ only in their seed. Reports average within such a group, and never across groups."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from otpdag.records import Record, without_nulls

T = TypeVar("T")
_PARTS = ("backward", "cost", "divergence", "update", "schedule", "reading")
_METHOD_ORDER = (
    *("otp", "otp_amortised", "otp_paper"),
    *("batch_em", "svi", "prodlda", "batch_em_kmeans", "svi_kmeans", "map", "vqvae", "vqvae_ema"),
)
STEPS_SETTING = "method.max_steps"
SOME_SEEDS = "‡"  # marks a score that some finished runs lack, and so has fewer seeds than its row says
PAPERS_EPOCHS = {"bars": 300, "topics": 1000, "poisson": 20_000, "chorales": 4000, "images": 100}


@dataclass(frozen=True)
class Stat:
    """A mean over seeds, with its standard deviation and any footnote marks."""

    mean: float
    sd: float | None = None
    mark: str = ""

    def text(self, digits: int | None) -> str:
        """The statistic with this many decimals or, given None, with four significant figures."""
        form, spread = (".4g", ".2g") if digits is None else (f".{digits}f",) * 2
        return f"{self.mean:z{form}}{'' if self.sd is None else f' ± {self.sd:{spread}}'}{self.mark}"


def mean_and_sd(values: Sequence[float], mark: str = "") -> Stat:
    return Stat(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None, mark)


@dataclass
class Group:
    """The runs of one configuration."""

    records: list[Record]  # by seed
    reference: bool = False  # shipped with otpdag, and not the user's own

    @property
    def method(self) -> str:
        return self.first.method + " (reference)" * self.reference

    @property
    def task_name(self) -> str:
        return str(self.first.task["name"])

    @property
    def data(self) -> str:
        return self.first.data

    @property
    def data_label(self) -> str:
        return self.first.data_label

    @property
    def budget(self) -> str:
        return self.first.budget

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
        mark = "*" * self.shortened + "†" * (metric in self.first.outdated_metrics)
        mark += SOME_SEEDS * (len(values) < len(self.complete))
        return mean_and_sd(values, mark) if values else None

    def mean(self, metric: str) -> float:
        return float(np.mean(self.values(metric) or np.nan))

    @property
    def below_papers_epochs(self) -> bool:
        return bool(self.values("epochs")) and round(self.mean("epochs")) < PAPERS_EPOCHS.get(self.task_name, 0)

    @property
    def cut_short(self) -> str | None:
        """What stopped a run before its method's own length: the "budget", or the user's "settings"."""
        fewer = self.first.method == "otp_paper" and self.below_papers_epochs
        causes = (record.details.get("cut_short") or ("settings" if fewer else None) for record in self.complete)
        return next(filter(None, causes), None)

    @property
    def shortened(self) -> bool:
        """Whether to mark the runs as cut short. At the smoke budget all are, and one note says so."""
        return bool(self.cut_short) and self.budget != "smoke"

    @property
    def untrained(self) -> bool:
        """Whether it is one of the few-step runs of `otp_paper` that the cpu budget used to store, for their time."""
        return (self.first.method, self.budget, self.cut_short) == ("otp_paper", "cpu", "budget")

    def cell(self) -> tuple[Any, ...]:
        """The data and the task settings that place the group in one of the paper's tables."""
        return self.data, *map(self.first.task.get, ("n_components", "stay_probability"))

    def length(self) -> str:
        """How long the runs trained, in steps or epochs, whichever they were given."""
        by_steps = self.values("steps") and (self.settings().get(STEPS_SETTING) or not self.values("epochs"))
        return f"{self.mean('steps'):,.0f} steps" if by_steps else epochs_text(self.mean("epochs"))

    @property
    def parts(self) -> list[str]:
        """The keys, such as "method.cost", of the parts with which the user replaced the method's defaults."""
        return [f"method.{name}" for name in _PARTS if name in self.first.config["method"]]

    @property
    def ran_in_full(self) -> bool:
        """Whether the present revision of the method ran to its end."""
        return bool(self.complete) and not self.shortened and not self.first.outdated

    @property
    def stands_for_method(self) -> bool:
        """Whether the method ran in full with its default parts, so that figures and verdicts may use it."""
        return self.ran_in_full and not self.parts

    def remark(self) -> str | None:
        unsettled = sum(record.details.get("converged") is False for record in self.complete)
        if self.first.outdated:
            return f"an earlier revision ({self.first.method_revision}) of the method"
        if self.budget == "smoke":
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
        """Every setting that identifies the group, by its command-line key. Those that are null are left out."""
        record, flat = self.first, dict[str, Any]()
        for part, content in record.config.items():
            items = content.items() if isinstance(content, dict) else [("name", content)]
            flat.update({part if key == "name" else f"{part}.{key}": value for key, value in items})
        flat.update({f"revision of {name}": number for name, number in record.revisions.items() if name != "method"})
        flat.update(revision=record.method_revision, budget=record.budget, checksum=record.data_checksum[:8] or None)
        return without_nulls(flat)


def identity(record: Record) -> str:
    return json.dumps([record.budget, record.config, record.data_checksum, record.revisions], sort_keys=True)


def group_records(records: Iterable[Record]) -> list[Group]:
    by_seed = sorted(records, key=lambda record: record.seed)
    return sorted(map(Group, split(by_seed, identity)), key=order)


def at_best_budget(groups: Sequence[Group]) -> list[Group]:
    """Where a method has run on a cell at the paper's budget, that run stands in for the default budget's."""
    covered = {(group.method, group.cell()) for group in groups if group.budget == "paper" and group.stands_for_method}
    return [
        group for group in groups if group.budget != "cpu" or group.parts or (group.method, group.cell()) not in covered
    ]


def at_greatest_length(groups: Sequence[Group]) -> list[Group]:
    """Of the runs that differ only in their number of steps, the longest stands in for the others. Failures stay."""

    def all_but_steps(group: Group) -> Any:
        return bool(group.values("steps")), group.reference, sorted((group.settings() | {STEPS_SETTING: 0}).items())

    return [
        group
        for alike in split(groups, all_but_steps)
        for group in ([max(alike, key=lambda run: run.mean("steps"))] if alike[0].values("steps") else alike)
    ]


def split(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """The items that share each value of `key`, in the order in which they come."""
    alike = defaultdict(list)
    for item in items:
        alike[repr(key(item))].append(item)
    return list(alike.values())


def by_data(groups: Iterable[Group]) -> list[list[Group]]:
    return split(groups, lambda group: group.data)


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
    """A number of epochs in words. A run that was cut short may have seen only a small fraction of one."""
    number = f"{epochs:,.0f}" if epochs >= 10 else f"{epochs:.2g}"
    return f"{number} epoch" + "s" * (number != "1")
