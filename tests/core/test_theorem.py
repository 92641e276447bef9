"""Theorem 1: our objective, minimised over backward maps, against POT's cost between the two distributions of rows."""

from itertools import product
from pathlib import Path

import ot
import pytest

from otpdag.report.verdicts import verdicts
from scripts import theorem


def transport_between_rows(case):
    rows = case.rows.numpy()
    model = case.prior.numpy() @ (case.outputs.numpy()[:, None] == rows).all(-1)
    return ot.emd2(case.data.numpy(), model, (rows[:, None] != rows).sum(-1).astype(float))


@pytest.mark.parametrize(("seed", "n_observed"), list(product(range(3), (1, 2, 3))))
def test_equality_holds_for_a_joint_map(seed, n_observed):
    case = theorem.random_case(n_observed, seed)
    transport, per_node = transport_between_rows(case), theorem.least_objective(case, joint=False)
    assert [theorem.least_objective(case, joint=True), theorem.transport_cost(case)] == pytest.approx([transport] * 2)
    assert per_node == pytest.approx(transport) if n_observed == 1 else per_node <= transport + 1e-9


def test_two_coins_break_it_for_per_node_maps():
    found = [theorem.least_objective(theorem.two_coins(), joint) for joint in (True, False)]
    assert found == pytest.approx([0.5, 0], abs=1e-9)


def test_the_verdict_comes_from_records():
    def row():
        return verdicts(Path("results")).panels[0].rows[0]

    assert row()["verdict"] == "not run"
    theorem.write_records(Path("results"))
    assert row()["verdict"] == "holds in part"
    assert "as in the paper: 10 of 16 graphs. With one joint map: 16 of 16 graphs" in row()["scores"]
