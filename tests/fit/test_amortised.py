"""`otp_amortised` recovers the truth, and its push-forward term is why."""

import numpy as np
import pandas as pd
import pytest
import torch

from otpdag import DAG, BayesianNetwork, Normal, Poisson, PoissonHMM, TopicModel
from otpdag.hmm.readers import WindowReader
from otpdag.hmm.sequences import Sequences
from otpdag.io import networks
from otpdag.io.corpora import planted
from otpdag.io.series import generated_counts
from otpdag.topics.recovery import topic_recovery
from scripts.ladder import REPAIRS, Rung

AMORTISED = {"method": "otp_amortised", "random_state": 0}


def test_topics_are_found_and_alpha_only_with_the_push_forward_term(small_bars):
    corpus = planted(small_bars.topic_word, np.geomspace(0.1, 0.4, 6), 1000, 100, 0)
    with_term, without = (
        topic_recovery(corpus.topic_word, corpus.alpha, fitted.components_, fitted.alpha_)
        for eta in (None, 0)
        for fitted in [TopicModel(6, eta=eta, n_init=2, max_steps=800, **AMORTISED).fit(corpus.counts)]
    )
    assert with_term["kl"] < 0.01 and with_term["alpha_error"] < 0.2 < without["alpha_error"]


@pytest.mark.parametrize("stay", [0.05, 0.95, None])
def test_rates_are_found_whatever_the_chain(stay):
    series, fixed = generated_counts(3), stay and np.where(np.eye(4), stay, (1 - stay) / 3)
    fitted = PoissonHMM(4, transmat=fixed, **AMORTISED).fit(*series.splits["train"])
    assert np.abs(np.sort(fitted.lambdas_[:, 0]) - np.sort(series.true_rates)).mean() < 0.5
    assert stay or fitted.transmat_.diagonal().min() > 0.9
    assert fitted.history_[["eta", "epsilon"]].iloc[-1].tolist() == [0.35 if stay else 1, 0]


def test_windows_stay_in_their_sequence_and_skip_gaps():
    values = np.array([1, 2, np.nan, 8, 30, 50, np.nan])
    sequences = Sequences.of(values[:, None], np.array([4, 3]))
    reader = WindowReader(lambda *_: torch.nn.Identity(), sequences, 2, [(0, 2), (-2, 0)])
    pieces = pd.Series((values - reader.centre.item()) / reader.scale.item(), [0] * 4 + [1] * 3).groupby(level=0)
    ahead, behind = (
        pieces.transform(lambda s, way=way: s[::way].rolling(3, 1).mean().to_numpy()[::way]) for way in (-1, 1)
    )
    np.testing.assert_allclose(reader(sequences), np.c_[ahead.fillna(0), behind], rtol=1e-5)


def test_continuous_and_counting_hidden_nodes_reach_the_true_likelihood():
    benchmark, rng = networks.factor(), np.random.default_rng(0)
    frame = benchmark.draw(2000, rng)
    score = BayesianNetwork(benchmark.dag, **AMORTISED).fit(frame).score(frame[:300])
    assert score > benchmark.log_density(frame[:300]).mean() - 0.03

    frame = pd.DataFrame({"y": rng.normal(3 * rng.poisson(8, 2000), 4)})
    dag = DAG().hidden("n", Poisson(8)).observed("y", Normal(sd=4), ["n"])
    drawn = BayesianNetwork(dag, **AMORTISED).fit(frame).sample(20_000)["y"]
    assert [drawn.mean(), drawn.std()] == pytest.approx([frame["y"].mean(), frame["y"].std()], rel=0.1)


@pytest.mark.stops_early
@pytest.mark.parametrize("name", REPAIRS)
def test_each_rung_of_the_ladder_changes_the_fit(tasks, name):
    estimator, data = tasks[name]
    if name == "poisson":  # the ladder is of Table 3, whose chain is fixed
        estimator.set_params(transmat=0.85 * np.eye(3) + 0.05)
    methods = ["otp_paper", *map(Rung, REPAIRS[name]), "otp_amortised"]
    found = {tuple(estimator.set_params(method=each, max_steps=3).fit(*data).history_["loss"]) for each in methods}
    assert len(found) == len(methods)


def test_an_epsilon_that_does_nothing_is_named_only_if_it_was_asked_for(recwarn):
    counts = np.array([[3, 1], [1, 2]])
    TopicModel(1, max_steps=2).fit(counts)
    assert not [each for each in recwarn if "epsilon" in str(each.message)]
    with pytest.warns(UserWarning, match="epsilon had no effect"):
        TopicModel(1, max_steps=2, epsilon=0.5).fit(counts)
