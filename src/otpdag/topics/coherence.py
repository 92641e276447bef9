"""Scores of topics that need no ground truth.

Coherence is normalised pointwise mutual information (NPMI; Bouma 2009), and diversity is that of Dieng et al. (2020).
Both are computed as OCTIS computes them. Stability compares two fits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize

from otpdag.errors import InputError, import_extra

# The words of a topic that are scored. Ten is OCTIS's default.
TOP_WORDS = 10


def top_words(topic_word: np.ndarray, vocabulary: Sequence[Any], count: int = TOP_WORDS) -> list[list[Any]]:
    """Each topic's `count` most probable words, or all of them if the vocabulary is smaller."""
    return [[vocabulary[index] for index in row[:count]] for row in np.argsort(-topic_word, axis=1, kind="stable")]


def diversity(topics: Sequence[Sequence[str]]) -> float:
    """The share of distinct words among the top words."""
    return len({word for topic in topics for word in topic}) / sum(map(len, topics))


def npmi(topics: Sequence[Sequence[str]], texts: Sequence[Sequence[str]]) -> float:
    """gensim's `c_npmi`: pairs of top words in a sliding window of 10 tokens. OCTIS makes the same call."""
    dictionary = import_extra("gensim.corpora", "topics").Dictionary(texts)
    for word in {word for topic in topics for word in topic}.difference(dictionary.token2id):
        raise InputError(f"The top word {word!r} is not in the reference corpus.")  # gensim would drop it silently
    model = import_extra("gensim.models.coherencemodel", "topics").CoherenceModel(
        topics=topics,
        texts=texts,
        dictionary=dictionary,
        coherence="c_npmi",
        processes=1,
        topn=len(topics[0]),
    )
    return float(model.get_coherence())


def document_npmi(topic_word: np.ndarray, counts: sparse.csr_array) -> float:
    """NPMI of pairs of top words within whole documents, which needs only the counts. A pair never seen scores −1."""
    present, scores = sparse.csc_array(counts > 0, dtype=np.float64), []
    for words in top_words(topic_word, range(counts.shape[1])):
        joint = (present[:, words].T @ present[:, words]).toarray() / counts.shape[0]
        first, second = np.triu_indices(len(words), 1)
        together, apart = joint[first, second], joint[first, first] * joint[second, second]
        with np.errstate(all="ignore"):
            scores += [*np.select([together == 0, together == 1], [-1, 1], np.log(apart) / np.log(together) - 1)]
    return float(np.mean(scores)) if scores else 0.0


def stability(topics: np.ndarray, others: np.ndarray) -> float:
    """How much more similar each topic is to its match in another fit than to any other topic of that fit.

    A duplicated topic therefore scores 0. Similarity is the cosine, if positive, between the square roots of two
    topics, each centred on the mean of its fit.
    """
    first, second = (normalize(np.sqrt(fit) - np.sqrt(fit).mean(0)) for fit in (topics, others))
    cosines = first @ second.T
    pairs = linear_sum_assignment(cosines, maximize=True)
    matched = cosines[pairs]
    cosines[pairs] = 0
    return float((matched - cosines.max(1)).mean())
