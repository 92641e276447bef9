"""Defaults on problems that k-means on the values gets wrong, and switching regressions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import otpdag
from otpdag import HMM, CategoricalHMM, GaussianHMM, Normal, Poisson, PoissonHMM
from otpdag.hmm.marginals import marginals
from scripts.bench import problems

KINDS = {"gaussian": GaussianHMM, "poisson": PoissonHMM, "categorical": CategoricalHMM}


@pytest.mark.parametrize(("method", "indices"), [("otp", range(2, 48, 5)), ("otp_amortised", [5, 40])])
def test_a_fit_is_as_likely_as_the_truth(method, indices):
    for problem in map(problems.chain, indices):
        model = KINDS[problem.kind](problem.n_states, method=method, random_state=0).fit(problem.values)
        assert model.score(problem.values) / len(problem.values) > problem.truth - 0.05


@pytest.mark.parametrize("index", [7, 11, 14, 15, 22])
def test_far_states_hide_no_near_ones_however_many_the_columns(index):
    problem = problems.wide_chain(index)
    model = GaussianHMM(problem.n_states, random_state=0).fit(problem.values)
    assert model.score(problem.values) / len(problem.values) > problem.truth - 0.05


def test_a_constant_stretch_is_a_state_and_is_named():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=200), [2] * 400, rng.normal(5, 1, 200)]
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        states = GaussianHMM(3, random_state=0).fit(values).predict(values)
    assert sorted(np.bincount(states)) == [200, 200, 400]


def test_an_empty_state_is_named():
    with pytest.warns(ConvergenceWarning, match=r"No data belong to the states \[1\]"):
        HMM(2, {"y": Poisson([2, 500])}).fit(pd.DataFrame({"y": [1, 2, 3] * 10}))


def test_the_amortised_map_parts_close_rates_beside_far_ones():
    rates = np.array([1, 8, 200, 260])
    counts = np.random.default_rng(0).poisson(np.tile(rates, 4).repeat(40))
    found = PoissonHMM(4, method="otp_amortised", random_state=0).fit(counts).lambdas_[:, 0]
    np.testing.assert_allclose(np.sort(found), rates, rtol=0.15)


def test_marginals_and_their_gradient_equal_a_plain_loop():
    logits = torch.randn(9, 3, 3, dtype=torch.float64, requires_grad=True)
    moves, states = logits.softmax(-1), [torch.tensor([1.0, 0, 0]).double()]
    for each in moves:
        states.append(states[-1] @ each)
    ours, plain = marginals(moves), torch.stack(states[1:])
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), logits, retain_graph=True) for each in (ours, plain))
    )


@pytest.mark.stops_early
def test_a_zero_that_is_set_by_hand_is_a_zero():
    model = CategoricalHMM(2, max_steps=2).fit([0, 1, 0, 1])
    model.startprob_, model.transmat_ = np.array([1 - 1e-20, 1e-20]), np.eye(2)
    model.emissionprob_ = np.array([[1.0, 0], [0.5, 0.5]])
    assert model.predict_proba([1])[0].tolist() == [0, 1]


@pytest.fixture(scope="module")
def autoregression():
    rng, states, values = np.random.default_rng(0), np.tile([0, 1], 5).repeat(50), [0.0]
    for state in states:
        values.append(rng.normal([1, 4][state] + [0.8, -0.3][state] * values[-1], [0.3, 1][state]))
    frame = pd.DataFrame({"y": values}).assign(lag=lambda each: each["y"].shift())
    frame.loc[100, "y"] = np.nan
    return frame, HMM(2, {"y": Normal()}, regressors={"y": ["lag"]}, smoothing=0, random_state=0).fit(frame)


def test_a_switching_autoregression_has_the_likelihood_of_its_parameters(autoregression):
    frame, model = autoregression
    table = model.parameters_["y"]
    np.testing.assert_allclose(table.sort_values("sd"), [[1, 0.8, 0.3], [4, -0.3, 1]], atol=0.3, rtol=0.1)
    densities = stats.norm.pdf(
        frame[["y"]], table["intercept"].values + frame[["lag"]].values * table["lag"].values, table["sd"]
    )
    message, total = model.startprob_, 0.0
    for each in np.nan_to_num(densities, nan=1):
        total += np.log(message @ each)
        message = message * each / (message @ each) @ model.transmat_
    assert model.score(frame) == pytest.approx(total) and model.n_parameters_ == 9
    assert model.summary().loc["y", "se"].between(0.005, 0.3).all()


def test_a_switching_regression_forecasts_samples_and_saves(autoregression):
    frame, model = autoregression
    future, table = pd.DataFrame({"lag": [3.0]}), model.parameters_["y"]
    forecast = model.forecast(frame, covariates=future)
    assert forecast["y", "mean"][1] == pytest.approx(forecast["state"].loc[1] @ (table["intercept"] + 3 * table["lag"]))
    with pytest.raises(ValueError, match="future values of lag"):
        model.forecast(frame)
    drawn, states = model.sample(2000, 0, covariates=pd.DataFrame({"lag": [50.0] * 2000}))
    np.testing.assert_allclose(drawn.groupby(states)["y"].mean(), table["intercept"] + 50 * table["lag"], atol=0.2)
    model.save("model")
    assert otpdag.load("model").score(frame) == model.score(frame)


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "otp_paper", "batch_em"])
def test_any_method_regresses_any_family(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    frame = pd.DataFrame(
        {"x": x, "n": rng.poisson(np.exp(x)), "bit": x > rng.normal(size=60), "label": rng.choice([*"abc"], 60)}
    )
    frame["size"] = rng.gamma(2, np.exp(x))
    emissions = {"n": Poisson(), "bit": otpdag.Bernoulli(), "label": otpdag.Categorical(), "size": otpdag.Gamma()}
    model = HMM(2, emissions, regressors=dict.fromkeys(emissions, "x"), method=method, max_steps=4, random_state=0).fit(
        frame
    )
    assert (
        list(model.parameters_["size"]) == ["intercept", "x", "shape"] and len(model.parameters_["label"].columns) == 4
    )
    assert np.isfinite(model.score(frame))
