"""The moments of rows that share one distribution: quantiles along slices.

Transport on a line pairs quantiles in order, so the sum of their squared differences is the sliced W₂² distance. With
inverse-variance weights, this is the method of simulated quantiles (Dominicy and Veredas 2013).
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from otpdag.forward.moments import Moments
from otpdag.forward.projections import Projections

_MIXTURE_WEIGHT = 0.2  # beside a column's 1, since mixtures of columns largely repeat each other
_KNOTS = np.sin(np.linspace(0.14, np.pi / 2 - 0.14, 11)) ** 2  # quantile levels from 0.02 to 0.98
_FENCE = 8.0  # median absolute deviations, or 5.4 Normal standard deviations, beyond which a row is far


class Quantiles(Moments):
    """Each slice's quantile function, averaged over bins.

    Quantiles of tied values would answer a change of parameters in jumps. Such slices, and all if `smooth`, give the
    areas under their distribution function between knots instead. Those add up to W₁, and are means over rows.

    A `bounded` cost has all the statistics twice: of every row, and of the rows within the fences. The first set counts
    for less the worse it fits. So far rows have their full weight if the model can explain them, and
    otherwise little, while a parameter that only they tell of is still fitted to them.
    """

    def __init__(
        self,
        rows: np.ndarray,
        projections: Projections,
        labels: Sequence[Any],
        sets: np.ndarray,
        bounded: bool = False,
        smooth: bool = False,
    ) -> None:
        self.rows, self.projections, self.labels, self.bounded = rows, projections, list(labels), bounded
        slices, points = projections.slices.numpy(), projections.standardised(rows)
        deviations = np.median(np.abs(np.sinh(points)), 0)
        self.fences = np.arcsinh(_FENCE * np.where(deviations > 0, deviations, 0.5))
        self.far = (np.abs(points) > self.fences).any(-1)
        tied = smooth | ((np.diff(np.sort(slices @ points.T)) == 0).mean(1) > 0.5)
        self.by_bins, self.by_areas = slices[~tied], slices[tied]
        drawn = self.by_areas @ np.concatenate(projections.standardised(sets)).T
        self.knots = np.quantile(drawn, _KNOTS, axis=1, method="nearest")

        blocks = [
            np.r_[np.flatnonzero(~tied).repeat(len(bin_edges(count)) - 1), np.flatnonzero(tied).repeat(len(_KNOTS) + 1)]
            for count in [len(points), (~self.far).sum()][: 1 + bounded]
        ]
        self.owners, self.n_of_all = np.concatenate(blocks), len(blocks[0])
        self.chained = np.concatenate([np.diff(block, prepend=-1) == 0 for block in blocks])
        self.floor = tied[self.owners] * (0.3 / len(points)) ** 2  # an area moves by whole rows
        self.observed = self(rows[None])[0]

    def __call__(self, sets: np.ndarray) -> np.ndarray:
        points = self.projections.standardised(sets)
        if not self.bounded:
            return self._of_points(points)
        # As many rows as the data have within the fences, so that the bias of a sample's quantiles cancels.
        far = (np.abs(points) > self.fences).any(-1)
        places = np.arange((~self.far).sum()) % (~far).sum(1, keepdims=True).clip(1)
        near = np.take_along_axis(far.argsort(kind="stable"), places, 1)
        return np.hstack([self._of_points(points), self._of_points(np.take_along_axis(points, near[..., None], 1))])

    def emphasis(self, squares: np.ndarray) -> np.ndarray:
        emphasis = np.where(self.owners < len(self.projections.centre), 1, _MIXTURE_WEIGHT)
        if self.bounded:
            emphasis[: self.n_of_all] /= max(1, squares[: self.n_of_all].mean() / 2) ** 2
        return emphasis

    def picture(self, sets: np.ndarray) -> tuple[Any, ...]:
        return "data_against_draws", self.rows, sets, self.labels[: self.rows.shape[1]]

    def _of_points(self, points: np.ndarray) -> np.ndarray:
        edges, points = bin_edges(points.shape[1]), points.swapaxes(1, 2)
        bins = np.add.reduceat(np.sort(self.by_bins @ points), edges[:-1], -1) / np.diff(edges)
        if not (lines := self.by_areas @ points).size:
            return bins.reshape(len(points), -1)
        below = np.stack([np.minimum(lines, knot[:, None]).mean(-1) for knot in self.knots], -1)
        areas = np.diff(below, prepend=0, append=lines.mean(-1, keepdims=True)).round(12)
        return np.hstack([bins.reshape(len(points), -1), areas.reshape(len(points), -1)])


@cache
def bin_edges(n_rows: int) -> np.ndarray:
    """Bins narrow towards each end, where the last holds one row: an edge of the support tells the most."""
    middle = np.linspace(0, 1, 17)
    tails = expit(np.linspace(-1, 1, 19) * np.log(n_rows))
    return np.unique(np.round(n_rows * np.r_[middle, tails[np.abs(tails - 0.5) > 0.45]]).astype(int))
