"""The runs that bear on one claim of the paper, and the two questions that are asked of them.

*Does the number match?* compares our run of the paper's method with the published value. *Does the claim hold?*
compares it with our runs of the paper's baselines. Runs that are smaller than the paper's answer neither.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import median_abs_deviation

from otpdag.records import read_records
from otpdag.report.groups import PAPERS_EPOCHS, Group, Stat, epochs_text, group_records, mean_and_sd
from otpdag.report.published import IMAGE_WIDTH, METHOD_NAMES

MATCHES, HIGHER, LOWER, DIFFERS = "matches", "higher than published", "lower than published", "differs from published"
HOLDS, IN_PART, FAILS = "holds", "holds in part", "does not hold"
NOT_RUN, NOT_FULL_SIZE, NO_NUMBER = "not run", "not tested at full size", "none to compare"

# A number matches within this many sds of the difference between two runs: a two-sided test at about 5%.
_SDS = 2
# It also matches within this share of the published value, since a single run has no spread.
_LEAST_MARGIN = 0.02
# A learning curve is flat if its second half moves by at most this share of its range. A larger share would accept
# baselines that were still improving.
_SETTLED = 0.02
# On other tasks, the paper's baselines have no stated length, and ours run until they converge.
_BASELINES_HAVE_EPOCHS = ("bars", "topics", "images")


class Evidence:
    """For each method, its runs on one data set and task. It prefers runs of the paper's size, and then the longest."""

    def __init__(self, results: Path, experiment: str, data: str, **task: Any) -> None:
        records = [record for budget in ("cpu", "paper") for record in read_records(results, experiment, budget)]
        usable = [
            group
            for group in group_records(records)
            if group.complete and not (group.parts or group.untrained or group.first.outdated)
            if (group.ran_in_full or (group.method == "otp_paper" and group.cut_short == "settings"))
            and group.data == data
            if ({"binarised": None} | task).items() <= ({"binarised": None} | group.first.task).items()
        ]
        self.groups: dict[str, Group] = {group.first.method: group for group in sorted(usable, key=_preference)}

    def values(self, method: str, metric: str) -> list[float]:
        group = self.groups.get(method)
        return [] if group is None or metric in group.first.outdated_metrics else group.values(metric)

    def has(self, metric: str, *methods: str) -> bool:
        return all(self.values(method, metric) for method in methods)

    def mean(self, method: str, metric: str) -> float:
        """The mean over seeds, or NaN if it was not measured."""
        return float(np.mean(self.values(method, metric) or np.nan))

    def excess(self, metric: str, baseline: str) -> float:
        """The mean of `otp_paper` less that of the baseline."""
        return self.mean("otp_paper", metric) - self.mean(baseline, metric)

    def text(self, form: str, *metrics: str, method: str = "otp_paper") -> str:
        """The means of these metrics in the given format, or "not run"."""
        measured = all(self.has(metric, method) for metric in metrics)
        return form.format(*(self.mean(method, metric) for metric in metrics)) if measured else NOT_RUN

    def contrast(self, sentence: str, metric: str, *baselines: str) -> str:
        """A further sentence, on the means of `otp_paper` and these baselines, if all were measured."""
        methods = "otp_paper", *baselines
        return (
            " " + sentence.format(*(self.mean(name, metric) for name in methods)) if self.has(metric, *methods) else ""
        )

    def account(self, form: str, metrics: Sequence[str], baselines: Sequence[str]) -> str:
        """Each method's score, with its seeds and its length."""
        parts = []
        for method in ("otp_paper", *baselines, "otp_amortised"):
            if (score := self.text(form, *metrics, method=method)) != NOT_RUN:
                n_seeds = len(self.values(method, metrics[0]))
                length = f", {epochs_text(self.mean(method, 'epochs'))}" if self.has("epochs", method) else ""
                parts.append(
                    f"{METHOD_NAMES.get(method, method)} {score} ({n_seeds} seed{'s' * (n_seeds > 1)}{length})"
                )
        return "; ".join(parts)

    def shortfalls(self, *methods: str) -> list[str]:
        """How these methods' runs are smaller than the paper's."""
        return [
            *dict.fromkeys(text for name in methods if name in self.groups for text in shortfalls(self.groups[name]))
        ]

    def number(self, published: Mapping[str, Stat]) -> tuple[str, str]:
        """Whether `otp_paper` gives the published value of each metric, and why."""
        if not all(self.has(metric, "otp_paper") for metric in published):
            return NOT_RUN, ""
        if reasons := self.shortfalls("otp_paper"):
            return NOT_FULL_SIZE, _sentence(reasons)
        if "official" in (label := self.groups["otp_paper"].data_label):
            return NO_NUMBER, f"The data are not the paper's: {label}."
        return agreement({name: (mean_and_sd(self.values("otp_paper", name)), published[name]) for name in published})

    def claim(self, metric: str, baselines: Sequence[str], met: Sequence[bool]) -> tuple[str, str]:
        """Whether the conditions `met` decide the claim, and what stands in the way if they do not."""
        if not self.has(metric, "otp_paper", *baselines):
            return NOT_RUN, ""
        if reasons := self.shortfalls("otp_paper", *baselines):
            return NOT_FULL_SIZE, f"{_sentence(reasons)} At this size the claim {holding(met)}."
        return holding(met), ""


def shortfalls(group: Group) -> list[str]:
    """How these runs are smaller than the paper's."""
    record, task, reasons = group.first, group.task_name, []
    if is_too_short(group):
        name = METHOD_NAMES.get(record.method, record.method)
        reasons.append(f"{name} ran {epochs_text(group.mean('epochs'))} of the paper's {PAPERS_EPOCHS[task]:,}")
    if task == "images" and (record.task["width"] or 0) < IMAGE_WIDTH:
        reasons.append(f"the networks have width {record.task['width']}, and not {IMAGE_WIDTH}")
    if "subset" in record.data_label or record.task["test_images"]:
        reasons.append("only a subset of the data was used")
    return reasons


def is_too_short(group: Group) -> bool:
    """Whether the runs had fewer epochs than the paper's. A baseline may stop once its score has stopped changing."""
    if not group.below_papers_epochs:
        return False
    is_baseline = not group.first.method.startswith("otp")
    return not is_baseline or (group.task_name in _BASELINES_HAVE_EPOCHS and not _has_settled(group))


def _has_settled(group: Group) -> bool:
    """Whether, in every seed, the second half of the learning curve is flat."""
    for record in group.complete:
        curve = np.array([[*point.values()] for point in record.details.get("learning_curve", ())])
        if not len(curve):
            return False
        steps, scores = curve[:, 0], curve[:, 1]
        late = scores[steps >= steps[-1] / 2]
        if len(late) < 3 or np.ptp(late) > _SETTLED * np.ptp(scores):
            return False
    return True


def _preference(group: Group) -> tuple[Any, ...]:
    length = group.mean("epochs") if group.values("epochs") else 0
    return not shortfalls(group), group.budget == "paper", round(length), len(group.complete)


def _sentence(clauses: Sequence[str]) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def median_and_sd(values: Sequence[float]) -> Stat:
    """The median and a robust sd. With failed seeds, the ordinary sd is so wide that any value would match."""
    return Stat(float(np.median(values)), float(median_abs_deviation(values, scale="normal")))


def agreement(pairs: Mapping[str, tuple[Stat, Stat]]) -> tuple[str, str]:
    """A two-sided comparison of (ours, published) for each metric. All must match for the result to."""
    sides, parts = set(), []
    for metric, (ours, theirs) in pairs.items():
        margin = max(_SDS * math.hypot(ours.sd or 0, theirs.sd or 0), _LEAST_MARGIN * abs(theirs.mean))
        side = MATCHES if abs(ours.mean - theirs.mean) <= margin else HIGHER if ours.mean > theirs.mean else LOWER
        sides |= {side} - {MATCHES}
        parts.append(f"{metric.replace('_', ' ')} {ours.text(2)} against {theirs.text(2)} ({side})")
    return DIFFERS if len(sides) > 1 else next(iter(sides), MATCHES), _sentence(parts)


def holding(met: Sequence[bool]) -> str:
    return HOLDS if all(met) else IN_PART if any(met) else FAILS
