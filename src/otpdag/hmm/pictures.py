"""Draws series with their inferred states, and the emissions of a model of music."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from otpdag.canvas import canvas, literal

_MOST_STEPS = 5000  # only the first steps of a longer series are drawn, since more could not be told apart


def segmentations(counts: np.ndarray, panels: Mapping[str, np.ndarray], unit: str = "count") -> Figure:
    """The counts, each panel with the rate of every step's state. Long series show their first steps."""
    figure, axes = canvas(len(panels), 1, 9, 0.5 + 1.7 * len(panels), sharex=True)
    for panel, (title, rates) in zip(axes.flat, panels.items(), strict=True):
        panel.plot(counts[:_MOST_STEPS], ".", color="0.55", markersize=4, label="observed")
        panel.plot(rates[:_MOST_STEPS], drawstyle="steps-mid", linewidth=1.2, label="rate of the inferred state")
        panel.set_title(literal(title, 300), loc="left", fontsize=10)
        panel.set_ylabel(literal(unit, 24))
    axes[-1, 0].set_xlabel("step")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def note_probabilities(probs: np.ndarray, notes: Sequence[object]) -> Figure:
    figure, axes = canvas(1, 1, 9, 2 + 0.08 * len(probs))
    figure.colorbar(axes[0, 0].imshow(probs, aspect="auto", cmap="YlGnBu", vmin=0, vmax=1), label="probability")
    ticks = range(0, len(notes), max(1, len(notes) // 25))
    axes[0, 0].set_xticks(ticks, [literal(notes[tick], 16) for tick in ticks], rotation=90)
    axes[0, 0].set(xlabel="note", ylabel="state")
    return figure


def state_probabilities(probabilities: np.ndarray) -> Figure:
    figure, axes = canvas(1, 1, 9, 2.6)
    shown = probabilities[:_MOST_STEPS]
    axes[0, 0].stackplot(
        range(len(shown)), shown.T, labels=[f"state {state}" for state in range(shown.shape[1])], step="mid"
    )
    axes[0, 0].set(xlabel="step", ylabel="probability", ylim=(0, 1))
    axes[0, 0].margins(x=0)
    figure.legend(loc="outside right center", frameon=False, ncols=1 + shown.shape[1] // 12)
    return figure
