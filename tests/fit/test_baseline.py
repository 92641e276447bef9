"""Any function is a baseline, for every estimator."""

from types import SimpleNamespace

import numpy as np
import pytest
from hmmlearn import hmm
from sklearn.base import clone

import otpdag
from otpdag.methods import Baseline


def bare(fitted):
    """Its public attributes alone."""
    return SimpleNamespace(**{name: each for name, each in vars(fitted).items() if name[-1] == "_" != name[0]})


def test_hmmlearn_is_a_baseline_in_the_users_units():
    X = np.random.default_rng(0).normal(np.repeat([100, 900], 50)[:, None], [30, 5])
    peer = hmm.GaussianHMM(2, "full", random_state=0)
    method = Baseline(
        "peer", lambda X, lengths, covariance_type: peer.set_params(covariance_type=covariance_type).fit(X, lengths)
    )
    ours = otpdag.GaussianHMM(2, "full", method=method).fit(X)
    ours.save("model")
    assert otpdag.load("model").score(X) == pytest.approx(peer.score(X))


@pytest.mark.stops_early
@pytest.mark.parametrize("strip", [bare, lambda fitted: fitted])
@pytest.mark.parametrize("name", ["topics", "chorales", "network", "mixed", "categorical"])
def test_the_fitted_attributes_are_all_that_it_must_return(tasks, clinic, name, strip):
    emissions = {"fever": otpdag.Normal(), "visits": otpdag.NegativeBinomial(), "ward": otpdag.Categorical()}
    estimator, data = {
        **tasks,
        "network": (tasks["network"][0], (clinic[1][:40],)),
        "mixed": (otpdag.HMM(2, emissions), (clinic[1][:40],)),
        "categorical": (otpdag.CategoricalHMM(2), ([0, 1, 2, 2, 1, 0, 0],)),
    }[name]
    own = clone(estimator).set_params(max_steps=3).fit(*data)
    borrowed = estimator.set_params(method=Baseline("mine", lambda X: strip(own))).fit(*data)
    borrowed.save("model")
    assert otpdag.load("model").score(*data) == pytest.approx(own.score(*data))


def test_a_baseline_for_a_simulator(tasks):
    estimator, (rows,) = tasks["simulator"]
    estimator.set_params(method=Baseline("moments", lambda X: SimpleNamespace(parameters_={"mean": X.mean()}))).fit(
        rows
    )
    assert estimator.parameters_["mean"] == pytest.approx(rows.mean())
    assert estimator.sample(20_000).mean() == pytest.approx(rows.mean(), abs=0.02)


def test_a_baseline_for_images(pictures):
    grey = SimpleNamespace(
        codebook_=np.arange(256)[:, None],
        encode=lambda images: images[:, ::4, ::4, 0].astype(int),
        decode=lambda codes: codes.repeat(4, 1).repeat(4, 2)[..., None].astype(np.uint8),
    )
    codec = otpdag.ImageCodec(256, method=Baseline("grey", lambda X: grey)).fit(pictures)
    assert np.array_equal(codec.decode(codec.encode(pictures))[:, ::4, ::4, 0], pictures[:, ::4, ::4, 0])
    codec.save("model")
    with pytest.raises(ValueError, match="holds no code"):
        otpdag.load("model").encode(pictures)


def test_a_function_may_not_ignore_what_the_user_fixed():
    with pytest.raises(TypeError, match="transmat"):
        otpdag.PoissonHMM(2, transmat=np.eye(2), method=Baseline("mine", lambda X: None)).fit([1, 2, 3])
