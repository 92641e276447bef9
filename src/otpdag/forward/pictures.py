"""A fitted model beside its data."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from otpdag.canvas import METHOD_COLOURS, canvas, literal

_MOST_COLUMNS, _MOST_POINTS = 11, 1000


def data_against_draws(rows: np.ndarray, draws: np.ndarray, columns: Sequence[object], p_value: float) -> Figure:
    """Each column's quantiles within the range of the model's data sets, and the pair whose link is worst matched."""
    shown, colour = min(len(columns), _MOST_COLUMNS), METHOD_COLOURS["otp"]
    n_panels = shown + (shown > 1)
    across = min(n_panels, 4)
    down = math.ceil(n_panels / across)
    figure, axes = canvas(down, across, max(5.5, 3 * across), 0.9 + 2.5 * down)
    levels, draws = np.linspace(0.005, 0.995, 100), draws[:39]  # their range is a 95% band
    for index, panel in enumerate(axes.flat[:shown]):
        simulated = np.quantile(draws[..., index], levels, axis=1)
        band = f"range of {len(draws)} simulated data sets"
        panel.fill_between(levels, simulated.min(1), simulated.max(1), color=colour, alpha=0.3, lw=0, label=band)
        panel.plot(levels, np.quantile(rows[:, index], levels), color="black", lw=1.2, label="data")
        panel.set(xlabel="quantile", ylabel=literal(columns[index], 32))
    if shown > 1:
        with np.errstate(all="ignore"):  # a constant column has no correlation
            gaps = np.nan_to_num(np.abs(np.corrcoef(rows.T) - np.corrcoef(np.concatenate(draws).T)))
        np.fill_diagonal(gaps, -1)
        pair, panel = list(np.unravel_index(gaps.argmax(), gaps.shape)), axes.flat[shown]
        for points, shade in ((draws[0], colour), (rows, "black")):
            panel.plot(*points[:_MOST_POINTS, pair].T, ".", color=shade, markersize=3, alpha=0.4)
        panel.set(xlabel=literal(columns[pair[0]], 32), ylabel=literal(columns[pair[1]], 32))
    for panel in axes.flat[n_panels:]:
        panel.set_visible(False)
    figure.suptitle(f"Data against the fitted model: p = {p_value:.3g}")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def data_over_band(
    places: np.ndarray, data: np.ndarray, draws: np.ndarray, labels: Sequence[object], p_value: float
) -> Figure:
    """A panel for each of `labels` after the first, which names `places`.

    Shapes: places (n,); data (runs, n, panels); draws (sets, n, panels).
    """
    shown, colour, order = min(data.shape[-1], _MOST_COLUMNS), METHOD_COLOURS["otp"], places.argsort(kind="stable")
    figure, axes = canvas(shown, 1, 6.0, 1.0 + 2.4 * shown)
    low, middle, high = np.quantile(draws[:, order], [0.025, 0.5, 0.975], axis=0)
    for index, panel in enumerate(axes.flat):
        panel.fill_between(
            places[order], low[:, index], high[:, index], color=colour, alpha=0.3, lw=0, label="95% band"
        )
        panel.plot(places[order], middle[:, index], color=colour, label="the model's median")
        panel.plot(np.tile(places, len(data)), data[..., index].ravel(), ".", color="black", label="data")
        panel.set(xlabel=literal(labels[0], 32), ylabel=literal(labels[index + 1], 32))
    figure.suptitle(f"Data over the fitted model: p = {p_value:.3g}")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
