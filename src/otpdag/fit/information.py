"""Standard errors from the observed information, for any model whose likelihood and its gradient can be computed."""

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

MOST_PARAMETERS = 3000
_NULL = 1e-10  # an eigenvalue of the scores' correlations below which no datum tells two parameter sets apart


@dataclass(frozen=True)
class Uncertainty:
    """Of coordinates, in `units` of each. One on an `edge` is held there. Along `open_directions` nothing is known."""

    coordinates: Sequence[Coordinate]
    steps: np.ndarray  # that suit a difference
    units: np.ndarray
    edge: np.ndarray
    covariance: sparse.csr_array
    open_directions: sparse.csr_array


def standard_errors(likelihood: Likelihood) -> pd.DataFrame:
    """From the observed information. Groups of parameters that never interact are inverted apart."""
    coordinates = coordinates_of(each for reading in likelihood.readings for each in reading.mechanisms)
    owners, links = interactions(likelihood, coordinates)
    blocks = connected_components(links)[1][owners]
    if len(blocks) and (size := np.bincount(blocks).max()) > MOST_PARAMETERS:
        raise InputError(f"The model has {size:,} linked parameters, and summary() takes up to {MOST_PARAMETERS:,}.")
    steps, information, prior = curvatures(likelihood, coordinates, owners, links)
    edge = flat(likelihood, coordinates, information.diagonal()) | collapsed(coordinates)
    information += prior
    receding = directions_of_recession(likelihood, coordinates, information, np.where(edge, -1, owners))
    alone = np.abs(receding).max(0, initial=0) > 0.99
    edge |= (np.abs(receding[:, alone]) > 0.99).any(1)
    units = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    parts, places = [(np.zeros((edge.sum(),) * 2), np.zeros((edge.sum(), 0)))], [np.flatnonzero(edge)]
    for block in np.unique(blocks[~edge]):
        members = np.flatnonzero(blocks == block)
        places.append(own := members[inner := ~edge[members]])
        enough = likelihood.n_data > 3 * len(members)  # too few data would span too little, whatever the model
        scores = scores_of(likelihood, [coordinates[each] for each in members], steps[members]) if enough else None
        covariance, unknown = _inverse(information[own][:, own].toarray(), _null(scores, inner, units[own]), units[own])
        # A ridge that ends on a boundary is still a ridge.
        ridges = _null(scores, np.ones_like(inner), units[members])[inner]
        ridges = ridges[:, (lengths := np.linalg.norm(ridges, axis=0)) > 1e-6] / lengths[lengths > 1e-6]
        parts.append((covariance, np.hstack([unknown, ridges])))
    order = np.concatenate(places).argsort()
    covariance, open_directions = (
        sparse.csr_array(sparse.block_diag(each))[order] for each in zip(*parts, strict=True)
    )
    receding = receding[:, ~alone] * units[:, None]
    open_directions = sparse.hstack([open_directions, receding / np.linalg.norm(receding, axis=0)], format="csr")
    return delta_errors(
        likelihood.readings, Uncertainty(coordinates, steps, units, edge, covariance[:, order], open_directions)
    )


def delta_errors(readings: Sequence[Reading], known: Uncertainty) -> pd.DataFrame:
    """ "estimate", "se" and "link" by (node, given, parameter), by the delta method.

    An estimate on a boundary has no error. Nor has one that the data do not identify.
    """
    places: dict[int, list[int]] = {}
    for place, each in enumerate(known.coordinates):
        places.setdefault(id(each.tensor), []).append(place)
    frames = []
    for reading in readings:
        own = np.array(
            [place for m in reading.mechanisms for each in m.parameters() for place in places.get(id(each), ())], int
        )
        frame, jacobian = _read(reading, [known.coordinates[each] for each in own], known.steps[own])
        edge = known.edge[own]
        inner = np.where(edge, 0, jacobian / known.units[own])
        frame["se"] = np.sqrt(np.einsum("ip,ip->i", inner @ known.covariance[own][:, own].toarray(), inner).clip(0))
        frame["edge"] = np.square(jacobian[:, edge]).sum(1) > np.square(jacobian[:, ~edge]).sum(1)
        frame["edge"] |= (frame["link"] == "logit") & (frame["estimate"] > 1 - 1e-9)
        frame["open"] = np.linalg.norm(inner @ known.open_directions[own], axis=1) > 1e-3 * np.linalg.norm(
            inner, axis=1
        )
        frames.append(frame[jacobian.any(1)])
    found = pd.concat(frames)
    on_edge, unknown = found.pop("edge"), found.pop("open")
    _warn(found[on_edge], "lie on a boundary, or have no data, and so have no standard error")
    _warn(found[unknown & ~on_edge], "are not identified by these data, or not at a maximum of the likelihood")
    found.loc[on_edge | unknown, "se"] = np.nan
    return found


def _null(scores: np.ndarray | None, kept: np.ndarray, units: np.ndarray) -> np.ndarray:
    """In `units`, the directions of the `kept` coordinates that change no datum's likelihood."""
    if scores is None:
        return np.zeros((len(units), 0))
    lengths = np.linalg.norm(scores[kept], axis=1).clip(1e-150)
    strengths, axes = np.linalg.eigh((scores[kept] @ scores[kept].T) / np.outer(lengths, lengths))
    axes[np.square(axes) < 100 * _NULL] = 0  # rounding, which would pass for the direction beside a unit near 0
    null = axes[:, strengths < _NULL] * (units / lengths)[:, None]
    return null / np.abs(null).max(0)


def _inverse(information: np.ndarray, null: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In `units`: the covariance, and the directions in which there is none.

    Whether a direction is identified shows in the data's scores exactly, and in the curvature only at a maximum.
    """
    basis = np.linalg.qr(null, mode="complete").Q
    null, rest = basis[:, : null.shape[1]], basis[:, null.shape[1] :]
    bends, axes = np.linalg.eigh(rest.T @ (information / np.outer(units, units)) @ rest)
    axes, rising = rest @ axes, bends > 1e-9
    return axes[:, rising] / bends[rising] @ axes[:, rising].T, np.hstack([null, axes[:, ~rising]])


def _read(reading: Reading, coordinates: Sequence[Coordinate], steps: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    table = reading.read()
    jacobian = np.zeros((table.size, len(coordinates)))
    for place, (each, step) in enumerate(zip(coordinates, steps[:, None], strict=True)):
        jacobian[:, place] = difference(lambda: reading.read().to_numpy(copy=True).ravel(), [each], step) / step
    frame = long_form(reading.node, table).to_frame("estimate")
    return frame.assign(link=list(reading.links(table)) * len(table)), jacobian


def long_form(node: str, table: pd.DataFrame) -> pd.Series:
    keys = [key if isinstance(key, tuple) else (key,) for key in table.index]
    given = [
        ", ".join(f"{name}={state}" for name, state in zip(table.index.names, key, strict=True) if name) for key in keys
    ]
    index = [(node, each, str(column)) for each in given for column in table.columns]
    return pd.Series(table.to_numpy().ravel(), pd.MultiIndex.from_tuples(index, names=["node", "given", "parameter"]))


def _warn(rows: pd.DataFrame, what: str) -> None:
    if len(rows):
        names = [f"{node}[{', '.join(filter(None, rest))}]" for node, *rest in rows.index[:8]]
        more = f", and {len(rows) - 8} more" if len(rows) > 8 else ""
        warnings.warn(f"These estimates {what}: {', '.join(names)}{more}.", stacklevel=4)
