import numpy as np
import pytest
import torch
from octis.models.pytorchavitm.avitm.avitm_model import AVITM_model
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from otpdag import TopicModel
from otpdag.io.corpora import bars, uneven
from otpdag.methods import AmortisedOTP
from otpdag.topics.prodlda import ProductOfTopics
from otpdag.topics.recovery import topic_recovery


@pytest.fixture(scope="module")
def fitted(small_bars):
    return TopicModel(6, max_steps=30, random_state=0).fit(small_bars.counts)


@pytest.mark.parametrize(
    ("corpus", "kl", "alpha_error"), [(bars(10, 1000, 100, 5), 0.002, 0.15), (uneven(10, 2000, 100, 5), 0.1, 0.2)]
)
def test_recovers_topics_and_alpha(corpus, kl, alpha_error):
    model = TopicModel(10, random_state=0).fit(corpus.counts)
    scores = topic_recovery(corpus.topic_word, corpus.alpha, model.components_, model.alpha_)
    assert scores["kl"] < kl
    assert scores["alpha_error"] < alpha_error


def test_a_documents_answer_ignores_the_others(fitted, small_bars):
    five = np.vstack([small_bars.counts[:4].toarray(), np.zeros(9)])
    together = fitted.transform(five)
    np.testing.assert_allclose(together, [fitted.transform(row[None])[0] for row in five], atol=1e-6)
    np.testing.assert_allclose(together[-1], fitted.alpha_ / fitted.alpha_.sum())
    assert fitted.score(np.tile(five, (100, 1))) == pytest.approx(fitted.score(five))


@pytest.mark.stops_early
def test_perplexity_of_one_topic_is_the_unigram_models():
    model = TopicModel(1, max_steps=2).fit([[30, 10]])
    assert model.perplexity([[4, 2]]) == pytest.approx(np.exp(-(2 * np.log(0.75) + np.log(0.25)) / 3), rel=1e-3)


@pytest.mark.stops_early
def test_a_corpus_too_large_to_be_dense():
    rng = np.random.default_rng(0)
    counts = sparse.coo_array(
        (np.ones(2000), (rng.integers(0, 500, 2000), rng.integers(0, 50, 2000))), shape=(10**6, 10**5)
    )
    assert TopicModel(2, max_steps=2, init="random").fit(counts).transform(counts).shape == (10**6, 2)


@pytest.mark.stops_early
@pytest.mark.parametrize(
    "method", ["otp", "otp_amortised", "otp_paper", "batch_em", "svi", "batch_em_kmeans", "svi_kmeans"]
)
@pytest.mark.parametrize("counts", [[[1]], [[0, 0, 0], [2, 1, 0]]])
def test_tiny_corpora_give_finite_models(method, counts):
    model = TopicModel(4, method=method, max_steps=3).fit(counts)
    np.testing.assert_allclose([*model.components_.sum(1), *model.transform(counts).sum(1)], 1)


@pytest.mark.parametrize(
    ("options", "counts", "message"),
    [
        ({}, [[1, -1]], "negative"),
        ({}, sparse.csr_array([[1, np.inf]]), "finite"),
        ({}, [[1, np.nan]], "NaN"),
        ({}, [[0, 0]], "empty"),
        ({"n_components": 0}, [[1]], "n_components"),
        ({"method": "gibbs"}, [[1]], "gibbs"),
        ({"method": "svi", "eta": 1}, [[1]], "no setting 'eta'"),
        ({"method": "otp_paper", "tau": 0}, [[1]], "tau"),
        ({"device": "cuda:99"}, [[1]], "not available"),
    ],
)
def test_bad_input_names_its_cause(options, counts, message):
    with pytest.raises(ValueError, match=message):
        TopicModel(**options).fit(counts)


@pytest.mark.stops_early
def test_grid_search_in_a_pipeline_prefers_the_true_number_of_topics():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words.split(), 12)) for words in ["cat dog pet", "tax law vote"] * 15]
    pipeline = make_pipeline(CountVectorizer(), TopicModel(max_steps=10, random_state=0))
    search = GridSearchCV(pipeline, {"topicmodel__n_components": [1, 2]}, cv=2).fit(texts)
    assert search.transform(texts).shape == (30, 2)


def test_a_background_takes_shared_words_out_of_the_topics():
    rng, truth = np.random.default_rng(0), np.array([[0.4, 0.4, 0.1, 0.1], [0.1, 0.1, 0.4, 0.4]])
    counts = rng.multinomial(200, truth.repeat(100, 0))
    method = AmortisedOTP(background=0.4, max_steps=300, n_init=1)
    topics = TopicModel(2, method=method, random_state=0).fit(counts).components_
    assert topics[np.argsort(-topics[:, 0])] == pytest.approx((truth - 0.4 * 0.25) / 0.6, abs=0.03)


def test_prodlda_has_the_loss_of_octis_on_the_same_weights(small_bars, monkeypatch):
    monkeypatch.setattr("otpdag.topics.prodlda._DROPOUT", 0)
    ours, counts = ProductOfTopics(4, 9), torch.tensor(small_bars.counts[:16].toarray()).float()
    peer = AVITM_model(9, 4, hidden_sizes=(100, 100), dropout=0.0)
    network, first, second, last = peer.model.inf_net, ours.encoder[0], ours.encoder[2], ours.encoder[-1]
    network.dropout_enc.p = 0  # which its own argument does not reach
    network.input_layer, network.hiddens[0][0], peer.model.beta = first, second, ours.word_logits
    for layer, weight, bias in zip(
        (network.f_mu, network.f_sigma), last.weight.chunk(2), last.bias.chunk(2), strict=True
    ):
        layer.weight.data, layer.bias.data = weight, bias
    torch.manual_seed(1)
    outputs = peer.model(counts)
    torch.manual_seed(1)
    assert sum(ours(counts)).item() == pytest.approx(peer._loss(counts, outputs[5], *outputs[:5]).item() / 16, rel=1e-5)
