import hmmlearn.hmm
import numpy as np
import pandas as pd
import pytest

import otpdag
from otpdag import BernoulliHMM, PoissonHMM
from otpdag.fit.loop import train
from otpdag.io.series import generated_counts

METHODS = ["otp", "otp_amortised", "otp_paper", "map", "batch_em"]


@pytest.mark.parametrize("method", ["otp", "map", "batch_em"])
def test_finds_the_optimum_that_hmmlearn_reaches_from_the_truth(method):
    series = generated_counts(1)
    counts = series.splits["train"][0].astype(int)
    peer = hmmlearn.hmm.PoissonHMM(4, n_iter=100, init_params="")
    peer.startprob_, peer.transmat_ = np.full(4, 0.25), 0.96 * np.eye(4) + 0.01
    peer.lambdas_ = np.sort(series.true_rates)[:, None]
    model = PoissonHMM(4, method=method, random_state=0).fit(counts)
    np.testing.assert_allclose(np.sort(model.lambdas_, 0), peer.fit(counts).lambdas_, atol=0.1)


def test_low_rates_are_unbiased_despite_gaps():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.tile([0.2, 0.9], 300).repeat(100)).astype(float)
    counts[rng.random(len(counts)) < 0.3] = np.nan
    np.testing.assert_allclose(
        np.sort(PoissonHMM(2, n_init=2, random_state=0).fit(counts).lambdas_[:, 0]), [0.2, 0.9], rtol=0.1
    )


def test_recovers_notes_and_transitions_from_its_own_samples():
    truth = BernoulliHMM(2)
    truth.startprob_, truth.transmat_ = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.3, 0.7]])
    truth.probs_ = np.array([[0.1, 0.2, 0.9, 0.8], [0.9, 0.7, 0.1, 0.3]])
    model = BernoulliHMM(2, random_state=0, n_init=1).fit(truth.sample(4000, random_state=0)[0], [1000, 2990, 10])
    order = model.probs_[:, 0].argsort()
    np.testing.assert_allclose(model.probs_[order], truth.probs_, atol=0.05)
    np.testing.assert_allclose(model.transmat_[np.ix_(order, order)], truth.transmat_, atol=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_a_fixed_chain_is_untouched_while_rates_move(method):
    counts, transitions = np.array([3, 4, 50, 60, 20, 2]), np.array([[0.7, 0.3], [0.0, 1.0]])
    estimator = PoissonHMM(2, method=method, transmat=transitions, max_steps=2, random_state=0)
    learner, _ = estimator.prepare(counts)
    before = [
        [each.clone() for each in (model.log_chain()[1], model.mechanisms["X"].natural)] for model in learner.starts
    ]

    train(learner)
    chain, rates = before[learner.leader]
    assert learner.model.log_chain()[1].equal(chain)
    assert not learner.model.mechanisms["X"].natural.equal(rates)


@pytest.mark.stops_early
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("kind", "values"), [(PoissonHMM, [7]), (PoissonHMM, [0] * 30), (BernoulliHMM, [[1, 0]] * 3)])
def test_poor_series_give_a_finite_model(method, kind, values):
    model = kind(3, method=method, max_steps=5).fit(values)
    assert np.isfinite([model.score(values), model.score(np.ones_like(values))]).all()


@pytest.mark.parametrize(
    ("model", "values", "lengths", "message"),
    [
        (PoissonHMM(), [1, -2], None, "negative"),
        (PoissonHMM(), [1, 2.5], None, "fractional"),
        (PoissonHMM(), [1, 2], [1, 2], "add up"),
        (PoissonHMM(2, transmat=[[1, 1], [0, 1]]), [1, 2], None, "transmat"),
        (BernoulliHMM(), [[0, 2]], None, "binary"),
    ],
)
def test_bad_input_names_its_cause(model, values, lengths, message):
    with pytest.raises(ValueError, match=message):
        model.fit(values, lengths)


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["otp", "otp_amortised", "otp_paper", "batch_em", "map"])
@pytest.mark.parametrize(
    ("preset", "family"), [(otpdag.PoissonHMM, otpdag.Poisson), (otpdag.BernoulliHMM, otpdag.Bernoulli)]
)
def test_a_preset_is_the_hmm_with_its_family(preset, family, method):
    X = pd.DataFrame(
        {
            "x": np.random.default_rng(0)
            .poisson(np.repeat([0.2, 4], 20))
            .clip(0, 1 if family is otpdag.Bernoulli else 99)
        }
    )
    shared = {"method": method, "max_steps": 8, "random_state": 0}
    short, full = preset(2, **shared).fit(X), otpdag.HMM(2, {"x": family()}, **shared).fit(X)
    assert short.history_.equals(full.history_) and short.score(X) == pytest.approx(full.score(X))


def test_columns_are_matched_by_name_whatever_its_type_and_others_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).poisson(np.repeat([[2, 30], [30, 2]], 20, 0)), columns=[2020, 2021])
    model = otpdag.PoissonHMM(2, random_state=0).fit(frame)
    assert np.array_equal(model.predict(frame[[2021, 2020]]), model.predict(frame))
    with pytest.raises(ValueError, match="yet now missing:\n- 2021"):
        model.predict(frame.rename(columns={2021: 2022}))


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("transmat_", [[1.2, -0.2], [0.5, 0.5]]),
        ("transmat_", [[0.9, 0.9], [0.1, 0.1]]),
        ("covars_", [[[1, 0.8], [0.8, 1]]] * 2),
    ],
)
def test_what_is_set_by_hand_is_checked(name, value):
    model = otpdag.GaussianHMM(2, max_steps=2, random_state=0).fit(X := np.random.default_rng(0).normal(size=(20, 2)))
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.score(X)
