from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal, poisson

from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, Normal, Poisson, load
from otpdag.io import networks
from otpdag.network.answers.metrics import parameter_errors

pytestmark = pytest.mark.filterwarnings("ignore:This score is a Monte Carlo")


@pytest.mark.parametrize(
    ("make", "method"), list(product([networks.coin, networks.mixture], ["otp", "otp_amortised", "batch_em"]))
)
def test_recovers_identifiable_parameters(make, method):
    benchmark = make()
    fitted = BayesianNetwork(benchmark.dag, method=method, n_init=1, random_state=0).fit(
        benchmark.draw(10_000, np.random.default_rng(0))
    )
    errors = parameter_errors(benchmark.truth, fitted.parameters_)
    assert errors["probability_error"] < 0.03
    assert errors.get("mean_error", 0) < 0.1


@pytest.mark.parametrize(("method", "missing"), [("otp", 0.2), ("batch_em", 0)])
def test_mixed_families_come_back_in_the_users_units(clinic, method, missing):
    dag, frame = clinic
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < missing)
    fitted = BayesianNetwork(dag, method=method, n_init=1, max_steps=200, random_state=0).fit(frame)
    found = fitted.parameters_
    order = found["visits"]["rate"].to_numpy().argsort()
    np.testing.assert_allclose(found["visits"]["rate"][order], [1, 6], rtol=0.1)
    np.testing.assert_allclose(
        [found["cough"]["p"][order], found["ward"]["north"][order]], [[0.1, 0.8], [0.2, 0.8]], atol=0.06
    )
    np.testing.assert_allclose(found["fever"][["age", "sd"]], [[2e-4, 0.3]] * 2, rtol=0.25)
    np.testing.assert_allclose((found["fever"]["intercept"] + 5e8 * found["fever"]["age"])[order], [37, 39], atol=0.1)
    assert fitted.sample(5000)["age"].std() == pytest.approx(1000, rel=0.1)


@pytest.mark.stops_early
def test_scores_and_posteriors_with_gaps_match_enumeration():
    rng = np.random.default_rng(0)
    a, h, b, c = (rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in ((2,), (2, 3), (3, 2, 2), (2, 3, 3)))
    dag = DAG().observed("c", Categorical(3, c), ["b", "h"]).observed("b", Bernoulli(b[..., 1]), ["h", "a"])
    dag.hidden("h", Categorical(3, h), ["a"]).observed("a", Categorical(2, a))
    frame = pd.DataFrame(product([0, 1, np.nan], [0, 1, np.nan], [2, np.nan]), columns=list("abc"))
    fitted, joint = BayesianNetwork(dag, max_steps=2).fit(frame), np.einsum("a,ah,hab,bhc->abch", a, h, b, c)
    by_row = np.array(
        [
            joint[tuple(slice(None) if np.isnan(v) else int(v) for v in row)].reshape(-1, 3).sum(0)
            for row in frame.to_numpy()
        ]
    )
    assert fitted.score_is_exact(frame)
    assert fitted.score(frame) == pytest.approx(np.log(by_row.sum(1)).mean())
    np.testing.assert_allclose(fitted.infer(frame)["h"], by_row / by_row.sum(1, keepdims=True))
    np.testing.assert_allclose(fitted.infer(frame[:1]), fitted.infer(frame)[:1])


def test_a_continuous_hidden_node_against_its_closed_form():
    benchmark = networks.factor()
    frame = benchmark.draw(3000, np.random.default_rng(0))
    fitted, test = BayesianNetwork(benchmark.dag, max_steps=250, n_init=1, random_state=0).fit(frame), frame[:400]
    means, loadings, noise = pd.concat([fitted.parameters_[name] for name in frame]).to_numpy().T
    covariance = np.outer(loadings, loadings) + np.diag(noise**2)
    score = fitted.score(test)
    assert score == pytest.approx(multivariate_normal(means, covariance).logpdf(test).mean())
    assert score > benchmark.log_density(test).mean() - 0.03
    np.testing.assert_allclose(
        fitted.infer(test)["z", "mean"], (test - means) @ np.linalg.solve(covariance, loadings), atol=0.02
    )
    np.testing.assert_allclose(fitted.infer(test[5:6]), fitted.infer(test)[5:6])
    with pytest.raises(ValueError, match="cannot enumerate.*'z'"):
        dag = DAG().hidden("z", Normal()).observed("x1", Poisson(), ["z"])
        BayesianNetwork(dag, method="batch_em").fit(frame.abs().round())


@pytest.mark.stops_early
def test_a_hidden_count_against_its_sum():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(rng.poisson(2, 500), 0.5)})
    dag = DAG().hidden("n", Poisson(2)).observed("y", Normal(), ["n"])
    fitted = BayesianNetwork(dag, max_steps=60, n_init=1, random_state=0).fit(frame)
    intercept, slope, sd = fitted.parameters_["y"].iloc[0]
    exact = sum(
        poisson.pmf(n, 2) * multivariate_normal(intercept + slope * n, sd**2).pdf(frame["y"]) for n in range(40)
    )
    assert fitted.score(frame) == pytest.approx(np.log(exact).mean(), abs=0.02)


class Logistic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return torch.distributions.Bernoulli(logits=self.weight * x**2)


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "batch_em"])
def test_a_users_likelihood_is_learned_and_saved_without_its_code(method):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, 3000)
    frame = pd.DataFrame({"x": x, "y": rng.random(3000) < 1 / (1 + np.exp(-0.6 * x**2))})
    dag = DAG().observed("x", Normal()).observed("y", Bernoulli(), ["x"], Logistic())
    fitted = BayesianNetwork(dag, method=method, max_steps=150, n_init=1, random_state=0).fit(frame)
    assert fitted.parameters_["y"].weight.item() == pytest.approx(0.6, abs=0.1)
    fitted.save("model")
    assert load("model", mechanisms={"y": Logistic()}).score(frame) == fitted.score(frame)
    with pytest.raises(ValueError, match="'y' has its own mechanism"):
        load("model")


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "otp_paper", "batch_em"])
def test_a_frozen_parameter_stays_while_the_others_move(method):
    dag = DAG().hidden("z", Bernoulli(0.25)).observed("x", Normal(sd=[2, 3]), ["z"])
    frame = pd.DataFrame({"x": np.arange(20.0)})
    one, three = (
        BayesianNetwork(dag, method=method, max_steps=n, random_state=0).fit(frame).parameters_ for n in (1, 3)
    )
    assert one["z"].equals(three["z"]) and one["x"]["sd"].equals(three["x"]["sd"])
    assert [three["z"]["p"][0], *three["x"]["sd"]] == pytest.approx([0.25, 2, 3])
    assert not one["x"]["mean"].equals(three["x"]["mean"])


@pytest.mark.stops_early
def test_a_category_first_seen_at_test_time():
    train, test = pd.DataFrame({"c": ["a", "b"]}), pd.DataFrame({"c": ["zebra"]})
    assert (
        -10
        < BayesianNetwork(DAG().observed("c", Categorical(["a", "b", "zebra"])), max_steps=2).fit(train).score(test)
        < -2
    )
    with pytest.raises(ValueError, match="zebra"):
        BayesianNetwork(DAG().observed("c", Categorical(2)), max_steps=2).fit(train).score(test)


def thirty_parents():
    dag = DAG().observed("x", Bernoulli(), [f"h{index}" for index in range(30)])
    for index in range(30):
        dag.hidden(f"h{index}", Bernoulli())
    return dag


@pytest.mark.parametrize(
    ("dag", "message"),
    [
        (DAG().hidden("a", Normal(), ["x"]).observed("x", Normal(), ["a"]), "cycle: a -> x -> a"),
        (DAG().hidden("rain", Normal()).observed("x", Normal(), ["rian"]), "'rian'. Did you mean 'rain'"),
        (thirty_parents(), "table of 'x'"),
        (DAG().observed("y", Normal()), "'y' has no column"),
        (DAG().observed("x", Poisson()), "'x' must hold non-negative integers"),
        (DAG().observed("x", Bernoulli()), "'x'.*2.5"),
    ],
)
def test_bad_graphs_and_values_are_refused_by_name(dag, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(dag).fit(pd.DataFrame({"x": [1, 2.5]}))


def test_rows_of_weight_zero_change_nothing_and_every_call_takes_weights_as_fit_does():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := rng.normal(size=100)), "y": rng.normal(2 * x)})
    padded, weights = pd.concat([frame, frame[:20] * 0 + 9999999999]), np.repeat([1, 0], [100, 20])
    dag = DAG().observed("x", Normal()).observed("y", Normal(), ["x"])
    plain, weighted = (BayesianNetwork(dag, random_state=0).fit(*data) for data in ([frame], [padded, None, weights]))
    assert weighted.parameters_["y"].equals(plain.parameters_["y"])
    assert weighted.bic(padded, None, weights) == plain.bic(frame)
    assert weighted.summary(padded, None, weights).equals(plain.summary(frame))
