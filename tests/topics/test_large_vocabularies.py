import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from otpdag import TopicModel
from otpdag.core.families.table import Table
from otpdag.io import corpora
from otpdag.topics.kmeans import cluster_unit_rows, lloyd
from otpdag.topics.recovery import topic_recovery

LAYOUTS = [np.asarray, sparse.csr_array]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lloyds_iterations_are_scikit_learns(layout):
    rng = np.random.default_rng(0)
    points = normalize(rng.random((300, 20)) * (rng.random((300, 20)) < 0.5)).astype(np.float32)
    weights, seeds = rng.uniform(0.1, 3, 300).astype(np.float32), np.arange(7)
    peer = KMeans(7, init=points[seeds], max_iter=20, tol=0).fit(points, sample_weight=weights)
    inertia, labels = lloyd(layout(points), weights, seeds)
    np.testing.assert_array_equal(labels, peer.labels_)
    assert inertia + weights.sum() == pytest.approx(peer.inertia_, rel=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_seeding_finds_small_clusters_and_leaves_spare_ones_empty(layout):
    truth = np.arange(8).repeat([400, 400, 3, 3, 3, 3, 3, 3])
    membership = cluster_unit_rows(layout(np.eye(8)[truth]), 10, seed=0, n_init=2)
    assert membership.shape == (len(truth), 10)
    assert adjusted_rand_score(truth, membership.argmax(1)) == 1


def test_the_starts_for_large_tables_recover_bars(monkeypatch):
    monkeypatch.setattr("otpdag.topics.starts._LARGE_TABLE", 0)
    monkeypatch.setattr("otpdag.topics.pairs.Pairs.has_exactly", lambda *_: False)  # which would repair a poor start
    corpus = corpora.bars(10, 1000, 100, 0)
    model = TopicModel(10, random_state=0, max_steps=60).fit(corpus.counts)
    assert topic_recovery(corpus.topic_word, corpus.alpha, model.components_, model.alpha_)["recovered"] == 10


@pytest.mark.stops_early
def test_the_step_in_place_is_that_of_any_table(monkeypatch):
    counts = np.random.default_rng(0).poisson(0.5, (80, 30))
    model = TopicModel(4, random_state=0, max_steps=6, batch_size=20, init="random", n_init=1)
    in_place = model.fit(counts).components_
    monkeypatch.setattr("otpdag.topics.otp.TopicTable", Table)
    torch.testing.assert_close(in_place, model.fit(counts).components_, rtol=1e-4, atol=1e-7)
