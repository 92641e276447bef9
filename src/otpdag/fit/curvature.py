"""A likelihood's curvature and scores, by differences that follow the sparsity of its graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor, nn

from otpdag.core.families.table import Table, tables_of
from otpdag.fit.coordinates import Coordinate, difference

_STEP_TRIALS = 3  # a parameter of a user's own mechanism may be in any units


@dataclass(frozen=True)
class Reading:
    """A node's parameters as the user sees them. `links` names the scale of each column's interval."""

    node: str
    mechanisms: Sequence[Any]
    read: Callable[[], pd.DataFrame]
    links: Callable[[pd.DataFrame], Sequence[str]]


@dataclass(frozen=True)
class Likelihood:
    """The tables of `model` are in standardised units, so that no step or threshold depends on the user's."""

    model: nn.Module
    readings: Sequence[Reading]
    backward: Callable[[], None]  # adds the gradient of the whole negative log-likelihood to each `grad`
    terms: Callable[[Tensor], Tensor]  # for each of some data, a term with the log-likelihood's slope in this parameter
    n_data: float
    smoothing: float
    cliques: Sequence[Sequence[nn.Module]] | None = None  # only mechanisms that share one interact; None: all do


def interactions(likelihood: Likelihood, coordinates: Sequence[Coordinate]) -> tuple[np.ndarray, sparse.csr_array]:
    """The number of each coordinate's mechanism, and which of those interact."""
    owners, keys = pd.factorize(np.array([id(next(each.mechanism.parameters())) for each in coordinates], int))
    numbers = {key: number for number, key in enumerate(keys)}
    links = sparse.lil_array((len(keys), len(keys)))
    links.setdiag(1)
    for clique in likelihood.cliques if likelihood.cliques is not None else [[each.mechanism for each in coordinates]]:
        members = list({numbers[key] for each in clique if (key := id(next(each.parameters(), each))) in numbers})
        links[np.ix_(members, members)] = 1
    return owners, links.tocsr()


def gradients(likelihood: Likelihood, coordinates: Sequence[Coordinate]) -> np.ndarray:
    """Of the negative log-likelihood and of the negative log-priors, (2, coordinates)."""
    likelihood.model.zero_grad()
    likelihood.backward()
    priors = {
        id(table.natural): table.family.prior_gradient(table).detach().flatten() * likelihood.n_data
        for table in tables_of(likelihood.model)
        if table.slopes is None and table.family.support in ("labels", "bits")
    }
    own = {id(each): each.grad.flatten() for each in likelihood.model.parameters() if each.grad is not None}
    parts = [{key: each.tolist() for key, each in found.items()} for found in (own, priors)]
    return np.array(
        [[part[id(c.tensor)][c.index] if id(c.tensor) in part else 0.0 for c in coordinates] for part in parts]
    )


def curvatures(
    likelihood: Likelihood, coordinates: Sequence[Coordinate], owners: np.ndarray, links: sparse.csr_array
) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
    """Of the likelihood and the priors: central differences of their gradients, at a step that suits each coordinate.

    Coordinates that change no gradient in common move together (Curtis et al. 1974), so a sparse graph takes few.
    """
    slopes = partial(gradients, likelihood, coordinates)
    colours, size = nx.greedy_color(nx.from_scipy_sparse_array(links @ links)), len(coordinates)
    turns = pd.DataFrame(
        {"colour": [colours[each] for each in owners], "slot": pd.Series(owners).groupby(owners).cumcount()}
    )
    steps = np.array([1e-4 * (1 if isinstance(c.mechanism, Table) else abs(c.value) or 1) for c in coordinates])
    found = [sparse.lil_array((size, size)) for _ in range(2)]
    for places in turns.groupby(["colour", "slot"]).indices.values():
        moved = [coordinates[each] for each in places]
        change = difference(slopes, moved, steps[places])
        longest = 1e-2 * np.abs([each.value for each in moved]).clip(1)
        for _ in range(_STEP_TRIALS):
            suitable = np.minimum(1e-3 / np.sqrt(np.abs(change[0, places] / steps[places]).clip(1e-300)), longest)
            if not (unsuited := (steps[places] < 0.01 * suitable) | (steps[places] > 30 * suitable)).any():
                break
            steps[places[unsuited]] = suitable[unsuited]
            change = difference(slopes, moved, steps[places])
        for place in places:
            felt = np.flatnonzero(np.isin(owners, links[[owners[place]]].indices))
            for matrix, each in zip(found, change, strict=True):
                matrix[place, felt] = each[felt] / steps[place]
    information, prior = (sparse.csr_array(each + each.T) / 2 for each in found)
    return steps, information, prior


def scores_of(likelihood: Likelihood, coordinates: Sequence[Coordinate], steps: np.ndarray) -> np.ndarray:
    def slope(each: Coordinate, step: np.ndarray) -> np.ndarray:
        return difference(lambda: likelihood.terms(each.tensor).numpy(), [each], step) / step

    return np.array([slope(each, step) for each, step in zip(coordinates, steps[:, None], strict=True)])
