"""Initial topics for LDA, as unnormalised weights of shape (K, words).

Two kinds come from the data: k-means on the documents, and spectral clustering of the words (Dhillon 2001).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from otpdag.fit.clustering import cluster
from otpdag.topics.kmeans import cluster_unit_rows

# The share of a start that is spread over all words. More blurs the clusters, but EM can never give a topic a word
# that it starts without.
_SMOOTHING = 0.1
# From this many topics × words on, the starts run the same algorithms in float32, with the k-means of `kmeans.py`. That
# is several times as fast on large tables, but draws other random numbers. The value is above the size of every corpus
# in the paper, whose starts it therefore leaves as scikit-learn computes them.
_LARGE_TABLE = 1_000_000


def random_topics(counts: sparse.csr_array, n_topics: int, seed: int) -> np.ndarray:
    """Nearly uniform topics: scikit-learn's start, before it is normalised."""
    return np.random.RandomState(seed).gamma(100.0, 0.01, (n_topics, counts.shape[1]))


def document_clusters(counts: sparse.csr_array, n_topics: int, seed: int) -> np.ndarray:
    """The word frequencies of k-means clusters of documents. They suit corpora whose documents have few topics."""
    sample, (dtype, kmeans) = _sample(counts, 1000 + 100 * n_topics, seed), _arithmetic(counts, n_topics)
    points = normalize(sample.sqrt()).astype(dtype, copy=False)
    # With K centres, k-means often leaves one topic without any. Twice as many miss none, and are then merged.
    fine = kmeans(points, 2 * n_topics, seed)
    # The R of a QR factorisation keeps the distances between the centres, in only 2K dimensions.
    centres = np.transpose(np.linalg.qr(normalize(points.T @ fine, axis=0), mode="r"))
    membership = fine @ cluster(centres, n_topics, seed, 10, fine.sum(0) + 1e-6)
    background = normalize(counts.sum(0)[None] + 1.0, "l1")
    return (1 - _SMOOTHING) * normalize((sample.T @ membership).T, "l1") + _SMOOTHING * background


def word_clusters(counts: sparse.csr_array, n_topics: int, seed: int) -> np.ndarray:
    """Spectral clusters of words. They find even a rare topic, provided that it has words of its own."""
    sample, (dtype, kmeans) = _sample(counts, 50_000, seed), _arithmetic(counts, n_topics)
    frequency, lengths = sample.sum(0), sample.sum(1)
    scaled = sparse.diags_array(lengths**-0.5) @ sample @ sparse.diags_array((frequency + 5) ** -0.5)
    scaled = scaled.astype(dtype, copy=False)
    _, _, directions = randomized_svd(scaled, min(n_topics, *scaled.shape), n_iter=5, random_state=seed)
    membership = kmeans(normalize(directions.T), n_topics, seed, 4, np.sqrt(frequency) + 1e-6)
    return (membership.T + _SMOOTHING / n_topics) * (frequency + 0.01)


def starting_topics(counts: sparse.csr_array, n_topics: int, seed: int, index: int, init: str) -> np.ndarray:
    """The start of number `index`. The two kinds from the data alternate, since each fails where the other works."""
    kind = random_topics if init == "random" else (word_clusters, document_clusters)[index % 2]
    seeds = np.random.SeedSequence([seed, index]).generate_state(2)
    topics = kind(counts, n_topics, int(seeds[0]))
    jitter = random_topics(counts, n_topics, int(seeds[1])) ** 0.1  # separates topics that start equal
    return normalize(topics * jitter, "l1")


def _arithmetic(counts: sparse.csr_array, n_topics: int) -> tuple[type, Callable[..., np.ndarray]]:
    """The precision, and the implementation of k-means, for a problem of this size."""
    return (np.float32, cluster_unit_rows) if n_topics * counts.shape[1] >= _LARGE_TABLE else (np.float64, cluster)


def _sample(counts: sparse.csr_array, size: int, seed: int) -> sparse.csr_array:
    """At most `size` random documents, with the 32-bit indices that scikit-learn needs."""
    sample = counts[np.random.default_rng(seed).permutation(counts.shape[0])[:size]]
    sample.indices, sample.indptr = sample.indices.astype(np.int32), sample.indptr.astype(np.int32)
    return sample
