import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from otpdag import (
    DAG,
    BayesianNetwork,
    Bernoulli,
    Categorical,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    load,
)


def fit(dag, frame, **options):
    return BayesianNetwork(dag, smoothing=0, random_state=0, **options).fit(frame)


def regression(frame, family):
    *inputs, outcome = frame
    dag = DAG().observed(outcome, family, inputs)
    for name in inputs:
        dag.observed(name, Normal())
    return fit(dag, frame)


def classes(frame, size):
    dag = DAG().hidden("z", Categorical(size))
    for name in frame:
        dag.observed(name, Bernoulli(), ["z"])
    return dag


def votes(n_rows, n_items, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((n_rows, n_items)) < np.where(rng.random((n_rows, 1)) < 0.3, 0.8, 0.2)).add_prefix(
        "x"
    )


def test_longleys_regression_is_least_squares():
    data = sm.datasets.longley.load_pandas()
    peer = sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
    ours = regression(data.exog.assign(y=data.endog), Normal()).summary().loc["y"].iloc[:-1]
    assert ours.to_numpy() == pytest.approx(np.column_stack([peer.params, peer.bse, peer.conf_int()]), rel=1e-3)


@pytest.mark.parametrize(
    ("family", "peer", "draw"),
    [
        (Poisson(), sm.Poisson, lambda rng, eta: rng.poisson(np.exp(eta))),
        (Bernoulli(), sm.Logit, lambda rng, eta: rng.binomial(1, special.expit(eta))),
        (
            NegativeBinomial(),
            sm.NegativeBinomial,
            lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
        ),
        (
            Categorical(),
            sm.MNLogit,
            lambda rng, eta: (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))).argmax(1),
        ),
    ],
)
def test_linear_models_agree_with_statsmodels(family, peer, draw):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(50, 10, 800), "b": rng.normal(size=800) * 1e-3})
    frame["y"] = draw(rng, 0.05 * frame["a"].to_numpy() - 2 + 400 * frame["b"].to_numpy())
    theirs = peer(frame["y"].to_numpy(), sm.add_constant(frame[["a", "b"]].to_numpy())).fit(
        disp=0, method="newton", maxiter=200
    )
    ours = regression(frame, family).summary().loc["y"]
    assert ours["estimate"].to_numpy() == pytest.approx(theirs.params.T.ravel(), rel=2e-3)
    assert ours["se"].to_numpy() == pytest.approx(theirs.bse.T.ravel(), rel=5e-3)


def gaussian_graph():
    """A hidden factor, a hidden class, and cells missing from nodes with children."""
    rng = np.random.default_rng(0)
    f, z = rng.normal(size=600), rng.random(600) < 0.4
    a = 2 * f + 6 * z + rng.normal(size=600)
    frame = pd.DataFrame({"a": a, "b": 0.5 * a - f + rng.normal(size=600), "c": 100 * f + rng.normal(7, 50, 600)})
    dag = DAG().hidden("f", Normal()).hidden("z", Categorical(2)).observed("a", Normal(), ["z", "f"])
    dag.observed("b", Normal(), ["a", "f"]).observed("c", Normal(), ["f"])
    return dag, frame.mask(rng.random(frame.shape) < 0.15).dropna(how="all")


def joint_laws(parameters):
    """For each class, its weight, and the mean and covariance of (f, a, b, c)."""
    (b,), (c,) = (parameters[name].to_dict("records") for name in "bc")
    for weight, a in zip(parameters["z"].iloc[0], parameters["a"].to_dict("records"), strict=True):
        spread = np.linalg.inv(np.eye(4) - [[0] * 4, [a["f"], 0, 0, 0], [b["f"], b["a"], 0, 0], [c["f"], 0, 0, 0]])
        root = spread * [1, a["sd"], b["sd"], c["sd"]]
        yield weight, spread @ [0, a["intercept"], b["intercept"], c["intercept"]], root @ root.T


def test_linear_gaussian_unknowns_are_integrated_exactly():
    dag, frame = gaussian_graph()
    fitted = fit(dag, frame)
    laws = list(joint_laws(fitted.parameters_))

    def density(row):
        seen = np.r_[False, ~np.isnan(row)]
        return sum(w * stats.multivariate_normal(m[seen], c[seen][:, seen]).pdf(row[seen[1:]]) for w, m, c in laws)

    assert fitted.score_is_exact(frame) and fitted.score_error(frame) == 0 and fitted.converged_
    assert fitted.score(frame) == pytest.approx(np.log([density(row) for row in frame.to_numpy()]).mean(), abs=1e-9)
    assert -fitted.history_["loss"].iloc[-1] - fitted.score(frame) == pytest.approx(
        (frame.notna() * np.log(frame.std(ddof=0))).sum(axis=1).mean(), abs=1e-5
    )
    _, mean, cov = laws[1]
    expected = mean[0] + cov[0, 2] / cov[2, 2] * (3 - mean[2]), np.sqrt(cov[0, 0] - cov[0, 2] ** 2 / cov[2, 2])
    assert fitted.query("f", given={"b": 3, "z": 1}).to_numpy() == pytest.approx(expected)
    b = fitted.parameters_["b"].iloc[0]
    assert fitted.query("b", do={"a": 4}).to_numpy() == pytest.approx(
        [b["intercept"] + 4 * b["a"], np.hypot(b["f"], b["sd"])]
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_of_vectors_reaches_scikit_learns_optimum_on_iris(seed):
    frame = load_iris(as_frame=True).data
    dag = DAG().hidden("z", Categorical(3)).observed("x", MultivariateNormal(list(frame)), ["z"])
    ours = BayesianNetwork(dag, smoothing=0, random_state=seed).fit(frame)
    peer = GaussianMixture(3, reg_covar=0, tol=1e-8, random_state=0).fit(frame)
    assert ours.bic(frame) == pytest.approx(peer.bic(frame), abs=0.02) and ours.aic(frame) == pytest.approx(
        peer.aic(frame), abs=0.02
    )
    table = ours.parameters_["x"].sort_values("sepal length (cm): mean").to_numpy()
    order = peer.means_[:, 0].argsort()
    assert table == pytest.approx(np.hstack([peer.means_, peer.covariances_[:, *np.triu_indices(4)]])[order], abs=2e-3)


@pytest.mark.stops_early
def test_a_collapsed_variance_is_reported():
    frame = pd.DataFrame({"x": np.r_[np.zeros(50), np.random.default_rng(0).normal(9, 1, 50)]})
    with pytest.warns(ConvergenceWarning, match="variance of x has collapsed"):
        assert not fit(DAG().hidden("z", Categorical(2)).observed("x", Normal(), ["z"]), frame).converged_


@pytest.mark.parametrize("method", ["otp", "batch_em", "otp_amortised"])
def test_weights_count_as_repeated_rows(method):
    frame = votes(2000, 4)
    table = frame.value_counts().reset_index()
    table.loc[len(table)] = [True] * 4 + [0]
    whole, weighted = (
        fit(classes(frame, 2), frame),
        BayesianNetwork(classes(frame, 2), smoothing=0, method=method, random_state=0),
    )
    weighted.fit(table, sample_weight=table["count"])
    assert weighted.bic(table, sample_weight=table["count"]) == pytest.approx(
        whole.bic(frame), abs=0.01 if method != "otp_amortised" else 20
    )
    if method == "otp":
        assert np.sort(weighted.summary()["se"]) == pytest.approx(np.sort(whole.summary()["se"]), rel=0.01)


def test_latent_class_errors_match_a_hand_written_likelihood():
    frame = votes(1000, 4)
    fitted = fit(classes(frame, 2), frame)
    summary = fitted.summary()

    def log_likelihood(theta):
        probs = np.where(frame.to_numpy()[..., None], theta[1:].reshape(4, 2), 1 - theta[1:].reshape(4, 2))
        return np.log(probs.prod(1) @ [1 - theta[0], theta[0]]).sum()

    covariance = np.linalg.inv(-sm.tools.numdiff.approx_hess(summary["estimate"].to_numpy()[1:], log_likelihood))
    assert summary["se"].to_numpy()[1:] == pytest.approx(np.sqrt(covariance.diagonal()), rel=5e-3)
    assert fitted.n_parameters_ == 9 and ((summary["low"] > 0) & (summary["high"] < 1)).all()
    fitted.save("model")
    assert load("model").summary().equals(summary)
    assert load("model").summary(frame).to_numpy() == pytest.approx(summary.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("smoothing", [0, 1])
def test_boundaries_and_unidentified_models_are_named(smoothing):
    frame = votes(1000, 2)
    with pytest.warns(UserWarning, match="not identified"):
        assert (
            BayesianNetwork(classes(frame, 2), smoothing=smoothing, random_state=0)
            .fit(frame)
            .summary()["se"]
            .isna()
            .all()
        )
    frame["x1"] &= frame["x0"]
    dag = DAG().observed("x0", Bernoulli()).observed("x1", Bernoulli(), ["x0"])
    with pytest.warns(UserWarning, match=r"boundary.*x1\[x0=0, p\]"):
        summary = BayesianNetwork(dag, smoothing=smoothing).fit(frame).summary()
    share = frame["x0"].mean()
    assert summary["se"].isna().tolist() == [False, True, False]
    assert summary["se"].iloc[0] == pytest.approx(np.sqrt(share * (1 - share) / 1000), rel=1e-3)


def test_discrete_queries_equal_brute_force():
    rng, parents = np.random.default_rng(0), {"a": "", "b": "a", "c": "ab", "d": "c", "e": "bd"}
    tables = {name: rng.dirichlet(np.ones(3), (3,) * len(own)) for name, own in parents.items()}
    dag = DAG()
    for name, own in parents.items():
        (dag.hidden if name == "b" else dag.observed)(name, Categorical(3, tables[name]), list(own))
    fitted = fit(dag, pd.DataFrame(rng.integers(3, size=(9, 5)), columns=list(parents)).drop(columns="b"))
    for target, seen, set_ in itertools.permutations(parents, 3):
        factors = [
            (np.eye(3)[2], name) if name == set_ else (tables[name], own + name) for name, own in parents.items()
        ]
        values, scopes = zip(*factors, (np.eye(3)[1], seen), strict=True)
        expected = np.einsum(f"{','.join(scopes)}->{target}", *values)
        assert fitted.query(target, {seen: 1}, {set_: 2}).to_numpy() == pytest.approx(expected / expected.sum())


def test_a_sampled_answer_and_score_report_their_error():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=500)})
    frame["y"] = rng.random(500) < special.expit(2 * frame["x"])
    fitted = regression(frame, Bernoulli())
    (mean, sd), (intercept, slope) = (fitted.parameters_[name].iloc[0] for name in "xy")
    grid = np.linspace(-6, 6, 2001)
    weights = stats.norm(mean, sd).pdf(grid) * special.expit(intercept + slope * grid)
    with pytest.warns(UserWarning, match="Monte Carlo error"):
        assert fitted.query("x", given={"y": True})["mean"] == pytest.approx(
            np.average(grid, weights=weights), abs=0.01
        )
    with pytest.warns(UserWarning, match="Its error is about"):
        score = fitted.score(gappy := pd.DataFrame({"x": [np.nan], "y": [1]}))
    assert abs(score - np.log(np.trapezoid(weights, grid))) < 4 * fitted.score_error(gappy) < 0.05
