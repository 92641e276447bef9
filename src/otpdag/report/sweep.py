"""Report a user's own experiment, with each score against the settings that varied, for any task and metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otpdag.canvas import literal
from otpdag.errors import unknown
from otpdag.report import plots
from otpdag.report.groups import Group, sortable, split, varied
from otpdag.report.labels import distinguishing_settings, names, overrides_of, spelled
from otpdag.report.layouts import DATA, METHOD, REMARK, RUNS, SEEDS, heading, log, plain
from otpdag.report.own_tables import by_task, measured
from otpdag.report.selection import selection, selection_figures
from otpdag.report.table import SCREEN_WIDTH, Column, Panel, Report

# The most scores to draw, unless the user chooses them. More would make the figure too tall to read.
_MOST_DRAWN = 12
# With more values than this along a heat map, its squares are too small to hold their numbers.
_MOST_WRITTEN = 8


def sweep(groups: list[Group], metrics: Sequence[str] = ()) -> Report:
    known = dict.fromkeys(key for group in groups for record in group.complete for key in record.metrics)
    if wrong := [key for key in metrics if key not in known]:
        raise unknown("metric", wrong[0], known)
    choices = selection(groups).panels
    panels = [_every_score(block, metrics) for block in by_task(groups)]
    scores = [metrics or measured(block) for block in by_task(groups)]
    briefs = [_brief(panel, keys, bool(metrics)) for panel, keys in zip(panels, scores, strict=True)]
    shown = {column.key for brief in briefs for column in brief.columns}
    rest = ", ".join(dict.fromkeys(key for keys in scores for key in keys if key not in shown))
    title = f"{groups[0].first.experiment}: runs by the settings that varied"
    return Report(title, panels + choices, [], briefs + choices, [f"--metrics can also show {rest}."] * bool(rest))


def _every_score(groups: list[Group], metrics: Sequence[str]) -> Panel:
    keys = dict.fromkeys(key for named in distinguishing_settings(groups) for key in named)
    settings = (heading(key, key, partial(_text, key=key), key) for key in keys)
    scores = (Column(key, key, None) for key in (*measured(groups), *metrics))
    columns = {column.key: column for column in (DATA, METHOD, *settings, *scores, plain("steps", "steps"), *RUNS)}
    remarks = (group.first.details.get("remarks", {}).items() for group in groups if not group.reference)
    note = " ".join({key: text for by_key in remarks for key, text in by_key if key in keys}.values())
    groups = sorted(groups, key=lambda group: (group.data, group.reference, group.method))
    return log(groups, [*columns.values()], groups[0].task_name, note)


def _text(group: Group, key: str) -> str:
    return str(group.settings().get(key, "default"))


def _brief(panel: Panel, scores: Sequence[str], chosen: bool) -> Panel:
    """The chosen scores, or else as many as fit on the screen. The one data set is named above the table."""
    columns, several = {column.key: column for column in panel.columns}, len({row["data"] for row in panel.rows}) > 1
    headings = [column for column in panel.columns if column.heading and (several or column is not DATA)]
    scores = [key for key in scores if key in columns]
    for count in range(len(scores), -1, -1):
        brief = replace(panel, columns=[*headings, *(columns[key] for key in scores[:count]), SEEDS, REMARK])
        if chosen or count <= 1 or len(brief.pieces(brief.widths(), SCREEN_WIDTH)) == 1:
            break
    return brief


def sweep_figures(groups: list[Group], metrics: Sequence[str] = ()) -> plots.Figures:
    drawn: list[Figure] = []
    finished = [group for group in groups if group.complete]
    for block in split(finished, lambda group: (group.task_name, group.data)):
        scores = [key for key in metrics or measured(block) if any(group.values(key) for group in block)]
        if scores and len(block) > 1:
            drawn += _figures(block, scores if metrics else scores[:_MOST_DRAWN])
    name = groups[0].first.experiment if groups else ""
    return {name + f"_{index}" * (index > 1): figure for index, figure in enumerate(drawn, 1)} | selection_figures(
        groups
    )


def _figures(groups: list[Group], scores: Sequence[str]) -> Iterator[Figure]:
    """One figure for the methods that varied the same settings. A method that varied none is a horizontal line."""
    methods = [(_axes(runs), runs) for runs in split(groups, lambda group: group.method)]
    levels = [group for axes, runs in methods if not axes for group in runs]
    if len(levels) == len(groups):
        yield _lines(groups, "method", scores, [])
    for alike in split((method for method in methods if method[0]), lambda method: method[0]):
        axes, runs = alike[0][0], [group for _, method_runs in alike for group in method_runs]
        if len(axes) == 1:
            yield _lines(runs, axes[0], scores, levels)
            continue
        for part in split(zip(_series(runs, axes), runs, strict=True), lambda pair: pair[0]):
            yield _heat_maps([group for _, group in part], axes, scores, part[0][0])


def _is_numeric(groups: Sequence[Group], key: str) -> bool:
    return all(type(group.settings().get(key)) in (int, float) for group in groups)


def _axes(runs: list[Group]) -> list[str]:
    """The one or two numeric settings that were swept, or else another setting.

    A setting whose value follows from those already chosen is not an axis.
    """
    given, keys, count = {key for group in runs for key in overrides_of(group)}, list[str](), 1
    for key in sorted(varied(runs), key=lambda key: (key not in given, not _is_numeric(runs, key))):
        if (finer := len({tuple(_text(group, chosen) for chosen in (*keys, key)) for group in runs})) > count:
            keys, count = [*keys, key], finer
    return [key for key in keys if _is_numeric(runs, key) and not key.startswith("revision")][:2] or keys[:1]


def _series(groups: Sequence[Group], axes: Sequence[str]) -> list[str]:
    """A label for each group, which leaves out the settings on the axes."""
    named = distinguishing_settings(groups, [[_text(group, key) for key in axes] for group in groups], axes)
    # A setting that differs only along the axes follows from them, and needs no mention.
    differing = [
        set(varied(alike))
        for alike in split(groups, lambda group: [group.method, *(_text(group, key) for key in axes)])
    ]
    keys = set().union(*differing, *map(overrides_of, groups))
    return [
        f"{group.method} {spelled({key: value for key, value in settings.items() if key in keys})}".strip()
        for group, settings in zip(groups, named, strict=True)
    ]


def _data(groups: Sequence[Group]) -> str:
    """The data's label or, if a setting of the data varied and so the labels differ, the data's name."""
    return groups[0].data if len({group.data_label for group in groups}) > 1 else groups[0].data_label


def _lengths(groups: Sequence[Group]) -> str:
    lengths = list(dict.fromkeys(group.length() for group in groups if group.shortened))
    return f" (cut short at {lengths[0]})" if len(lengths) == 1 else " (some cut short)" * bool(lengths)


def _lines(groups: list[Group], key: str, scores: Sequence[str], levels: list[Group]) -> Figure:
    """Plot each score against one setting.

    `levels` did not vary it, and are drawn as horizontal lines. If it is a setting of the task or the data, they too
    have a value of it, and are drawn as points.
    """
    if not key.startswith("method"):
        groups, levels = groups + levels, []
    numeric, labels = _is_numeric(groups, key), _series(groups, [key]) if key != "method" else names(groups)
    named = sorted(zip(labels, groups, strict=True), key=lambda pair: sortable(pair[1].settings().get(key)))
    lines = {
        line[0][0] + _lengths([group for _, group in line]): [group for _, group in line]
        for line in split(named, lambda pair: pair[0])
    }
    flat = {name + _lengths([group]): group for name, group in zip(names(levels), levels, strict=True)}
    styles, (figure, panels) = plots.styles([*lines, *flat]), plots.panels(len(scores))

    def place(group: Group) -> Any:
        return group.settings()[key] if numeric else literal(group.method if key == "method" else _text(group, key), 30)

    for axes, score in zip(panels, scores, strict=True):
        if numeric:
            plots.scale(axes, map(place, groups))
        else:
            axes.tick_params("x", rotation=20, labelsize=8)
            axes.margins(x=0.15)
        for label, runs in lines.items():
            points = [(place(group), value) for group in runs for value in group.values(score)]
            if numeric and len(runs) > 1:
                plots.band(axes, points, marker="o", markersize=4, **styles[label])
            elif points:
                line = plots.summarised(points)
                axes.errorbar(list(line.index), line["mean"], line["sd"], fmt="o", capsize=3, **styles[label])
        for label, group in flat.items():
            if group.values(score):
                axes.axhline(group.mean(score), linestyle="--", linewidth=1, **styles[label])
        axes.set(xlabel=literal(key), ylabel=literal(score))
    plots.legend(figure)
    return plots.stamped(figure, groups + levels, _data(groups), "mean ± sd")


def _heat_maps(groups: list[Group], keys: Sequence[str], scores: Sequence[str], label: str) -> Figure:
    ticks = [sorted({group.settings()[key] for group in groups}) for key in keys]
    figure, panels = plots.panels(len(scores), 2 + 0.6 * min(len(ticks[0]), _MOST_WRITTEN))
    for axes, score in zip(panels, scores, strict=True):
        stats = {
            tuple(along.index(group.settings()[key]) for along, key in zip(ticks, keys, strict=True)): stat
            for group in groups
            if (stat := group.stat(score))
        }
        means = np.full([*map(len, ticks)], np.nan)
        for place, stat in stats.items():
            means[place] = stat.mean
        image = axes.imshow(means.T, origin="lower", aspect="auto", cmap="YlGnBu")
        figure.colorbar(image)
        for place, stat in stats.items() if max(means.shape) <= _MOST_WRITTEN else ():
            ink = "white" if image.norm(stat.mean) > 0.55 else "black"
            axes.text(*place, stat.text(None).replace(" ±", "\n±"), ha="center", va="center", fontsize=7, color=ink)
        for axis, key, values in zip((axes.xaxis, axes.yaxis), keys, ticks, strict=True):
            axis.set(ticks=range(len(values)), ticklabels=[f"{value:g}" for value in values], label_text=literal(key))
        axes.set_title(literal(score), fontsize=10)
    return plots.stamped(figure, groups, f"{_data(groups)}; {label}{_lengths(groups)}", "mean ± sd")
