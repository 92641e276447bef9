"""Standard errors from the observed information (Efron & Hinkley 1978) and the delta method.

They apply to any model whose likelihood and its gradient can be computed. An estimate that lies on a boundary, or that
the data do not identify, gets a warning in place of a standard error.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from otpdag.errors import InputError
from otpdag.fit.boundaries import collapsed, directions_of_recession, flat
from otpdag.fit.coordinates import Coordinate, coordinates_of, difference
from otpdag.fit.curvature import Likelihood, Reading, curvatures, interactions, scores_of

MOST_PARAMETERS = 3000  # in one group that interacts; its information is a dense matrix, inverted in cubic time
# A direction is not identified if the correlation matrix of the scores has an eigenvalue below this along it. It must
# exceed the error of the finite differences, and a larger value would also reject weakly identified directions.
_NULL_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of some coordinates, each multiplied by its entry of `units`.

    A coordinate on a `boundary` is held fixed there. The columns of `unidentified` are directions about which the data
    say nothing.
    """

    coordinates: Sequence[Coordinate]
    steps: np.ndarray  # a suitable finite-difference step for each coordinate
    units: np.ndarray
    boundary: np.ndarray
    covariance: sparse.csr_array
    unidentified: sparse.csr_array


def standard_errors(likelihood: Likelihood) -> pd.DataFrame:
    """Invert the observed information, separately for each group of parameters that interact."""
    coordinates = coordinates_of(mechanism for reading in likelihood.readings for mechanism in reading.mechanisms)
    owners, links = interactions(likelihood, coordinates)
    blocks = connected_components(links)[1][owners]
    if len(blocks) and (size := np.bincount(blocks).max()) > MOST_PARAMETERS:
        raise InputError(f"The model has {size:,} linked parameters, and summary() takes up to {MOST_PARAMETERS:,}.")
    steps, information, prior = curvatures(likelihood, coordinates, owners, links)
    boundary = flat(likelihood, coordinates, information.diagonal()) | collapsed(coordinates)
    information += prior
    receding = directions_of_recession(likelihood, coordinates, information, np.where(boundary, -1, owners))
    alone = np.abs(receding).max(0, initial=0) > 0.99
    boundary |= (np.abs(receding[:, alone]) > 0.99).any(1)
    units = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    parts, places = [(np.zeros((boundary.sum(),) * 2), np.zeros((boundary.sum(), 0)))], [np.flatnonzero(boundary)]
    for block in np.unique(blocks[~boundary]):
        members = np.flatnonzero(blocks == block)
        places.append(interior := members[inner := ~boundary[members]])
        enough = likelihood.n_data > 3 * len(members)  # too few data would span too little, whatever the model
        scores = scores_of(likelihood, [coordinates[member] for member in members], steps[members]) if enough else None
        covariance, unknown = _inverse(
            information[interior][:, interior].toarray(), _null(scores, inner, units[interior]), units[interior]
        )
        # A direction is unidentified even if the fit has followed it to a boundary.
        ridges = _null(scores, np.ones_like(inner), units[members])[inner]
        ridges = ridges[:, (lengths := np.linalg.norm(ridges, axis=0)) > 1e-6] / lengths[lengths > 1e-6]
        parts.append((covariance, np.hstack([unknown, ridges])))
    order = np.concatenate(places).argsort()
    covariance, unidentified = (
        sparse.csr_array(sparse.block_diag(matrices))[order] for matrices in zip(*parts, strict=True)
    )
    receding = receding[:, ~alone] * units[:, None]
    unidentified = sparse.hstack([unidentified, receding / np.linalg.norm(receding, axis=0)], format="csr")
    return delta_errors(
        likelihood.readings, Uncertainty(coordinates, steps, units, boundary, covariance[:, order], unidentified)
    )


def delta_errors(readings: Sequence[Reading], uncertainty: Uncertainty) -> pd.DataFrame:
    """A frame of "estimate", "se" and "link", indexed by (node, given, parameter), by the delta method.

    The error is NaN for an estimate that lies on a boundary or is not identified.
    """
    places: dict[int, list[int]] = {}
    for place, coordinate in enumerate(uncertainty.coordinates):
        places.setdefault(id(coordinate.tensor), []).append(place)
    frames = []
    for reading in readings:
        parameters = (parameter for mechanism in reading.mechanisms for parameter in mechanism.parameters())
        indices = np.array([place for parameter in parameters for place in places.get(id(parameter), ())], int)
        frame, jacobian = _read(
            reading, [uncertainty.coordinates[index] for index in indices], uncertainty.steps[indices]
        )
        boundary = uncertainty.boundary[indices]
        inner = np.where(boundary, 0, jacobian / uncertainty.units[indices])
        frame["se"] = np.sqrt(
            np.einsum("ip,ip->i", inner @ uncertainty.covariance[indices][:, indices].toarray(), inner).clip(0)
        )
        frame["boundary"] = np.square(jacobian[:, boundary]).sum(1) > np.square(jacobian[:, ~boundary]).sum(1)
        frame["boundary"] |= (frame["link"] == "logit") & (frame["estimate"] > 1 - 1e-9)
        overlap = np.linalg.norm(inner @ uncertainty.unidentified[indices], axis=1)
        frame["unidentified"] = overlap > 1e-3 * np.linalg.norm(inner, axis=1)
        frames.append(frame[jacobian.any(1)])
    errors = pd.concat(frames)
    on_boundary, unknown = errors.pop("boundary"), errors.pop("unidentified")
    _warn(errors[on_boundary], "lie on a boundary, or have no data, and so have no standard error")
    _warn(errors[unknown & ~on_boundary], "are not identified by these data, or not at a maximum of the likelihood")
    errors.loc[on_boundary | unknown, "se"] = np.nan
    return errors


def _null(scores: np.ndarray | None, kept: np.ndarray, units: np.ndarray) -> np.ndarray:
    """In `units`, the directions of the `kept` coordinates that change no observation's likelihood."""
    if scores is None:
        return np.zeros((len(units), 0))
    lengths = np.linalg.norm(scores[kept], axis=1).clip(1e-150)
    eigenvalues, axes = np.linalg.eigh((scores[kept] @ scores[kept].T) / np.outer(lengths, lengths))
    axes[np.square(axes) < 100 * _NULL_EIGENVALUE] = 0  # rounding errors, which rescaling could magnify
    null = axes[:, eigenvalues < _NULL_EIGENVALUE] * (units / lengths)[:, None]
    return null / np.abs(null).max(0)


def _inverse(information: np.ndarray, null: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance in `units`, and the directions in which it does not exist.

    The scores show exactly whether a direction is identified. The curvature shows this only at a maximum.
    """
    basis = np.linalg.qr(null, mode="complete").Q
    null, rest = basis[:, : null.shape[1]], basis[:, null.shape[1] :]
    eigenvalues, axes = np.linalg.eigh(rest.T @ (information / np.outer(units, units)) @ rest)
    axes, positive = rest @ axes, eigenvalues > 1e-9
    return axes[:, positive] / eigenvalues[positive] @ axes[:, positive].T, np.hstack([null, axes[:, ~positive]])


def _read(reading: Reading, coordinates: Sequence[Coordinate], steps: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """A node's parameters as the user sees them, and their Jacobian in the coordinates."""
    table = reading.read()
    jacobian = np.zeros((table.size, len(coordinates)))
    for place, (coordinate, step) in enumerate(zip(coordinates, steps[:, None], strict=True)):
        jacobian[:, place] = difference(lambda: reading.read().to_numpy(copy=True).ravel(), [coordinate], step) / step
    frame = long_form(reading.node, table).to_frame("estimate")
    return frame.assign(link=list(reading.links(table)) * len(table)), jacobian


def long_form(node: str, table: pd.DataFrame) -> pd.Series:
    """A node's table of parameters as a series, indexed by (node, given, parameter)."""
    keys = [key if isinstance(key, tuple) else (key,) for key in table.index]
    given = [
        ", ".join(f"{name}={state}" for name, state in zip(table.index.names, key, strict=True) if name) for key in keys
    ]
    index = [(node, condition, str(column)) for condition in given for column in table.columns]
    return pd.Series(table.to_numpy().ravel(), pd.MultiIndex.from_tuples(index, names=["node", "given", "parameter"]))


def _warn(rows: pd.DataFrame, what: str) -> None:
    if len(rows):
        names = [f"{node}[{', '.join(filter(None, rest))}]" for node, *rest in rows.index[:8]]
        more = f", and {len(rows) - 8} more" if len(rows) > 8 else ""
        warnings.warn(f"These estimates {what}: {', '.join(names)}{more}.", stacklevel=4)
