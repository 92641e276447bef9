"""Recommend a number of states, classes or topics, from runs that differ in nothing else.

Models with a likelihood are compared by BIC (Schwarz, 1978). Topic models are compared by their stability, which is how
well a second fit finds the same topics.
"""

from collections.abc import Iterable

from matplotlib.ticker import MaxNLocator

from otpdag.canvas import METHOD_COLOURS
from otpdag.report import plots
from otpdag.report.groups import Group, split
from otpdag.report.labels import names
from otpdag.report.layouts import SEEDS, heading, log
from otpdag.report.table import Column, Report

_CRITERIA = (
    Column("total_log_likelihood", "log-likelihood"),
    Column("n_parameters", "parameters", 0),
    Column("aic", "AIC"),
    Column("bic", "BIC"),
)
_TOPIC_SCORES = (
    Column("coherence", "coherence", 1),
    Column("diversity", "diversity", 1),
    Column("stability", "stability", 3),
)
# The largest K within this margin of the best stability is recommended. A wider margin favours more topics.
_SIZE, _STABILITY_MARGIN = "task.n_components", 0.04


def selection(groups: Iterable[Group]) -> Report:
    def folder(group: Group) -> str:
        return min(group.complete, key=lambda record: record.metrics.get("bic") or 0).folder.as_posix()

    size, last = heading("K", "K", _size, _SIZE), (SEEDS, Column("folder", "folder, under the results", of=folder))
    sweeps = _sweeps(groups)
    panels = [log(sweep, (size, *_scores(sweep), *last), title, _choice(sweep)[1]) for title, sweep in sweeps.items()]
    return Report("Choosing K", panels)


def selection_figures(groups: Iterable[Group]) -> plots.Figures:
    figures = {}
    for index, (title, sweep) in enumerate(_sweeps(groups).items(), 1):
        scores = [score for score in _scores(sweep) if score.key not in ("n_parameters", "total_log_likelihood")]
        (figure, panels), chosen = plots.panels(len(scores)), _choice(sweep)[0]
        for axes, score in zip(panels, scores, strict=True):
            points = [(_size(group), value) for group in sweep for value in group.values(score.key)]
            plots.band(axes, points, marker="o", color=METHOD_COLOURS["otp"])
            axes.axvline(chosen, color="0.6", linestyle="--", zorder=0)
            axes.set(xlabel="K", ylabel=score.title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        name = "selection" + f"_{index}" * (index > 1)
        figures[name] = plots.stamped(figure, sweep, f"{title}: K = {chosen}", "mean ± sd")
    return figures


def _sweeps(groups: Iterable[Group]) -> dict[str, list[Group]]:
    """The sets of groups that differ only in their size, by title."""
    scored = [group for group in groups if group.values("bic") or group.values("stability")]
    sized = [group for group in scored if isinstance(group.settings().get(_SIZE), int)]
    alike = split(sized, lambda group: (group.reference, sorted((group.settings() | {_SIZE: 0}).items())))
    sweeps = [sorted(sweep, key=_size) for sweep in alike if len(sweep) > 1]
    named = zip(names([sweep[0] for sweep in sweeps], shown=[_SIZE]), sweeps, strict=True)
    return {f"{sweep[0].data_label}, {name}": sweep for name, sweep in named}


def _size(group: Group) -> int:
    return int(group.first.task["n_components"])


def _scores(sweep: list[Group]) -> list[Column]:
    return [score for score in (*_CRITERIA, *_TOPIC_SCORES) if all(group.values(score.key) for group in sweep)]


def _choice(sweep: list[Group]) -> tuple[int, str]:
    if sweep[0].values("bic"):
        sound = [group for group in sweep if not group.first.details.get("collapsed")] or sweep
        best = min(sound, key=lambda group: min(group.values("bic")))
        reason = "it has the lowest BIC" + (", of those whose variances did not collapse" if sound != sweep else "")
    else:
        stability = [group.mean("stability") for group in sweep]
        best = [
            group for group, value in zip(sweep, stability, strict=True) if value >= max(stability) - _STABILITY_MARGIN
        ][-1]
        margin = f"stability within {_STABILITY_MARGIN} of the best"
        reason = f"it is the largest K whose topics a second fit finds again ({margin})"
    edge = " It is the largest that was tried, so try more." if best is sweep[-1] else ""
    return _size(best), f"Recommended: K = {_size(best)}, since {reason}.{edge}"
