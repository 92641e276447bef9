"""Topic models against scikit-learn, tomotopy and FASTopic."""

from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from types import SimpleNamespace

import numpy as np
import tomotopy
import torch
from joblib.externals.loky import get_reusable_executor
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.preprocessing import normalize

from otpdag import TopicModel
from otpdag.io import corpora
from otpdag.topics.assignment import topic_proportions
from otpdag.topics.coherence import diversity, npmi, top_words
from otpdag.topics.completion import completion_log_likelihood
from otpdag.topics.documents import Documents
from otpdag.topics.embedding import embed
from otpdag.topics.recovery import topic_recovery
from scripts.bench.growth import sparse_corpus
from scripts.bench.measure import Comparison, Meter, Scores, Side

Topics = tuple[np.ndarray, np.ndarray]  # γ and α
_TARGET_KL = 0.002
_ENCODER, _SUBSET = "sentence-transformers/all-MiniLM-L6-v2", 5000


def _scikit_learn(meter: Meter, counts: sparse.csr_array, n_topics: int, passes: int, seed: int) -> Topics:
    peer = LatentDirichletAllocation(n_topics, max_iter=passes, n_jobs=torch.get_num_threads(), random_state=seed)
    with meter:
        peer.fit(counts)
    get_reusable_executor(reuse=True).shutdown()  # or this process would wait five minutes for its idle workers
    return normalize(peer.components_, "l1"), np.full(n_topics, peer.doc_topic_prior_)


def fit_tomotopy(
    meter: Meter,
    counts: sparse.csr_array,
    n_topics: int,
    sweeps: int,
    seed: int,
    quality: Callable[[Topics], float] | None = None,
) -> Topics:
    peer = tomotopy.LDAModel(k=n_topics, alpha=1 / n_topics, eta=0.01, seed=seed)
    for words, repeats in zip(
        *(np.split(each, counts.indptr[1:-1]) for each in (counts.indices, counts.data)), strict=True
    ):
        if len(words):
            peer.add_doc(list(map(str, words.repeat(repeats.astype(int)))))
    for _ in range(10):
        with meter:
            peer.train(sweeps // 10, workers=torch.get_num_threads())
        weights = np.full((n_topics, counts.shape[1]), peer.eta)
        weights[:, list(map(int, peer.used_vocabs))] = [
            peer.get_topic_word_dist(k, normalize=False) for k in range(n_topics)
        ]
        topics = normalize(weights, "l1"), np.array(peer.alpha, float)
        if quality:
            meter.point(quality(topics))
    return topics


def bars(seed: int, smoke: bool) -> Comparison:
    corpus, passes, sweeps = (
        (corpora.bars(10, 200, 50, 0), 2, 10) if smoke else (corpora.bars(30, 10_000, 300, 0), 50, 200)
    )
    counts, n_topics = corpus.counts, len(corpus.alpha)

    def kl(topics: Topics) -> float:
        return topic_recovery(corpus.topic_word, corpus.alpha, *topics)["kl"]

    def scores(meter: Meter, topics: Topics) -> Scores:
        meter.point(kl(topics))
        return {"kl": kl(topics), "seconds_to_target": meter.time_to(lambda value: value <= _TARGET_KL)}

    def ours(meter: Meter, _: object) -> Scores:
        model = meter.fit(
            TopicModel(n_topics, random_state=seed), counts, quality=lambda m: kl((m.components_, m.alpha_))
        )
        return scores(meter, (model.components_, model.alpha_))

    return Comparison(
        f"bars, K={n_topics}",
        "kl",
        {
            "otp": ours,
            "scikit-learn": lambda meter, _: scores(meter, _scikit_learn(meter, counts, n_topics, passes, seed)),
            "tomotopy": lambda meter, _: scores(meter, fit_tomotopy(meter, counts, n_topics, sweeps, seed, kl)),
        },
        f"{passes} batch passes and {sweeps} Gibbs sweeps. The target is a matched KL of {_TARGET_KL}; a side "
        "that never reaches it has no time to it.",
    )


class _Corpus:
    """A standard corpus, and the scores of topics fitted to its training split."""

    def __init__(self, name: str) -> None:
        self.corpus = corpora.standard_corpus(name)
        self.vocabulary = self.corpus.vocabulary()
        self.counts, self.labels = self.corpus.counts(self.vocabulary), np.array(self.corpus.labels)
        self.train, self.test = (np.flatnonzero(self.corpus.splits == split) for split in ("train", "test"))

    def quality(self, topic_word: np.ndarray, shares: np.ndarray) -> Scores:
        """`shares` are those of the test documents."""
        words = top_words(topic_word, self.vocabulary)
        coherence, agreement = 100 * npmi(words, self.corpus.texts), nmi(self.labels[self.test], shares.argmax(1))
        return {"npmi_x_diversity": coherence * diversity(words), "npmi": coherence, "label_nmi": agreement}

    def scores(self, topics: Topics) -> Scores:
        topic_word, alpha = map(torch.tensor, topics)
        shares = topic_proportions(Documents.of(self.counts[self.test]), topic_word, alpha).numpy()
        return self.quality(topics[0], shares) | {"perplexity": _perplexity(self.counts[self.test], topics)}


def _perplexity(counts: sparse.csr_array, topics: Topics) -> float:
    return float(np.exp(-completion_log_likelihood(counts, *topics)))


def real_corpus(name: str, n_topics: int, seed: int, smoke: bool) -> Comparison:
    data, (passes, sweeps) = _Corpus(name), (1, 10) if smoke else (20, 500)
    train = data.counts[data.train]

    def ours(meter: Meter, _: object) -> Scores:
        with meter:
            model = TopicModel(n_topics, random_state=seed, max_steps=4 if smoke else None).fit(train)
        return data.scores((model.components_, model.alpha_))

    return Comparison(
        f"{data.corpus.source.label}, K={n_topics}",
        "npmi_x_diversity",
        {
            "otp": ours,
            "scikit-learn": lambda meter, _: data.scores(_scikit_learn(meter, train, n_topics, passes, seed)),
            "tomotopy": lambda meter, _: data.scores(fit_tomotopy(meter, train, n_topics, sweeps, seed)),
        },
        f"Fitted on the training split, with {passes} batch passes and {sweeps} Gibbs sweeps.",
    )


def with_encoder(name: str, n_topics: int, seed: int, smoke: bool) -> Comparison:
    data, epochs = _Corpus(name), 2 if smoke else 200
    subset = np.random.default_rng(0).permutation(data.train)[: 300 if smoke else _SUBSET]
    if smoke:
        data.train, data.test = subset, data.test[:100]
    texts, used = np.array([" ".join(each) for each in data.corpus.texts], object), np.r_[data.train, data.test]
    embeddings = np.zeros((len(texts), 384), np.float32)
    embeddings[used if smoke else slice(None)] = embed(list(texts[used] if smoke else texts), _ENCODER)

    def ours(rows: np.ndarray, eta: float | None, meter: Meter, _: object) -> Scores:
        with meter:
            model = TopicModel(n_topics, eta=eta, random_state=seed, max_steps=4 if smoke else None)
            model.fit(data.counts[rows], embeddings=embeddings[rows])
        return data.quality(model.components_, model.transform(data.counts[data.test], embeddings[data.test]))

    def theirs(meter: Meter, _: object) -> Scores:
        from fastopic import FASTopic

        torch.manual_seed(seed)
        counted = {"train_bow": sparse.csr_matrix(data.counts[subset]), "vocab": data.vocabulary}
        given = SimpleNamespace(preprocess=lambda *_, **__: counted, encode=None)
        with meter, redirect_stderr(StringIO()):
            peer = FASTopic(n_topics, given, doc_embed_model=given, device="cpu")
            peer.fit_transform(list(texts[subset]), epochs, preset_doc_embeddings=embeddings[subset])
        return data.quality(peer.get_beta(), peer.transform(doc_embeddings=torch.tensor(embeddings[data.test])))

    sides: dict[str, Side] = {"otp": partial(ours, data.train, None), "otp, η = 0": partial(ours, data.train, 0.0)}
    if len(subset) < len(data.train):
        sides["otp, subset"] = partial(ours, subset, None)
    note = (
        f"Both have {_ENCODER}'s embeddings, whose time is left out. FASTopic runs its default {epochs} epochs on "
        f"{len(subset):,} training documents. η = 0 switches off every transport constraint."
    )
    label = f"{data.corpus.source.label}, K={n_topics}, with an encoder"
    return Comparison(label, "npmi_x_diversity", sides | {"FASTopic": theirs}, note)


def large(n_topics: int, seed: int, smoke: bool) -> Comparison:
    counts, sweeps = sparse_corpus(700 if smoke else 20_500, np.random.default_rng(seed)), 10 if smoke else 200
    train, test = counts[500:], counts[:500]

    def theirs(meter: Meter, _: object) -> Scores:
        fit_tomotopy(meter, train, n_topics, sweeps, seed, partial(_perplexity, test))
        return {"perplexity": meter.curve[-1][1]}

    def ours(meter: Meter, earlier: dict[str, Scores]) -> Scores:
        model, target = TopicModel(n_topics, random_state=seed, max_steps=2 if smoke else None), earlier["tomotopy"]
        meter.fit(model, train, quality=lambda fit: _perplexity(test, (fit.components_, fit.alpha_)))
        reached = meter.time_to(lambda value: value <= target["perplexity"])
        return {"perplexity": meter.curve[-1][1], "seconds_to_target": reached}

    label = f"{train.shape[0]:,} planted documents over 50,000 words, K={n_topics}"
    note = f"tomotopy runs {sweeps} sweeps, and its held-out perplexity is the target."
    return Comparison(label, "perplexity", {"tomotopy": theirs, "otp": ours}, note)


def prodlda(seed: int, smoke: bool) -> Comparison:
    data = _Corpus("bbc")
    counts = data.counts[data.train]

    def scores(topic_word: np.ndarray) -> Scores:
        words = top_words(topic_word, data.vocabulary)
        return {"npmi": 100 * npmi(words, data.corpus.texts), "diversity": 100 * diversity(words)}

    def ours(meter: Meter, _: object) -> Scores:
        with meter:
            model = TopicModel(10, method="prodlda", epochs=1 if smoke else 100, random_state=seed).fit(counts)
        return scores(model.components_)

    def theirs(meter: Meter, _: object) -> Scores:
        from octis.models.pytorchavitm.avitm.avitm_model import AVITM_model
        from octis.models.pytorchavitm.datasets import BOWDataset

        torch.manual_seed(seed)
        peer = AVITM_model(counts.shape[1], 10, num_epochs=1 if smoke else 100)
        with meter:
            peer.fit(BOWDataset(counts.toarray(), dict(enumerate(data.vocabulary))), None)
        return scores(peer.model.beta.detach().numpy())

    note = "Our baseline beside the one that the paper ran, each for OCTIS's default 100 epochs on the training split."
    return Comparison("ProdLDA on BBC News, K=10", "npmi", {"prodlda": ours, "OCTIS": theirs}, note)


_CELLS = [(name, size) for name in ("20news", "bbc", "dblp") for size in (10, 50)]
COMPARISONS = {
    "bars": bars,
    "prodlda": prodlda,
    **{f"{name}_{size}": partial(real_corpus, name, size) for name, size in _CELLS},
    **{f"{name}_100": partial(real_corpus, name, 100) for name in ("20news", "dblp")},
    **{f"{name}_{size}_encoder": partial(with_encoder, name, size) for name, size in _CELLS},
    **{f"large_{size}": partial(large, size) for size in (40, 200)},
}
