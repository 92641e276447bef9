"""Which estimates lie on a boundary of the parameter space, where the observed information gives no error.

Coordinates are logarithms or log-odds, so a variance or a probability of 0 lies at infinity.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from otpdag.core.families import MultivariateNormal
from otpdag.core.families.table import Table
from otpdag.fit.coordinates import Coordinate, displaced
from otpdag.fit.curvature import Likelihood, gradients

# Towards a boundary the likelihood's gain dies away exponentially. So a Newton step never gets shorter than
# `_LEAST_STEP`, and the curvature is a few times the gain that is left, which is at most a nat or two.
_LEAST_STEP, _MOST_CURVATURE = 0.02, 8.0
_OVERSHOOT = 4  # Newton steps, which pass any maximum that is not on a boundary


def flat(likelihood: Likelihood, coordinates: Sequence[Coordinate], information: np.ndarray) -> np.ndarray:
    """Coordinates that have gone so far that no datum speaks of them. A prior keeps them a little nearer."""
    logarithmic = np.array([coordinate.logarithmic for coordinate in coordinates], bool)
    return logarithmic & (information < 0.05 + 0.2 * min(likelihood.smoothing, 1))


def collapsed(coordinates: Sequence[Coordinate]) -> np.ndarray:
    """The coordinates of each law whose spread has fallen to its floor. A table's other rows are not among them."""

    def has_collapsed(table: Table, coordinate: Coordinate) -> bool:
        fallen = table.family.log_scales(table) < table.least_log_scale + 0.1  # type: ignore[operator]
        fallen = fallen.any(-1, keepdim=True) if isinstance(table.family, MultivariateNormal) else fallen
        fallen = fallen.view(*fallen.shape, *(1,) * (coordinate.tensor.ndim - fallen.ndim))
        return bool(fallen.expand_as(coordinate.tensor).flatten()[coordinate.index])

    tables = {table for coordinate in coordinates if isinstance(table := coordinate.mechanism, Table)}
    tables = {table for table in tables if table.collapsed()}
    return np.array([c.mechanism in tables and has_collapsed(c.mechanism, c) for c in coordinates], bool)


def directions_of_recession(
    likelihood: Likelihood, coordinates: Sequence[Coordinate], information: sparse.csr_array, owners: np.ndarray
) -> np.ndarray:
    """Unit directions, (coordinates, directions), along which the likelihood goes on rising however far one goes.

    They show a boundary that the fit has not quite reached, as in a Heywood case, and one that several coefficients
    reach together, as under quasi-separation. Each lies within one mechanism of `owners`, where -1 is none.
    """
    searched = np.flatnonzero([c.logarithmic and owner >= 0 for c, owner in zip(coordinates, owners, strict=True)])
    slope, directions = gradients(likelihood, coordinates).sum(0), [np.zeros((len(coordinates), 0))]
    for places in pd.Series(searched).groupby(owners[searched]).agg(list):
        bends, axes = np.linalg.eigh(information[places][:, places].toarray())
        for bend, axis in zip(bends, axes.T, strict=True):
            length = -(slope[places] @ axis) / max(abs(bend), 1e-300)
            if bend > _MOST_CURVATURE or abs(length) < _LEAST_STEP:
                continue
            step, moved = _OVERSHOOT * np.clip(length, -1, 1) * axis, [coordinates[place] for place in places]
            with displaced(moved, step):
                if gradients(likelihood, moved).sum(0) @ step < 0:
                    directions.append(np.bincount(places, axis, len(coordinates))[:, None])
    return np.hstack(directions)
