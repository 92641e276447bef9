"""Hidden numbers and a user's own parameters have no column, and still a fit does not depend on units."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats
from torch import distributions, nn

from otpdag import DAG, BayesianNetwork, Gamma, Normal, Poisson

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SCHOOLS = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12.0], "s": [15, 10, 16, 11, 9, 11, 10, 18.0]})


class Measured(nn.Module):
    def forward(self, effect, error):
        return distributions.Normal(effect, error)


class Drawn(nn.Module):
    def forward(self, effect, error):
        return effect + error * torch.randn_like(effect)


class Exposed(nn.Module):
    def forward(self, rate, exposure):
        return distributions.Poisson(rate * exposure)


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.values = nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return distributions.Normal(self.values[0] + self.values[1] * x, self.values[2].exp())


def studies(mechanism, hidden=None, child=None):
    return DAG().input("s").hidden("t", hidden or Normal()).observed("y", child or Normal(), ["t", "s"], mechanism)


def fit(dag, frame, method="otp", **options):
    return BayesianNetwork(dag, method=method, random_state=0, **options).fit(frame)


def units(seed):
    rng = np.random.default_rng(seed)
    scale = 10.0 ** (rng.uniform(3, 6) * (-1) ** seed)
    return scale, scale * rng.uniform(-1e3, 1e3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("method", "mechanism"), [("otp", Measured), ("otp_amortised", Measured), ("otp_forward", Drawn)]
)
def test_a_hidden_effect_takes_the_same_steps_in_any_units(method, mechanism, seed):
    scale, shift = units(seed)
    plain, moved = (
        fit(studies(mechanism()), frame, method, max_steps=8).parameters_["t"].values[0]
        for frame in (SCHOOLS, SCHOOLS * scale + [shift, 0])
    )
    np.testing.assert_allclose((moved - [shift, 0]) / scale, plain, rtol=1e-2)


def test_a_hidden_rate_takes_the_same_steps_in_any_units():
    frame = pd.DataFrame({"s": [5.0, 9, 14, 7, 20, 11], "y": [3, 30, 21, 2, 55, 12]})
    dag = studies(Exposed(), Gamma(), Poisson())
    plain, moved = (fit(dag, frame * [k, 1], "otp_amortised", max_steps=8).parameters_["t"].values[0] for k in (1, 1e6))
    np.testing.assert_allclose(moved * [1e6, 1], plain, rtol=2e-2)


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.log_noise = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def forward(self, z):
        return distributions.Normal(self.gain * z, self.log_noise.exp())


@pytest.mark.parametrize("hidden", [Normal(0, 1), Normal()], ids=["frozen", "free"])
def test_mechanisms_under_a_hidden_number_start_in_their_columns_units(hidden):
    rng, scales = np.random.default_rng(0), np.array([1e6, 1e-6, 1e3])
    frame = pd.DataFrame(rng.normal(rng.normal(size=(200, 1)), 0.5, (200, 3)) * scales, columns=[*"abc"])
    dag = DAG().hidden("z", hidden)
    for name in frame:
        dag.observed(name, Normal(), ["z"], Gain())
    net = fit(dag, frame, "otp_amortised", max_steps=1)
    noises = [net.parameters_[name].log_noise.exp().item() for name in frame] / scales
    assert ((noises > 0.1) & (noises < 2)).all() and (net.sample(500)[[*"abc"]].std() / scales).between(0.3, 3).all()


def test_the_eight_schools_have_their_weighted_mean_and_a_spread_on_its_boundary():
    net, weights = fit(studies(Measured()), SCHOOLS, max_steps=100), SCHOOLS["s"] ** -2
    with pytest.warns(UserWarning, match=r"boundary.*t\[sd\]"):
        mean = net.summary().loc["t", "", "mean"]
    assert net.converged_ and net.parameters_["t"]["sd"][0] < 0.1
    expected = np.average(SCHOOLS["y"], weights=weights), weights.sum() ** -0.5
    assert (mean["estimate"], mean["se"]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("seed", "method"), list(enumerate(["otp", "otp_amortised", "otp_forward", "batch_em"])))
def test_a_users_regression_is_least_squares_in_any_units(method, seed):
    rng, (wide, left), (tall, low) = np.random.default_rng(seed), units(seed), units(seed + 1)
    y = rng.normal(1 + 2 * (x := rng.normal(size=200)), 0.5)
    frame = pd.DataFrame({"x": wide * x + left, "y": tall * y + low})
    net = fit(
        DAG().input("x").observed("y", Normal(), ["x"], Line()),
        frame,
        method,
        max_steps=5 if method == "batch_em" else 60,
    )
    intercept, slope, log_sd = net.parameters_["y"].values.tolist()
    line = np.polyfit(x, y, 1)
    found = [slope * wide / tall, (intercept + slope * left - low) / tall, np.exp(log_sd) / tall]
    assert found == pytest.approx([*line, np.std(y - np.polyval(line, x))], abs=0.1)


def test_a_chain_of_tied_hidden_states_reaches_the_maximum_of_a_dense_normal():
    """An AR(1) level under noise, in thousands, whose only anchor is its frozen first state."""
    rng, size = np.random.default_rng(0), 4

    def law(values):
        drift, persistence, log_step, offset, loading, log_noise = values
        carry = np.linalg.inv(np.eye(size) - persistence * np.eye(size, k=-1))
        root = loading * carry * np.r_[0.2, [np.exp(log_step)] * (size - 1)]
        mean = offset + loading * carry @ np.r_[1.1, [drift] * (size - 1)]
        return stats.multivariate_normal(mean, root @ root.T + np.exp(2 * log_noise) * np.eye(size))

    truth = [0.12, 0.85, np.log(0.06), 0, 1, np.log(0.11)]
    rows = law(truth).rvs(100, rng)
    dag = DAG().hidden("z0", Normal(1100, 200))
    for step in range(size):
        dag.observed(f"y{step}", Normal(), [f"z{step}"])
        if step:
            dag.hidden(f"z{step}", Normal(), [f"z{step - 1}"])
    frame = pd.DataFrame(1000 * rows).add_prefix("y")
    net = fit(dag.tie("z1", "z2", "z3").tie(*frame), frame, smoothing=0)
    best = -optimize.minimize(lambda values: -law(values).logpdf(rows).sum(), truth).fun
    assert net.converged_ and 100 * net.score(frame) + rows.size * np.log(1000) == pytest.approx(best, abs=1e-3)
