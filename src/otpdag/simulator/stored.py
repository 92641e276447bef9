"""The intervals of a model file of format 2 or 3, which kept a linearisation and resampled its rows on it."""

from collections.abc import Iterable, Mapping

import numpy as np

from otpdag.forward.linearisation import nearest_within
from otpdag.forward.projections import Projections
from otpdag.forward.quantiles import bin_edges


def resampled_points(
    surface: Mapping[str, np.ndarray],
    rows: np.ndarray,
    resamples: Iterable[np.ndarray],
    point: np.ndarray,
    box: np.ndarray,
) -> list[np.ndarray]:
    projections, edges, curvature = Projections(rows), bin_edges(len(rows)), surface["curvature"]
    lines, quantiles = projections.slices.numpy() @ projections.standardised(rows).T, []
    for resample in resamples:
        ordered = np.sort(lines[:, resample])
        for line in np.flatnonzero((np.diff(ordered) == 0).mean(1) > 0.5):  # a line through the steps of tied values
            ends = np.flatnonzero(np.diff(ordered[line], append=np.inf))
            middles = ends - (np.diff(ends, prepend=-1) - 1) / 2
            ordered[line] = np.interp(np.arange(len(rows)), middles, ordered[line, ends])
        quantiles.append((np.add.reduceat(ordered, edges[:-1], 1) / np.diff(edges)).ravel())
    changes = quantiles - np.mean(quantiles, 0)
    changes = surface["weights"] * (changes - surface["links"] * np.roll(changes, 1, -1))
    variances, axes = np.linalg.eigh(curvature / curvature.max())
    shifts = np.linalg.solve(curvature, surface["slopes"] @ changes.T).T
    return [nearest_within(box, point + shift, axes / np.sqrt(variances.clip(1e-16))) for shift in shifts]
