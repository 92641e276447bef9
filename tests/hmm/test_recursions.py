from itertools import product

import hmmlearn.hmm
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import poisson

from otpdag import BernoulliHMM, PoissonHMM
from otpdag.hmm import recursions, smoothing


def poisson_hmm(start, transitions, rates):
    model = PoissonHMM(len(start))
    model.startprob_, model.transmat_, model.lambdas_ = (
        np.array(start),
        np.array(transitions),
        np.reshape(rates, (len(start), -1)),
    )
    return model


def random_hmm(rng, n_states, sparse=False):
    transitions = rng.dirichlet(np.ones(n_states), n_states)
    transitions = np.triu(transitions) if sparse else transitions
    return poisson_hmm(
        rng.dirichlet(np.ones(n_states)), transitions / transitions.sum(1, keepdims=True), rng.uniform(1, 9, n_states)
    )


def assert_matches_enumeration(model, counts):
    paths = np.array(list(product(range(model.n_components), repeat=len(counts))))
    with np.errstate(divide="ignore"):
        joint = np.log(model.startprob_[paths[:, 0]]) + np.log(model.transmat_[paths[:, :-1], paths[:, 1:]]).sum(1)
    joint += np.nansum(poisson.logpmf(counts, model.lambdas_[paths, 0]), 1)
    marginals = np.einsum("p,ptk->tk", np.exp(joint - logsumexp(joint)), np.eye(model.n_components)[paths])
    assert model.score(counts) == pytest.approx(logsumexp(joint))
    np.testing.assert_allclose(model.predict_proba(counts), marginals, atol=1e-9)
    assert joint[(paths == model.predict(counts)).all(1)] == pytest.approx(joint.max())


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 6), st.booleans())
def test_short_series_with_gaps_match_enumeration(seed, n_states, n_steps, sparse):
    rng = np.random.default_rng(seed)
    assert_matches_enumeration(
        random_hmm(rng, n_states, sparse), np.where(rng.random(n_steps) < 0.2, np.nan, rng.poisson(4, n_steps))
    )


@pytest.mark.parametrize("transitions", [[[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], np.eye(3), (1 - np.eye(3)) / 2])
@pytest.mark.parametrize("start", [[1.0, 0, 0], [0.2, 0.3, 0.5]])
def test_impossible_transitions_with_extreme_rates(start, transitions):
    assert_matches_enumeration(poisson_hmm(start, transitions, [1, 100, 1e4]), np.array([10000, 1, 0, 100, 1, 9900]))


@pytest.mark.parametrize("leak", [0.1, 1e-43])
@pytest.mark.parametrize("start", [[1.0, 0, 0], [0.2, 0.3, 0.5]])
def test_barely_possible_transitions_with_extreme_rates(start, leak):
    model = poisson_hmm(start, (1 - 3 * leak) * np.eye(3) + leak, [1, 100, 1e4])
    assert_matches_enumeration(model, np.array([10000, 1, 0, 100, 1, 9900, 30]))


@given(st.integers(0, 10**6), st.integers(1, 5), st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_scaled_smoothing_matches_the_log_domain(seed, n_states, lengths):
    rng = np.random.default_rng(seed)
    chain = torch.tensor(rng.uniform(-rng.choice([2, 95]), 0, (n_states + 1, n_states))).log_softmax(1)
    log_emission = torch.tensor(rng.normal(0, rng.choice([1, 1000]), (sum(lengths), n_states)))
    trellis = chain[-1], chain[:-1], log_emission, torch.tensor(lengths)
    torch.testing.assert_close(vars(smoothing.in_chunks(*trellis)), vars(smoothing.in_logs(*trellis)))


@pytest.mark.parametrize("lengths", [[40], [3000], [1, 700, 17, 2500, 2], [9] * 30], ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_chunked_and_doubling_scans_match_hmmlearn(lengths, sparse):
    model = random_hmm(np.random.default_rng(0), 4, sparse)
    peer = hmmlearn.hmm.PoissonHMM(4, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_, peer.lambdas_ = model.startprob_, model.transmat_, model.lambdas_
    counts, _ = model.sample(sum(lengths), random_state=0)
    assert model.score(counts, lengths) == pytest.approx(peer.score(counts, lengths))
    np.testing.assert_allclose(model.predict_proba(counts, lengths), peer.predict_proba(counts, lengths), atol=1e-8)
    np.testing.assert_array_equal(model.predict(counts, lengths), peer.predict(counts, lengths))
    pairs = smoothing.smooth(*model._model().trellis(model._sequences(counts, lengths))).transitions
    np.testing.assert_allclose(pairs / pairs.sum(1, keepdim=True), peer.fit(counts, lengths).transmat_, atol=1e-6)


@pytest.mark.parametrize("lengths", [[40], [1, 700, 17, 2500, 2], [9] * 30], ids=str)
def test_the_compiled_log_domain_equals_the_scans_that_have_a_gradient(lengths):
    model = random_hmm(np.random.default_rng(0), 4, sparse=True)
    with torch.no_grad():
        *chain, emission, lengths = model._model().trellis(model._sequences(np.arange(sum(lengths)) % 9, lengths))
    scanned = recursions.predictions(*chain, emission.clone().requires_grad_(), lengths)
    torch.testing.assert_close(recursions.predictions(*chain, emission, lengths), scanned.detach())


def test_one_step_is_the_mixture_under_the_start():
    model = poisson_hmm([0.9, 0.1], [[0.2, 0.8], [0.4, 0.6]], [2, 7])
    assert model.score([[3]]) == pytest.approx(np.log(0.9 * poisson.pmf(3, 2) + 0.1 * poisson.pmf(3, 7)))


def test_filtering_never_looks_ahead():
    model = random_hmm(np.random.default_rng(0), 3)
    counts, _ = model.sample(20, random_state=0)
    first, both = (
        recursions.predictions(*model._model().trellis(model._sequences(counts[:n], None))) for n in (10, 20)
    )
    torch.testing.assert_close(first, both[:10])


@pytest.mark.stops_early
def test_a_piano_roll_scores_the_same_beside_any_other_and_silence_counts():
    roll = np.array([[1, 0], [0, 0], [0, 0]])
    model = BernoulliHMM(2, max_steps=2, random_state=0).fit(np.eye(2).repeat(4, 0))
    for other in (np.zeros((9, 2)), np.ones((9, 2))):
        assert model.score(np.vstack([roll, other]), [3, 9]) - model.score(other) == pytest.approx(model.score(roll))
    assert model.score(roll) < model.score(roll[:1]) - 0.1
