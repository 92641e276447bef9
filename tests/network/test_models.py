"""Inputs, ties, traits, paths between hidden nodes, and what a graph's data cannot identify."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from scipy import optimize, special, stats

import otpdag
from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, MultivariateNormal, Normal


def fit(dag, frame, **options):
    return BayesianNetwork(dag, **{"random_state": 0, "smoothing": 0} | options).fit(frame)


def children(dag, frame, family, *parents):
    for name in frame:
        dag.observed(name, family, parents)
    return dag


def test_a_far_wide_group_does_not_merge_two_near_ones():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.r_[rng.normal(0, 1, 50), rng.normal(8, 1, 50), rng.normal(100, 10, 400)]})
    for method in ("otp", "otp_amortised", "otp_forward"):
        found = fit(children(DAG().hidden("z", Categorical(3)), frame, Normal(), "z"), frame, method=method)
        np.testing.assert_allclose(np.sort(found.parameters_["x"]["mean"]), [0, 8, 100], atol=1)


def test_item_response_reaches_the_maximum_by_gauss_hermite():
    rng = np.random.default_rng(0)
    truth = np.array([rng.normal(size=6), rng.uniform(0.7, 2, 6)])
    answers = 1.0 * (rng.random((800, 6)) < special.expit(truth[0] + rng.normal(size=(800, 1)) * truth[1]))
    answers[::9, 2] = np.nan
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)

    def loss(values):
        logits = values[:6] + nodes[:, None] * values[6:]
        logs = np.nan_to_num(answers) @ logits.T - ~np.isnan(answers) @ np.logaddexp(0, logits).T
        return -special.logsumexp(logs, 1, weights / weights.sum()).sum()

    frame = pd.DataFrame(answers).add_prefix("x")
    net = fit(children(DAG().hidden("ability", Normal()), frame, Bernoulli(), "ability"), frame, smoothing=1)
    assert net.score_is_exact(frame) and 800 * net.score(frame) == pytest.approx(
        -optimize.minimize(loss, truth.ravel()).fun, abs=0.01
    )
    assert net.n_parameters_ == 12 and net.summary()["se"].between(0.05, 0.6).all()


def test_paths_between_hidden_nodes_reach_the_maximum():
    rng = np.random.default_rng(0)

    def covariance(values):
        loadings = np.kron(np.eye(3), np.ones((3, 1))) * values[:9, None]
        paths = np.linalg.inv(np.eye(3) - [[0, 0, 0], [values[18], 0, 0], [*values[19:], 0]])
        return loadings @ paths @ paths.T @ loadings.T + np.diag(values[9:18] ** 2)

    truth = np.r_[rng.uniform(0.5, 1.2, 18), 0.8, 0.3, 0.9]
    frame = pd.DataFrame(rng.multivariate_normal(np.arange(9), covariance(truth), 150)).add_prefix("x")
    dag = DAG().hidden("a", Normal()).hidden("b", Normal(), ["a"]).hidden("c", Normal(), ["a", "b"])
    for index, name in enumerate(frame):
        dag.observed(name, Normal(), ["abc"[index // 3]])
    best = optimize.minimize(
        lambda each: -stats.multivariate_normal(frame.mean(), covariance(each)).logpdf(frame).sum(), truth
    )
    net = fit(dag, frame)
    assert net.score_is_exact(frame) and 150 * net.score(frame) == pytest.approx(-best.fun, abs=0.005)
    assert net.n_parameters_ == 30


@pytest.mark.parametrize("order", [1, 2])
def test_a_chain_with_gaps_has_the_likelihood_and_errors_of_its_dense_normal(order):
    rng, size = np.random.default_rng(0), 9
    values = rng.normal(size=(80, size)).cumsum(1)
    frame = pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < 0.25)
    dag = DAG()
    for index, name in enumerate(frame):
        dag.observed(name, Normal(), list(frame.columns[max(0, index - order) : index]))
    net = fit(dag, frame, n_init=1)
    summary = net.summary()
    patterns = [
        (np.array(seen), rows.to_numpy()) for seen, rows in frame.groupby([frame[name].notna() for name in frame])
    ]
    places = [(int(node[1]), name) for node, _, name in summary.index]

    def total(parameters):
        links, means, spreads = torch.zeros(size, size).double(), torch.zeros(size).double(), torch.zeros(size).double()
        for (node, name), value in zip(places, parameters, strict=True):
            target, index = (
                (links, (node, int(name[1]))) if name[0] == "x" else (spreads if name == "sd" else means, node)
            )
            target[index] = value
        inverse = (torch.eye(size) - links).inverse()
        mean, root = inverse @ means, inverse * spreads
        laws = (
            (torch.distributions.MultivariateNormal(mean[seen], root[seen] @ root[seen].T), rows[:, seen])
            for seen, rows in patterns
        )
        return sum(law.log_prob(torch.tensor(rows)).sum() for law, rows in laws)

    estimates = torch.tensor(summary["estimate"].to_numpy())
    assert 80 * net.score(frame) == pytest.approx(total(estimates).item())
    errors = (-torch.autograd.functional.hessian(total, estimates, vectorize=True)).inverse().diagonal().sqrt()
    np.testing.assert_allclose(summary["se"], errors, rtol=5e-3)


@pytest.mark.parametrize(("hidden", "count"), [("apart", 23), ("correlated", 23), ("nested", 21)])
def test_a_rotation_is_not_a_parameter(hidden, count, recwarn):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(200, 6))).add_prefix(
        "x"
    )
    dag = (
        DAG().hidden("both", MultivariateNormal(["a", "b"]))
        if hidden == "correlated"
        else DAG().hidden("a", Normal()).hidden("b", Normal())
    )
    for index, name in enumerate(frame):
        dag.observed(name, Normal(), ["a"] if hidden == "nested" and index < 3 else ["a", "b"])
    assert fit(dag, frame, max_steps=5).n_parameters_ == count
    assert not [each for each in recwarn if "identified" in str(each.message)]


@pytest.mark.stops_early
@pytest.mark.parametrize(("n_classes", "n_items", "open_count"), [(6, 3, 16), (3, 4, 1)])
def test_too_many_classes_are_named_by_fit_and_by_bic(n_classes, n_items, open_count):
    frame = pd.DataFrame(np.random.default_rng(0).random((200, n_items)) < 0.4).add_prefix("x")
    with pytest.warns(UserWarning, match=f"not identified: no data could pin down {open_count} of"):
        net = fit(children(DAG().hidden("z", Categorical(n_classes)), frame, Bernoulli(), "z"), frame, max_steps=5)
    with pytest.warns(UserWarning, match="not identified"):
        net.bic(frame)


@pytest.mark.stops_early
def test_a_frozen_zero_outweighs_any_evidence():
    dag = (
        DAG()
        .hidden("z", Bernoulli(0.5))
        .observed("t", Bernoulli([0, 0.5]), ["z"])
        .observed("x", Normal([0, 40], 1), ["z"])
    )
    net, evidence = fit(dag, pd.DataFrame({"t": [0, 1], "x": [0.0, 40]}), max_steps=2), {"t": 1, "x": 0.0}
    assert net.query("z", evidence)[0] == net.infer(pd.DataFrame([evidence]))["z", 0][0] == 0
    assert net.query("t", {"z": 0})[1] == 0
    with pytest.raises(ValueError, match="impossible"):
        net.query("x", {"t": 1, "z": 0})


@pytest.fixture
def trial():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.uniform(0, 50, 300), "site": rng.choice(["north", "south"], 300)})
    return frame.assign(y=rng.normal(1 + 0.1 * frame["dose"] + 2 * (frame["site"] == "south")))


def test_inputs_have_no_density_and_no_parameters(trial):
    Path("graph.yaml").write_text(
        "nodes: {dose: {input: true}, site: {input: yes}, y: {family: normal, parents: [dose, site]}}"
    )
    fit(DAG.from_yaml("graph.yaml"), trial).save("model")
    net, peers = (
        otpdag.load("model"),
        [sm.OLS.from_formula("y ~ dose", each).fit() for _, each in trial.groupby("site")],
    )
    assert 300 * net.score(trial) == pytest.approx(sum(each.llf for each in peers))
    assert net.n_parameters_ == 6 and list(net.parameters_) == ["y"]
    np.testing.assert_allclose(
        net.summary(trial).xs("dose", level="parameter")["se"], [each.bse["dose"] for each in peers], rtol=1e-3
    )
    assert net.query("y", {"dose": 10, "site": "north"})["mean"] == pytest.approx(peers[0].params @ [1, 10])
    assert net.sample(inputs=trial)[["dose", "site"]].values.tolist() == [
        pytest.approx(list(each)) for each in trial[["dose", "site"]].values
    ]
    with pytest.raises(ValueError, match="depends on the inputs site"):
        net.query("y", {"dose": 10})
    with pytest.raises(ValueError, match="input 'dose' is missing in row 0"):
        net.score(trial.assign(dose=np.nan))


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "otp_paper", "otp_forward", "batch_em"])
def test_every_method_takes_inputs_above_a_class_and_ties(trial, method):
    dag = DAG().input("dose").input("site").hidden("z", Categorical(2), ["dose", "site"])
    dag = children(dag, ["y", "w"], Normal(), "z").tie("y", "w")
    net = fit(dag, trial.assign(w=trial["y"][::-1].values + 1), method=method, max_steps=3)
    assert net.parameters_["y"].equals(net.parameters_["w"]) and net.n_parameters_ == 8
    assert list(net.sample(2)) == ["dose", "site", "z", "y", "w"]


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return torch.distributions.Normal(self.values[0] + self.values[1] * x, self.values[2].exp())


@pytest.mark.parametrize("own", [False, True])
def test_tied_regressions_are_one_regression_on_all_the_rows(own):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(3, 2, 200)})
    frame[["x", "y"]] = rng.normal(1 + 2 * frame, 0.5)
    dag = DAG().input("a").input("b")
    for name, parent in ("xa", "yb"):
        dag.observed(name, Normal(), [parent], Line() if own else None)
    fit(dag.tie("x", "y"), frame, method="batch_em" if own else "otp", n_init=1).save("model")
    net = otpdag.load("model", {"y": Line()} if own else None)
    peer = sm.OLS(np.r_[frame["x"], frame["y"]], sm.add_constant(np.r_[frame["a"], frame["b"]])).fit()
    assert 200 * net.score(frame) == pytest.approx(peer.llf, abs=1e-3) and net.n_parameters_ == 3
    for name in "xy":
        np.testing.assert_allclose(
            net.summary(frame).loc[name][:2], np.c_[peer.params, peer.bse, peer.conf_int()], rtol=0.01
        )


def test_ties_put_two_hidden_nodes_on_one_scale():
    rng, dag = np.random.default_rng(0), DAG().hidden("before", Normal()).hidden("after", Normal())
    frame = pd.DataFrame(rng.normal(rng.normal([0, 2], [1, 2], (2000, 2)).repeat(3, 1), 0.5), columns=[*"abcdef"])
    for first, second in zip("abc", "def", strict=True):
        dag.observed(first, Normal(), ["before"]).observed(second, Normal(), ["after"]).tie(first, second)
    assert fit(dag, frame, n_init=1).parameters_["after"].abs().values[0] == pytest.approx([2, 2], rel=0.08)


def test_nodes_that_cannot_be_tied_are_named():
    dag = (
        DAG()
        .observed("a", Normal())
        .observed("b", Bernoulli())
        .observed("c", Normal(), ["a"])
        .observed("d", Normal(), ["b"])
    )
    with pytest.raises(ValueError, match="'a' and 'b' cannot be tied"):
        dag.tie("a", "b")
    with pytest.raises(ValueError, match="only one of their parents"):
        fit(dag.tie("c", "d"), pd.DataFrame([[0, 1, 2, 3]], columns=[*"abcd"]))
