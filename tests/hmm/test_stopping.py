"""A chain that says it has converged is at a maximum, and one that has gone wrong says so."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning

from otpdag import HMM, CategoricalHMM, Gamma, GaussianHMM, Normal, Poisson, PoissonHMM, VonMises

# States that overlap so much that EM crawls.
CHAINS = {
    PoissonHMM: (hmm.PoissonHMM, lambda rng, states: rng.poisson(3 + 1.5 * states)),
    GaussianHMM: (
        lambda size, **options: hmm.GaussianHMM(size, "full", covars_prior=0, **options),
        lambda rng, states: rng.normal(states),
    ),
    CategoricalHMM: (hmm.CategoricalHMM, lambda rng, states: rng.integers(3, size=len(states)) + states),
}


def two_states(rng, n_steps, rate=0.2):
    return (rng.random(n_steps) < rate).cumsum() % 2


@pytest.mark.parametrize("method", ["otp", "batch_em"])
@pytest.mark.parametrize("kind", CHAINS)
def test_without_smoothing_hmmlearn_can_gain_nothing_more(kind, method):
    rng, (make_peer, draw) = np.random.default_rng(len(method)), CHAINS[kind]
    X = draw(rng, two_states(rng, 600))[:, None]
    ours = kind(3, method=method, smoothing=0, n_init=1, max_steps=100, random_state=0).fit(X)
    peer = make_peer(3, init_params="", n_iter=300, tol=0, implementation="scaling")
    for name in ours._arrays:
        setattr(peer, name, getattr(ours, name))
    assert ours.converged_ and peer.fit(X).score(X) < ours.score(X) + 1e-3


def test_nor_can_bfgs_on_a_hand_written_likelihood_with_a_covariate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wait": rng.gamma(3, 1 + two_states(rng, 200, 0.1)), "drive": rng.normal(size=200)})
    ours = HMM(2, {"wait": Gamma()}, ["drive"], startprob=[0.5, 0.5], smoothing=0, random_state=0).fit(frame)

    def loss(theta):
        (mean, shape), belief, total = np.exp(theta[:4]).reshape(2, 2).T, np.full(2, 0.5), 0.0
        densities = stats.gamma.pdf(frame[["wait"]], shape, scale=mean / shape)
        for density, up in zip(
            densities, special.expit(theta[4::2] + np.outer(frame["drive"], theta[5::2])), strict=True
        ):
            joint = belief * density
            total, rising = total + np.log(joint.sum()), joint @ up / joint.sum()
            belief = np.array([1 - rising, rising])
        return -total

    start = np.r_[
        np.log(ours.parameters_["wait"]).to_numpy().ravel(), ours.parameters_["transition"].to_numpy().ravel()
    ]
    assert ours.converged_ and -optimize.minimize(loss, start).fun == pytest.approx(ours.score(frame), abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_an_angles_steep_lines_are_found(seed):
    rng = np.random.default_rng(seed)
    states, x, slopes = two_states(rng, 300, 0.05), rng.normal(size=300), np.sort(rng.uniform(3, 9, 2) * [-1, 1])
    frame = pd.DataFrame({"x": x, "turn": rng.vonmises(slopes[states] * x + states, 5)})
    fitted = HMM(2, {"turn": VonMises()}, regressors={"turn": ["x"]}, random_state=0).fit(frame)
    assert np.sort(fitted.parameters_["turn"]["x"]) == pytest.approx(slopes, abs=0.2)


@pytest.mark.parametrize(("family", "method"), [(Poisson(), "map"), (Normal(), "otp_amortised")])
def test_a_fit_that_ends_worse_than_it_began_has_failed(family, method):
    frame = pd.DataFrame({"n": np.random.default_rng(0).poisson(np.repeat([5, 50], 50))})
    with pytest.warns(ConvergenceWarning, match="The fit failed"):
        fitted = HMM(2, {"n": family}, method=method, learning_rate=20, max_steps=5, random_state=0).fit(frame)
    assert not fitted.converged_
