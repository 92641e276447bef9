"""Helpers for figures of scores: captions that describe the runs, bands over seeds, legends and scales."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from otpdag.canvas import METHOD_COLOURS, canvas, literal
from otpdag.report.groups import Group
from otpdag.report.labels import budgets, common_overrides, in_papers_words, seeds, spelled

Figures = dict[str, Figure]  # by file name
# Panels in a row, and characters in a label. More of either would make the panels smaller on a page.
_ACROSS, _LONGEST_LABEL = 3, 300


def panels(count: int, width: float = 3.8) -> tuple[Figure, list[Any]]:
    across, down = min(count, _ACROSS), math.ceil(count / _ACROSS)
    figure, axes = canvas(down, across, max(5.5, width * across), 1 + 2.8 * down)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def wrapped(text: str, width: int) -> str:
    return literal(fill(text, width, break_on_hyphens=False), _LONGEST_LABEL)


def stamped(figure: Figure, groups: Sequence[Group], what: str, spread: str = "", remark: str = "") -> Figure:
    """Titles the figure, and gives it a caption as its label. `spread` says how the seeds are drawn, if they are."""
    warning = " (a smoke test, whose results mean nothing)" * (budgets(groups) == "smoke")
    figure.suptitle(wrapped(what + warning, int(12 * figure.get_figwidth())), fontsize=10)
    sentences = [
        what,
        f"Budget: {budgets(groups)}",
        f"Data: {'; '.join(dict.fromkeys(group.data_label for group in groups))}",
    ]
    if common := common_overrides(groups):
        sentences.append(f"Every run has {spelled(common)}")
    if spread:
        sentences.append(f"Drawn: {spread}. Seeds: {seeds(groups)}")
    if sentences[2] == f"Data: {what}":
        del sentences[0]
    figure.set_label(" ".join([*(f"{sentence}." for sentence in sentences), remark]).strip())
    return figure


def styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a legend entry for each label. A method at its defaults has the same colour in every figure."""
    colours = METHOD_COLOURS | {in_papers_words(method): colour for method, colour in METHOD_COLOURS.items()}
    spare = cycle(colormaps["tab20b"](index) for shade in (1, 2) for index in range(shade, 20, 4))
    return {
        label: {"color": colours.get(label) or next(spare), "label": wrapped(label, 44)}
        for label in dict.fromkeys(labels)
    }


def legend(figure: Figure) -> None:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    across = int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, "\n".join(lines).split("\n")))))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=max(1, across), frameon=False, fontsize=9)
    figure.set_figheight(figure.get_figheight() + 0.2 * len(lines) / max(1, across))


def summarised(points: Iterable[tuple[Any, float]]) -> pd.DataFrame:
    """For each x of these (x, y), in the order given, the mean and the sd of y."""
    by_x = pd.DataFrame(points, columns=["x", "y"]).astype({"y": float}).dropna().groupby("x", sort=False)["y"]
    return pd.DataFrame({"mean": by_x.mean(), "sd": by_x.std().fillna(0)})


def band(axes: Any, points: Iterable[tuple[Any, float]], **style: Any) -> None:
    """The mean, and one sd to each side. The band stays within the values seen, as a log axis needs."""
    points = list(points)
    if not (line := summarised(points)).empty:
        seen = [y for _, y in points if y is not None]
        low, high = (np.clip(line["mean"] + side * line["sd"], min(seen), max(seen)) for side in (-1, 1))
        axes.plot(line.index, line["mean"], **style)
        axes.fill_between(line.index, low, high, color=style["color"], alpha=0.2, linewidth=0)


def scale(axes: Any, values: Iterable[float]) -> None:
    """Use a log x axis, with room for 0, if the values crowd at the low end of a wide range."""
    distinct = np.unique(list(values))
    positive = distinct[distinct > 0]
    wide = len(positive) > 1 and distinct[0] >= 0 and positive[-1] >= 8 * positive[0]
    if wide and np.median(distinct) <= 0.4 * positive[-1]:
        axes.set_xscale(**({"value": "log"} if distinct[0] > 0 else {"value": "symlog", "linthresh": positive[0]}))
