import numpy as np
import pytest
from sklearn.decomposition import LatentDirichletAllocation

from otpdag import TopicModel
from otpdag.io.corpora import bars
from otpdag.topics.recovery import topic_recovery


class EvenDocuments(np.random.RandomState):
    """scikit-learn draws its topics first, as we do, and then a start for each document, which we leave even."""

    drawn = False

    def gamma(self, shape, scale, size):
        first, self.drawn = not self.drawn, True
        return super().gamma(shape, scale, size) if first else np.ones(size)


@pytest.mark.stops_early
@pytest.mark.parametrize(("method", "peer_method"), [("batch_em", "batch"), ("svi", "online")])
def test_agrees_with_scikit_learn_from_the_same_start(small_bars, method, peer_method):
    ours = TopicModel(6, method=method, epochs=8, random_state=3)
    (learner, batches), counts = ours.prepare(small_bars.counts), small_bars.counts
    peer = LatentDirichletAllocation(
        6, learning_method=peer_method, max_iter=8, total_samples=300, random_state=EvenDocuments(3)
    )
    if method == "batch_em":
        peer.fit(counts)
    else:  # the same batches in the same order
        for step in range(learner.max_steps):
            peer.partial_fit(batches.batch(step).dense().double().numpy())
    np.testing.assert_allclose(
        ours.fit(counts).components_, peer.components_ / peer.components_.sum(1)[:, None], atol=2e-3
    )


@pytest.mark.stops_early
@pytest.mark.parametrize("method", ["batch_em", "svi"])
def test_the_starts_of_otp_recover_bars_that_a_random_start_misses(method):
    corpus = bars(20, 1500, 100, 1)
    random, raced = (
        topic_recovery(corpus.topic_word, corpus.alpha, fitted.components_, fitted.alpha_)["recovered"]
        for name in (method, f"{method}_kmeans")
        for fitted in [TopicModel(20, method=name, epochs=6, random_state=0).fit(corpus.counts)]
    )
    assert random < raced == 20
