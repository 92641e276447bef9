"""A long series is computed in blocks, and gives the results of a single block."""

import hmmlearn.hmm
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from otpdag import HMM, Bernoulli, Categorical, Gamma, GaussianHMM, MultivariateNormal, Normal, Poisson

EMISSIONS = {
    "real": Normal(),
    "regressed": Normal(),
    "count": Poisson(),
    "bit": Bernoulli(),
    "label": Categorical(),
    "amount": Gamma(),
    "pair": MultivariateNormal(["left", "right"]),
}


@pytest.mark.filterwarnings("ignore:The fit stopped after")
@pytest.mark.parametrize(
    ("emissions", "settings"),
    [
        (EMISSIONS, {"epsilon": 0.7, "polish": False, "regressors": {"regressed": ["input"]}}),
        ({"count": Poisson()}, {"method": "map"}),
    ],
)
def test_blocks_change_neither_the_steps_nor_their_losses(emissions, settings, monkeypatch):
    rng, states = np.random.default_rng(0), np.arange(100) // 25 % 2
    reals = {name: rng.normal(3 * states) for name in ("real", "regressed", "left", "right")}
    others = {"count": rng.poisson(2 + 6 * states), "bit": rng.binomial(1, 0.2 + 0.6 * states)}
    others |= {"label": rng.integers(2, size=100) + states, "amount": rng.gamma(3, 1 + states)}
    frame = pd.DataFrame(reals | others).mask(rng.random((100, 8)) < 0.1).assign(input=rng.normal(size=100))
    whole = HMM(2, emissions, max_steps=6, n_init=1, random_state=0, **settings).fit(frame, [60, 40])
    score = whole.score(frame)
    monkeypatch.setattr("otpdag.core.blocks._BLOCK_ROWS", 32)
    blocked = clone(whole).fit(frame, [60, 40])
    pd.testing.assert_frame_equal(blocked.history_, whole.history_, rtol=1e-8)
    assert blocked.score(frame) == pytest.approx(score, rel=1e-10)


def test_a_series_too_long_for_stored_predictions_matches_hmmlearn():
    values, lengths = np.random.default_rng(0).normal(size=(70_000, 2)), [65_535, 1, 2_000, 2_464]
    ours, peer = GaussianHMM(2), hmmlearn.hmm.GaussianHMM(2, implementation="scaling")
    for model in (ours, peer):
        model.startprob_, model.transmat_ = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]])
        model.means_, model.covars_ = np.array([[-1.0, 0], [1, 0.5]]), np.array([[1.0, 2], [0.5, 1]])
    assert ours.score(values, lengths) == pytest.approx(peer.score(values, lengths), rel=1e-10)
    np.testing.assert_allclose(ours.predict_proba(values, lengths), peer.predict_proba(values, lengths), atol=1e-9)
