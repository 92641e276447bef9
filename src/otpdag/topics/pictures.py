"""Figures of topics: as square grids of word probabilities, and as bar charts of their top words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otpdag.canvas import canvas, frameless, literal

# The grids in one row of a figure. More make the figure shorter, and each grid smaller.
_PER_LINE = 10


def topic_grids(rows: Mapping[str, np.ndarray]) -> Figure:
    """Each labelled set of topics (K, side²) as square grids, on one scale: a true bar is fully dark."""
    lines = [
        (label if first == 0 else "", np.asarray(topics)[first : first + _PER_LINE])
        for label, topics in rows.items()
        for first in range(0, len(topics), _PER_LINE)
    ]
    figure, axes = canvas(len(lines), 1, 9, 0.9 + 0.8 * len(lines))
    for panel, (label, topics) in zip(axes.flat, lines, strict=True):
        side = math.isqrt(topics.shape[1])
        grids = np.pad(topics.reshape(-1, side, side), ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        image = panel.imshow(np.hstack(list(grids)), cmap="YlGnBu", vmin=0, vmax=1 / side)
        frameless(panel)
        panel.set_ylabel(literal(label), rotation=0, ha="right", va="center", fontsize=9)
    thickness: dict[str, Any] = {"shrink": 0.35, "aspect": 25, "fraction": 0.15 / len(lines), "pad": 0.1 / len(lines)}
    figure.colorbar(image, ax=axes, location="bottom", extend="max", label="probability of the word", **thickness)
    return figure


def top_word_bars(topic_word: np.ndarray, vocabulary: Sequence[str], most_topics: int = 20) -> Figure:
    shown = topic_word[:most_topics]
    n_rows = math.ceil(len(shown) / 5)
    figure, axes = canvas(n_rows, min(5, len(shown)), 2.4 * min(5, len(shown)), 2.4 * n_rows)
    for index, panel in enumerate(axes.flat):
        panel.set_visible(index < len(shown))
        if index < len(shown):
            top = np.argsort(shown[index])[-10:]
            panel.barh(range(len(top)), shown[index, top], tick_label=[literal(vocabulary[i], 24) for i in top])
            panel.set_title(f"topic {index}", fontsize=10)
    return figure
