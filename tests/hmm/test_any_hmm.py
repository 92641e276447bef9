import itertools

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess

from otpdag import (
    HMM,
    Bernoulli,
    Categorical,
    CategoricalHMM,
    GaussianHMM,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    PoissonHMM,
    load,
)

RNG = np.random.default_rng(0)
STATES, LENGTHS = (RNG.random(600) < 0.08).cumsum() % 2, [400, 200]
X = (RNG.normal(size=(600, 2)) * (1 + STATES[:, None]) @ [[1, 0.6], [0, 1]] + 4 * STATES[:, None]) * [1, 3] + 50


def mixed_frame(n_steps=600):
    rng, states = np.random.default_rng(1), [0]
    drive = rng.normal(10, 2, n_steps)
    for each in drive[:-1]:
        states.append(int(rng.random() < special.expit(4 * states[-1] - 2 + 0.5 * (each - 10))))
    states = np.array(states)
    frame = pd.DataFrame(rng.normal(size=(n_steps, 3)) + 2 * states[:, None], columns=["u", "v", "w"])
    frame["count"] = rng.negative_binomial(3, 3 / (5 + 10 * states))
    frame["label"] = np.array(["a", "b", "c"])[rng.integers(2, size=n_steps) + states]
    frame["bit"] = (rng.random(n_steps) < 0.2 + 0.5 * states).astype(float)
    return frame.mask(rng.random(frame.shape) < 0.05).assign(drive=drive), states


MIXED = {
    "uv": MultivariateNormal(["u", "v"]),
    "w": Normal(),
    "count": NegativeBinomial(),
    "label": Categorical(),
    "bit": Bernoulli(),
}


@pytest.mark.parametrize("kind", ["diag", "full", "spherical", "tied"])
def test_a_gaussian_hmm_agrees_with_hmmlearn(kind):
    ours = GaussianHMM(2, covariance_type=kind, smoothing=0, random_state=0).fit(X, LENGTHS)
    peer = hmm.GaussianHMM(2, kind, covars_prior=0, n_iter=500, tol=1e-8, random_state=0).fit(X, LENGTHS)
    order = [ours.means_[:, 0].argsort(), peer.means_[:, 0].argsort()]
    assert ours.bic(X, LENGTHS) == pytest.approx(peer.bic(X, LENGTHS), abs=0.01)
    assert ours.covars_[order[0]] == pytest.approx(peer.covars_[:: len(peer.covars_) // 2][order[1]], rel=2e-3)
    assert ours.predict_proba(X, LENGTHS)[:, order[0]] == pytest.approx(
        peer.predict_proba(X, LENGTHS)[:, order[1]], abs=5e-3
    )
    ours.save("model")
    assert load("model").score(X) == ours.score(X)


def test_a_categorical_hmm_agrees_with_hmmlearn():
    symbols = (RNG.integers(3, size=600) + 2 * STATES)[:, None]
    ours, peer = (
        CategoricalHMM(2, smoothing=0, random_state=0).fit(symbols),
        hmm.CategoricalHMM(2, init_params="", n_iter=50),
    )
    peer.startprob_, peer.transmat_, peer.emissionprob_ = ours.startprob_, ours.transmat_, ours.emissionprob_
    assert (
        ours.score(symbols) == pytest.approx(peer.score(symbols))
        and (ours.predict(symbols) == peer.predict(symbols)).all()
    )
    assert ours.score(symbols) == pytest.approx(peer.fit(symbols).score(symbols), abs=0.01) and ours.n_parameters_ == 11
    with pytest.raises(ValueError, match="symbol 7"):
        ours.score([7])


@pytest.fixture(scope="module")
def mixed():
    return HMM(2, MIXED, ["drive"], smoothing=0, random_state=0).fit(mixed_frame()[0])


def test_a_mixed_chain_with_a_covariate_equals_brute_force(mixed):
    frame, tables = mixed_frame()[0][3:12], mixed.parameters_

    def emission(row, state):
        uv, w, count = (tables[name].iloc[state].to_numpy() for name in ("uv", "w", "count"))
        seen, cov = row[["u", "v"]].notna().to_numpy(), uv[[[2, 3], [3, 4]]]
        parts = [
            stats.multivariate_normal(uv[:2][seen], cov[seen][:, seen]).pdf(row[["u", "v"]][seen].astype(float)),
            stats.norm(*w).pdf(row["w"]),
            stats.nbinom(1 / count[1], 1 / (1 + count.prod())).pmf(row["count"]),
            tables["label"].iloc[state].get(row["label"], np.nan),
            stats.bernoulli(tables["bit"]["p"][state]).pmf(row["bit"]),
        ]
        return np.nanprod(parts)

    frame.loc[5, "u"] = np.nan
    emitted = np.array([[emission(row, state) for state in (0, 1)] for _, row in frame.iterrows()])
    to_one = special.expit(tables["transition"].to_numpy() @ [np.ones(9), frame["drive"]])
    paths = np.array(list(itertools.product((0, 1), repeat=9)))
    moves = np.abs(1 - paths[:, 1:] - to_one[paths[:, :-1], np.arange(8)])
    joint = mixed.startprob_[paths[:, 0]] * moves.prod(1) * emitted[np.arange(9), paths].prod(1)
    assert mixed.score(frame) == pytest.approx(np.log(joint.sum()))
    assert mixed.predict_proba(frame)[:, 1] == pytest.approx(joint @ paths / joint.sum())
    assert (mixed.predict(frame) == paths[joint.argmax()]).all()
    assert mixed.filter(frame)[4] == pytest.approx(mixed.predict_proba(frame[:5])[4])
    ahead = mixed.forecast(frame, steps=3)
    assert ahead["state", 1][1] == pytest.approx(mixed.filter(frame)[-1] @ to_one[:, -1])
    assert ahead["count", "mean"].to_numpy() == pytest.approx(ahead["state"] @ tables["count"]["mean"])


def test_a_mixed_chain_is_summarised_sampled_and_saved(mixed):
    frame = mixed_frame()[0]
    with pytest.warns(UserWarning, match="boundary"):
        slopes = mixed.summary().xs("to 1: drive", level="parameter")
    assert (np.abs(slopes["estimate"].abs() - 0.5) < 3 * slopes["se"]).all() and (slopes["se"] < 0.15).all()
    drawn, _ = mixed.sample(600, covariates=frame)
    assert set(drawn["label"]) == {"a", "b", "c"} and drawn["count"].mean() == pytest.approx(
        frame["count"].mean(), rel=0.3
    )
    mixed.save("model")
    assert load("model").score(frame) == mixed.score(frame) and load("model").n_parameters_ == 29


@pytest.mark.stops_early
@pytest.mark.parametrize(("method", "steps"), [("batch_em", None), ("otp_amortised", 200), ("otp_paper", 300)])
def test_every_method_fits_every_family(method, steps):
    frame, states = mixed_frame()
    fitted = HMM(2, MIXED, ["drive"], method=method, max_steps=steps, random_state=0).fit(frame)
    assert abs(np.mean(fitted.predict(frame) == states) - 0.5) > 0.45
    assert method == "batch_em" or fitted.history_["loss"].iloc[-10:].mean() < fitted.history_["loss"].iloc[0]


def test_errors_match_the_curvature_of_hmmlearns_likelihood():
    ours = GaussianHMM(2, startprob=[0.5, 0.5], smoothing=0, random_state=0).fit(X[:, :1] * 1e4)
    summary = ours.summary().drop(index=[("transition", "state=0", "to 0"), ("transition", "state=1", "to 0")])
    units = np.r_[1, 1, [1e4] * 4]

    def log_likelihood(theta):
        peer = hmm.GaussianHMM(2)
        peer.startprob_, peer.transmat_ = ours.startprob_, np.column_stack([1 - theta[:2], theta[:2]])
        peer.means_, peer.covars_ = theta[2::2, None], theta[3::2, None] ** 2
        return peer.score(X[:, :1])

    covariance = np.linalg.inv(-approx_hess(summary["estimate"].to_numpy() / units, log_likelihood))
    assert summary["se"].to_numpy() / units == pytest.approx(np.sqrt(covariance.diagonal()), rel=5e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_fixed_left_to_right_chain_finds_its_rates(seed):
    rates = np.array([5, 40, 15, 80, 2])
    counts = np.random.default_rng(seed).poisson(rates.repeat([30] * 5 if seed % 2 else [10, 60, 15, 50, 15]))
    chain = np.diag([0.97] * 4 + [1]) + np.diag([0.03] * 4, 1)
    fitted = PoissonHMM(5, transmat=chain, startprob=np.eye(5)[0], random_state=seed).fit(counts)
    assert fitted.lambdas_[:, 0] == pytest.approx(rates, abs=3)
