"""Theorem 1, with the infimum over backward maps taken by a linear program and the left side by POT."""

from itertools import product

import numpy as np
import ot
import pytest
from scipy.optimize import linprog


def least_reconstruction_cost(data, cost, prior):
    """min E cost[x, h] over φ(h | x) that push `data` forward to `prior`."""
    n, m = cost.shape
    constraints = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(data, np.eye(m))])
    return linprog((data[:, None] * cost).ravel(), A_eq=constraints, b_eq=np.r_[np.ones(n), prior]).fun


def three_costs(data, prior, outputs):
    """W, and the infima for joint and per-node maps. `outputs` (H, nodes) is ψ; the cost is Hamming's."""
    states = np.array(list(product((0, 1), repeat=outputs.shape[1])))
    model = prior @ (outputs[:, None] == states).all(-1)
    transport = ot.emd2(data, model, (states[:, None] != states).sum(-1).astype(float))
    joint = least_reconstruction_cost(data, (states[:, None] != outputs).sum(-1), prior)
    per_node = sum(
        least_reconstruction_cost(np.bincount(column, data), np.arange(2)[:, None] != output, prior)
        for column, output in zip(states.T, outputs.T, strict=True)
    )
    return transport, joint, per_node


@pytest.mark.parametrize(("seed", "n_observed"), list(product(range(4), (1, 2, 3))))
def test_equality_holds_for_a_joint_map(seed, n_observed):
    rng = np.random.default_rng(seed)
    data, prior = rng.dirichlet(np.ones(2**n_observed)), rng.dirichlet(np.ones(6))
    transport, joint, per_node = three_costs(data, prior, rng.integers(0, 2, (6, n_observed)))
    assert joint == pytest.approx(transport)
    assert per_node == pytest.approx(transport) if n_observed == 1 else per_node <= transport + 1e-9


def test_two_coins_break_it_for_per_node_maps():
    assert three_costs(np.full(4, 0.25), np.full(2, 0.5), np.array([[0, 0], [1, 1]])) == pytest.approx((0.5, 0.5, 0))
