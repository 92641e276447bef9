"""The runs that bear on one claim of the paper."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from otpdag.records import read_records
from otpdag.report.groups import Group, epochs_text, group_records
from otpdag.report.table import Row

Means = Callable[[str, str], float]  # (method, metric) -> mean over seeds
TRANSPORT = ("otp_paper", "otp_amortised", "otp")
NOT_TESTED = "not tested here"


class Evidence:
    """For each method, its runs of one cell: at the paper budget where there are any, and else at cpu."""

    def __init__(self, results: Path, experiment: str, data: str, timing: bool = False, **task: Any) -> None:
        """A run that was cut short counts only for `timing` its epochs."""
        self.groups: dict[str, Group] = {
            group.first.method: group
            for budget in ("cpu", "paper")
            for group in sorted(group_records(read_records(results, experiment, budget)), key=lambda g: len(g.complete))
            if (group.stands_for_method or (timing and group.complete and not group.first.outdated))
            and group.first.data == data
            and task.items() <= group.first.task.items()
        }

    def values(self, method: str, metric: str) -> list[float]:
        group = self.groups.get(method)
        return [] if group is None or metric in group.first.outdated_metrics else group.values(metric)

    def mean(self, method: str, metric: str) -> float:
        return float(np.mean(self.groups[method].values(metric)))

    def seconds_per_epoch(self, method: str) -> float:
        return self.mean(method, "seconds") / self.mean(method, "epochs")

    def short(self, method: str, form: str, *metrics: str) -> str:
        measured = all(self.values(method, metric) for metric in metrics)
        return form.format(*(self.mean(method, metric) for metric in metrics)) if measured else "not run"

    def row(
        self,
        claim: str,
        figure: str,
        metrics: Sequence[str],
        baselines: Sequence[str],
        rule: str,
        holds: Callable[[Means], Sequence[bool]],
    ) -> Row:
        row = {"claim": claim, "published": figure, **{method: self._text(method, metrics) for method in TRANSPORT}}
        row["baselines"] = "; ".join(f"{method}: {self._text(method, metrics)}" for method in baselines)
        measured = all(self.values(method, metric) for method in ("otp_paper", *baselines) for metric in metrics)
        if not measured or self.groups["otp_paper"].first.budget != "paper":
            return {**row, "verdict": NOT_TESTED, "reason": "Needs otp_paper at the paper's epochs, and the baselines."}
        return {**row, **judged(rule, holds(self.mean))}

    def _text(self, method: str, metrics: Sequence[str]) -> str:
        text = self.short(method, " / ".join(["{:.4g}"] * len(metrics)), *metrics)
        if text == "not run":
            return text
        return f"{text} ({epochs_text(self.mean(method, 'epochs'))}, n={len(self.groups[method].complete)})"


def judged(rule: str, met: Sequence[bool], subject: str = "otp_paper") -> Row:
    verdict = "reproduced" if all(met) else "partly" if any(met) else "not reproduced"
    return {"verdict": verdict, "reason": f"Asked of {subject}: {rule}. Met: {sum(met)} of {len(met)}."}
