"""Topic models against scikit-learn and tomotopy."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tomotopy
import torch
from joblib.externals.loky import get_reusable_executor
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.preprocessing import normalize

from otpdag import TopicModel
from otpdag.data import corpora
from otpdag.metrics.coherence import diversity, npmi, top_words
from otpdag.metrics.recovery import topic_recovery
from otpdag.models.topics.completion import completion_log_likelihood
from scripts.bench.measure import Comparison, Meter, Scores

Topics = tuple[np.ndarray, np.ndarray]  # γ and α
_TARGET_KL = 0.002


def _scikit_learn(meter: Meter, counts: sparse.csr_array, n_topics: int, passes: int, seed: int) -> Topics:
    peer = LatentDirichletAllocation(n_topics, max_iter=passes, n_jobs=torch.get_num_threads(), random_state=seed)
    with meter:
        peer.fit(counts)
    get_reusable_executor(reuse=True).shutdown()  # or this process would wait five minutes for its idle workers
    return normalize(peer.components_, "l1"), np.full(n_topics, peer.doc_topic_prior_)


def _tomotopy(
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
            peer.add_doc(list(map(str, words.repeat(repeats))))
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
            "tomotopy": lambda meter, _: scores(meter, _tomotopy(meter, counts, n_topics, sweeps, seed, kl)),
        },
        f"{passes} batch passes and {sweeps} Gibbs sweeps. The target is a matched KL of {_TARGET_KL}; a side "
        "that never reaches it has no time to it.",
    )


def real_corpus(name: str, n_topics: int, seed: int, smoke: bool) -> Comparison:
    corpus, (passes, sweeps) = corpora.standard_corpus(name), (1, 10) if smoke else (20, 500)
    vocabulary = corpus.vocabulary()
    train, test = (corpus.counts(vocabulary)[corpus.splits == split] for split in ("train", "test"))

    def scores(topics: Topics) -> Scores:
        words = top_words(topics[0], vocabulary)
        coherence, distinct = 100 * npmi(words, corpus.texts), diversity(words)
        perplexity = np.exp(-completion_log_likelihood(test, *topics))
        return {"npmi_x_diversity": coherence * distinct, "npmi": coherence, "perplexity": perplexity}

    def ours(meter: Meter, _: object) -> Scores:
        with meter:
            model = TopicModel(n_topics, random_state=seed, max_steps=4 if smoke else None).fit(train)
        return scores((model.components_, model.alpha_))

    return Comparison(
        f"{corpus.source.label}, K={n_topics}",
        "npmi_x_diversity",
        {
            "otp": ours,
            "scikit-learn": lambda meter, _: scores(_scikit_learn(meter, train, n_topics, passes, seed)),
            "tomotopy": lambda meter, _: scores(_tomotopy(meter, train, n_topics, sweeps, seed)),
        },
        f"Fitted on the training split, with {passes} batch passes and {sweeps} Gibbs sweeps.",
    )


COMPARISONS = {
    "bars": bars,
    **{f"{name}_{k}": partial(real_corpus, name, k) for name in ("20news", "bbc", "dblp") for k in (10, 50)},
}
