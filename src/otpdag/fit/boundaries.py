"""Finds the estimates that lie on a boundary of the parameter space, where Wald standard errors do not hold.

Coordinates are logarithms or log-odds, so a variance or a probability of 0 lies at infinity. A boundary then shows as a
flat likelihood, or as a direction of recession (Geyer 2009).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from otpdag.core.families import MultivariateNormal
from otpdag.core.families.table import Table
from otpdag.fit.coordinates import Coordinate, displaced
from otpdag.fit.curvature import Likelihood, gradients

# A coordinate is flat if all the data hold less than this share of one observation's information about it. A larger
# value would deny a standard error to small probabilities that are truly positive.
_FLAT_INFORMATION = 0.05
# Towards a boundary, the gain in likelihood decays exponentially. A Newton step therefore stays longer than
# `_LEAST_STEP`, and the curvature is a few times the remaining gain, which is at most a nat or two. Only such
# directions are tested, since each test costs a gradient.
_LEAST_STEP, _MAX_CURVATURE = 0.02, 8.0
_OVERSHOOT = 4  # the test goes this many Newton steps ahead, which is past any maximum that is not on a boundary


def flat(likelihood: Likelihood, coordinates: Sequence[Coordinate], information: np.ndarray) -> np.ndarray:
    """Which coordinates the data say nothing about: they are nearly infinite, or their row of a table has no data."""

    def least(coordinate: Coordinate) -> float:
        table = coordinate.mechanism
        if coordinate.logarithmic:  # a prior holds it a little further from the boundary
            return _FLAT_INFORMATION + 0.2 * min(likelihood.smoothing, 1)
        if isinstance(table, Table) and coordinate.tensor is table.natural:
            return _FLAT_INFORMATION * min(
                1, _entry(table.family.information(table.natural, *table.extras), coordinate)
            )
        return -np.inf

    little = np.flatnonzero(information < _FLAT_INFORMATION + 0.2).tolist()
    return np.isin(np.arange(len(coordinates)), [at for at in little if information[at] < least(coordinates[at])])


def collapsed(coordinates: Sequence[Coordinate]) -> np.ndarray:
    """Which coordinates belong to a distribution whose spread has fallen to its floor."""

    def has_collapsed(table: Table, coordinate: Coordinate) -> bool:
        fallen = torch.as_tensor(table.family.log_scales(table)) < table.least_log_scale + 0.1
        if isinstance(table.family, MultivariateNormal):  # a column that is a function of others pins those too
            fallen = fallen | (fallen.unsqueeze(-1) & (table.get_parameter("root").tril(-1).abs() > 1e-6)).any(-2)
            fallen = fallen.unsqueeze(-1) | fallen.unsqueeze(-2) if coordinate.tensor.ndim == 3 else fallen
        return bool(_entry(fallen, coordinate))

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
    gradient, directions = gradients(likelihood, coordinates).sum(0), [np.zeros((len(coordinates), 0))]
    for places in pd.Series(searched).groupby(owners[searched]).agg(list):
        eigenvalues, axes = np.linalg.eigh(information[places][:, places].toarray())
        for eigenvalue, axis in zip(eigenvalues, axes.T, strict=True):
            length = -(gradient[places] @ axis) / max(abs(eigenvalue), 1e-300)
            if eigenvalue > _MAX_CURVATURE or abs(length) < _LEAST_STEP:
                continue
            step, moved = _OVERSHOOT * np.clip(length, -1, 1) * axis, [coordinates[place] for place in places]
            with displaced(moved, step):
                if gradients(likelihood, moved).sum(0) @ step < 0:
                    directions.append(np.bincount(places, axis, len(coordinates)).astype(float).reshape(-1, 1))
    return np.hstack(directions)


def _entry(values: Tensor, coordinate: Coordinate) -> float:
    """The coordinate's entry in `values`, which has one for each row, or each row and column, of its table."""
    values = values.detach().view(*values.shape, *(1,) * (coordinate.tensor.ndim - values.ndim))
    return float(values.expand_as(coordinate.tensor).flatten()[coordinate.index])
