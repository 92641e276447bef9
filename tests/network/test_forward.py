"""Graphs by their draws: `otp_forward`, the default on curves, `check` and `robust`."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import otpdag
from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, Normal, Poisson
from otpdag.ot.line import transport_to_draws
from scripts.bench.curved_graphs import CURVES, curved_graph


def mixture(size=2):
    return DAG().hidden("z", Categorical(size)).observed("x", Normal(), ["z"]).observed("y", Normal(), ["z"])


def groups(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(4.0 * (rng.random((n_rows, 1)) < 0.3), 1, (n_rows, 2)), columns=["x", "y"])


def test_the_gradient_through_a_draws_law_is_that_of_weighted_transport():
    data, draws = torch.randn(1, 4000).double(), 0.5 * torch.randn(1, 8000).double() + 1
    tilt = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (cost := transport_to_draws(data, draws, tilt * draws[0])).backward()
    peer = [stats.wasserstein_distance(data[0], draws[0], None, (each * draws[0]).exp()) for each in (-0.01, 0, 0.01)]
    assert [cost.item(), tilt.grad.item()] == pytest.approx([peer[1], (peer[2] - peer[0]) / 0.02], rel=0.01)


def test_the_default_finds_curved_mechanisms_and_weighs_every_mode():
    graph = curved_graph(3)
    net = BayesianNetwork(graph.dag(), random_state=0).fit(graph.frame)
    assert net.converged_ and max(graph.errors_of(net.parameters_).values()) < 0.08
    line, rows = np.linspace(-4.5, 4.5, 301), graph.frame[:60]
    grid = np.stack(np.meshgrid(line, line)).reshape(2, -1)
    logs = stats.norm.logpdf(grid).sum(0) + 2 * np.log(line[1] - line[0])
    for name, (kind, roots) in graph.children.items():
        own = net.parameters_[name]
        logs = logs + stats.norm.logpdf(
            rows[[name]], own.gain.item() * CURVES[kind](np, *grid[roots]), own.log_noise.exp().item()
        )
    with pytest.warns(UserWarning, match="Monte Carlo"):
        assert net.score(rows) == pytest.approx(special.logsumexp(logs, 1).mean(), abs=0.1)
    assert net.summary().xs("gain", level="parameter")["se"].between(0.01, 0.3).all()


def test_a_forward_fit_takes_classes_counts_gaps_and_weights_and_gives_intervals():
    rng = np.random.default_rng(0)
    ill = rng.random(1500) < 0.3
    frame = pd.DataFrame(
        {
            "fever": rng.normal(37 + 2 * ill, 0.4),
            "visits": rng.poisson(1 + 5 * ill),
            "cough": 1.0 * (rng.random(1500) < 0.2 + 0.5 * ill),
        }
    )
    # At most 1, since a row that counted twice would make the data noisier than the model says.
    frame, weights = frame.mask(rng.random(frame.shape) < 0.1), (1 + ill) / 2
    dag = (
        DAG()
        .hidden("z", Bernoulli())
        .observed("fever", Normal(), ["z"])
        .observed("visits", Poisson(), ["z"])
        .observed("cough", Bernoulli(), ["z"])
    )
    forward, exact = (
        BayesianNetwork(dag, method=each, random_state=0).fit(frame, sample_weight=weights)
        for each in ("otp_forward", "otp")
    )
    ours, theirs = (each.summary().drop("z").sort_values("estimate") for each in (forward, exact))
    assert forward.converged_ and (np.abs(ours["estimate"].values - theirs["estimate"].values) < 2.5 * ours["se"]).all()
    assert (ours["se"] / theirs["se"].values).between(0.7, 2.5).all()
    forward.save("model")
    assert otpdag.load("model").intervals().equals(forward.intervals())


class Sensor(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.log_noise = torch.nn.Parameter(torch.tensor(gain)), torch.nn.Parameter(torch.zeros(()))

    def forward(self, z):
        return self.gain * z + self.log_noise.exp() * torch.randn_like(z)


def test_a_mechanism_that_draws_under_a_hidden_parent_has_the_right_noise():
    rng, dag = np.random.default_rng(0), DAG().hidden("z", Normal(0, 1))
    frame = pd.DataFrame(rng.normal(2 * rng.normal(size=(4000, 1)), 0.5, (4000, 3)), columns=[*"abc"])
    for name in frame:
        dag.observed(name, Normal(), ["z"], Sensor())
    found = BayesianNetwork(dag, random_state=0).fit(frame).parameters_
    assert np.mean([found[name].log_noise.exp().item() for name in frame]) == pytest.approx(0.5, rel=0.02)


def test_a_forward_fit_that_fails_says_so():
    with pytest.warns(ConvergenceWarning, match="plainly unlike the data"):
        assert not BayesianNetwork(mixture(1), method="otp_forward", random_state=0).fit(groups(1000)).converged_


def test_check_passes_a_right_graph_and_names_what_a_wrong_one_lacks():
    rng, frame = np.random.default_rng(1), groups(500)
    BayesianNetwork(mixture(), random_state=0).fit(frame).save("model")
    net = otpdag.load("model")
    assert min(net.check(frame[::-1]).p_value, net.check(groups(500, 2)).p_value) > 0.01
    assert net.check(frame + np.array([0.5, 0])).p_value <= 0.01  # new rows are not fitted away
    frame = pd.DataFrame(rng.normal(size=(500, 4)), columns=[*"abcd"])
    frame["d"] += frame["b"]
    dag = DAG()
    for name in frame:
        dag.observed(name, Normal())
    check = BayesianNetwork(dag).fit(frame).check(frame)
    assert check.p_value <= 0.01 and check.worst[0] == ("b", "d")
    assert check.plot("check.png").axes[3].lines[0].get_ydata()[-1] == pytest.approx(frame["d"].quantile(0.995))


@pytest.mark.parametrize("spread", [1, 40], ids=["crowd", "scattered"])
def test_far_rows_do_not_move_a_robust_mixture(spread):
    clean = groups(450)
    frame = pd.concat([clean, pd.DataFrame(np.random.default_rng(0).normal(100, spread, (50, 2)), columns=["x", "y"])])
    BayesianNetwork(mixture(), robust=True, random_state=0).fit(frame).save("model")
    net, plain = otpdag.load("model"), BayesianNetwork(mixture(), random_state=0).fit(clean)
    assert np.flatnonzero(net.outliers_).tolist() == list(range(450, 500))
    np.testing.assert_allclose(*(np.sort(each.parameters_["x"]["mean"]) for each in (net, plain)), atol=0.01)
    assert net.check(frame).p_value <= 0.01 < net.check(frame[~net.outliers_]).p_value


def test_a_far_group_that_has_its_own_class_is_kept():
    frame = pd.concat([groups(450), 100 + groups(50) % 1 + np.random.default_rng(0).normal(size=(50, 2))])
    assert not BayesianNetwork(mixture(3), robust=True, random_state=0).fit(frame).outliers_.any()


def test_gaps_that_depend_on_a_seen_column_do_not_bias_a_forward_fit_or_its_check():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := rng.normal(size=1500)), "y": rng.normal(1 + 2 * x)})
    frame.loc[rng.logistic(size=1500) < 3 * x, "y"] = np.nan
    dag = DAG().observed("x", Normal()).observed("y", Normal(), ["x"])
    net = BayesianNetwork(dag, method="otp_forward", random_state=0).fit(frame)
    assert net.parameters_["y"].values[0] == pytest.approx([1, 2, 1], abs=0.15) and net.check(frame).p_value > 0.01


def test_a_sign_that_shows_only_in_three_columns_is_found_and_a_collapsed_noise_is_widened():
    class Curve(torch.nn.Module):
        def __init__(self, curve, gain):
            super().__init__()
            self.curve, self.values = curve, torch.nn.Parameter(torch.tensor([gain, np.log(0.1)]))

        def forward(self, *parents):
            return torch.distributions.Normal(self.values[0] * self.curve(*parents), self.values[1].exp())

    first, second = torch.randn(2, 400).double()
    frame = pd.DataFrame({"a": 2 * first.tanh(), "b": second.tanh(), "gap": (first - second).abs()})
    dag = DAG().hidden("y", Normal(0, 1)).hidden("z", Normal(0, 1))
    dag.observed("a", Normal(), ["y"], Curve(torch.tanh, 2.0)).observed("b", Normal(), ["z"], Curve(torch.tanh, -1.0))
    dag.observed("gap", Normal(), ["y", "z"], Curve(lambda y, z: (y - z).abs(), 1.0))
    module, _ = BayesianNetwork(dag, random_state=0).prepare(frame + 0.1 * torch.randn(400, 3).numpy())
    module.model.mechanisms["gap"].module.values.data[1] = np.log(1e-6)
    module.widen()
    with torch.no_grad():
        module._choose_signs()
    a, b, gap = (module.model.mechanisms[name].module.values.detach() for name in frame)
    assert a[0] * b[0] == pytest.approx(2) and gap[0] == pytest.approx(1, abs=0.01)
    assert gap[1].exp() == pytest.approx(0.05 * frame["gap"].std(), rel=0.15)


def test_a_finish_that_does_worse_is_dropped():
    graph = curved_graph(3, 100)
    module, _ = BayesianNetwork(graph.dag(), random_state=0).prepare(graph.frame)
    module.memory.before = before = torch.nn.utils.parameters_to_vector(module.free).detach()
    module._move_to(before + 5)
    module.finish()
    assert torch.equal(torch.nn.utils.parameters_to_vector(module.free), before)


def steep_line(slope, n_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := rng.normal(size=n_rows)), "y": rng.normal(slope * x)})
    return DAG().input("x").observed("y", Normal(), ["x"]), frame


def test_errors_by_transport_are_conditional_on_the_inputs():
    dag, frame = steep_line(100, 1000)
    forward, exact = (
        BayesianNetwork(dag, method=name, random_state=0).fit(frame).summary() for name in ("otp_forward", "otp")
    )
    assert (forward["se"] / exact["se"]).between(0.8, 2).all()
    assert ((forward["estimate"] - exact["estimate"]).abs() < 2.5 * forward["se"]).all()


def test_outliers_are_judged_by_their_residuals_given_the_inputs():
    dag, frame = steep_line(20, 500)
    frame.loc[:19, "y"] -= 40 * np.sign(frame["x"][:20])  # still inside the column's range
    net = BayesianNetwork(dag, robust=True, random_state=0).fit(frame)
    assert np.flatnonzero(net.outliers_).tolist() == list(range(20))
    assert net.parameters_["y"]["sd"].item() == pytest.approx(1, abs=0.1)
