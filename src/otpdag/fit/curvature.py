"""Computes a likelihood's Hessian and its scores by finite differences.

The Hessian uses the sparsity of the graph: coordinates that affect no gradient in common are moved together (Curtis,
Powell & Reid 1974).
"""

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

# How often a finite-difference step may be rescaled, since a parameter of a user's mechanism may be in any units. Each
# trial costs two gradients.
_STEP_TRIALS = 3


@dataclass(frozen=True)
class Reading:
    """A node's parameters as the user sees them. `links` names the scale of each column's interval."""

    node: str
    mechanisms: Sequence[Any]
    read: Callable[[], pd.DataFrame]
    links: Callable[[pd.DataFrame], Sequence[str]]


@dataclass(frozen=True)
class Likelihood:
    """A fitted model's likelihood, in the form that standard errors need.

    The tables of `model` are in standardised units, so that no step or threshold depends on the user's units.
    """

    model: nn.Module
    readings: Sequence[Reading]
    backward: Callable[[], None]  # adds the gradient of the whole negative log-likelihood to each `grad`
    terms: Callable[[Tensor], Tensor]  # per observation, a term whose derivative in this parameter is its score
    n_data: float
    smoothing: float
    cliques: Sequence[Sequence[nn.Module]] | None = None  # only mechanisms that share one interact; None: all do


def interactions(likelihood: Likelihood, coordinates: Sequence[Coordinate]) -> tuple[np.ndarray, sparse.csr_array]:
    """The index of each coordinate's mechanism, and the adjacency matrix of the mechanisms that interact."""
    owners, keys = pd.factorize(
        np.array([id(next(coordinate.mechanism.parameters())) for coordinate in coordinates], int)
    )
    numbers = {key: number for number, key in enumerate(keys)}
    links = sparse.lil_array((len(keys), len(keys)))
    links.setdiag(1)
    for clique in (
        likelihood.cliques if likelihood.cliques is not None else [[coordinate.mechanism for coordinate in coordinates]]
    ):
        members = list(
            {numbers[key] for mechanism in clique if (key := id(next(mechanism.parameters(), mechanism))) in numbers}
        )
        links[np.ix_(members, members)] = 1
    return owners, links.tocsr()


def gradients(likelihood: Likelihood, coordinates: Sequence[Coordinate]) -> np.ndarray:
    """The gradients of the negative log-likelihood and of the negative log-prior, of shape (2, coordinates)."""
    likelihood.model.zero_grad()
    likelihood.backward()
    priors = {
        id(table.natural): table.family.prior_gradient(table).detach().flatten() * likelihood.n_data
        for table in tables_of(likelihood.model)
        if table.slopes is None and table.family.support in ("labels", "bits")
    }
    of_likelihood = {
        id(parameter): parameter.grad.flatten()
        for parameter in likelihood.model.parameters()
        if parameter.grad is not None
    }
    parts = [{key: gradient.tolist() for key, gradient in by_tensor.items()} for by_tensor in (of_likelihood, priors)]
    return np.array(
        [[part[id(c.tensor)][c.index] if id(c.tensor) in part else 0.0 for c in coordinates] for part in parts]
    )


def curvatures(
    likelihood: Likelihood, coordinates: Sequence[Coordinate], owners: np.ndarray, links: sparse.csr_array
) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
    """The step chosen for each coordinate, and the Hessians of the negative log-likelihood and log-prior.

    They are central differences of the gradients. A graph colouring groups the coordinates that can move together.
    """
    gradient_now = partial(gradients, likelihood, coordinates)
    colours, size = nx.greedy_color(nx.from_scipy_sparse_array(links @ links)), len(coordinates)
    groups = pd.DataFrame(
        {"colour": [colours[owner] for owner in owners], "slot": pd.Series(owners).groupby(owners).cumcount()}
    )
    steps = np.array([1e-4 * (1 if isinstance(c.mechanism, Table) else abs(c.value) or 1) for c in coordinates])
    matrices = [sparse.lil_array((size, size)) for _ in range(2)]
    for places in groups.groupby(["colour", "slot"]).indices.values():
        moved = [coordinates[place] for place in places]
        change = difference(gradient_now, moved, steps[places])
        longest = 1e-2 * np.abs([coordinate.value for coordinate in moved]).clip(1)
        for _ in range(_STEP_TRIALS):
            suitable = np.minimum(1e-3 / np.sqrt(np.abs(change[0, places] / steps[places]).clip(1e-300)), longest)
            if not (unsuited := (steps[places] < 0.01 * suitable) | (steps[places] > 30 * suitable)).any():
                break
            steps[places[unsuited]] = suitable[unsuited]
            change = difference(gradient_now, moved, steps[places])
        for place in places:
            affected = np.flatnonzero(np.isin(owners, links[[owners[place]]].indices))
            for matrix, differences in zip(matrices, change, strict=True):
                matrix[place, affected] = differences[affected] / steps[place]
    information, prior = (sparse.csr_array(matrix + matrix.T) / 2 for matrix in matrices)
    return steps, information, prior


def scores_of(likelihood: Likelihood, coordinates: Sequence[Coordinate], steps: np.ndarray) -> np.ndarray:
    """The derivative of each observation's log-likelihood in each coordinate, of shape (coordinates, observations)."""

    def derivative(coordinate: Coordinate, step: np.ndarray) -> np.ndarray:
        return difference(lambda: likelihood.terms(coordinate.tensor).numpy(), [coordinate], step) / step

    return np.array(
        [derivative(coordinate, step) for coordinate, step in zip(coordinates, steps[:, None], strict=True)]
    )
