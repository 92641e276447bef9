"""Topic coherence and diversity, by OCTIS where it is installed, and else as it computes them."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from otpdag.errors import InputError, import_extra

TOP_WORDS = 10


def top_words(topic_word: np.ndarray, vocabulary: Sequence[str], count: int = TOP_WORDS) -> list[list[str]]:
    """Each topic's most probable words: all of them, in a smaller vocabulary."""
    return [[vocabulary[index] for index in row[:count]] for row in np.argsort(-topic_word, axis=1, kind="stable")]


def diversity(topics: Sequence[Sequence[str]]) -> float:
    """The share of distinct words among the top words."""
    if find_spec("octis") and find_spec("gensim"):
        metric = import_extra("octis.evaluation_metrics.diversity_metrics", "topics").TopicDiversity(len(topics[0]))
        return float(metric.score({"topics": topics}))
    return len({word for topic in topics for word in topic}) / sum(map(len, topics))


def npmi(topics: Sequence[Sequence[str]], texts: Sequence[Sequence[str]]) -> float:
    """gensim's `c_npmi`: pairs of top words in a sliding window of 10 tokens."""
    dictionary = import_extra("gensim.corpora", "topics").Dictionary(texts)
    for word in {word for topic in topics for word in topic}.difference(dictionary.token2id):
        raise InputError(f"The top word {word!r} is not in the reference corpus.")  # gensim would drop it silently
    if find_spec("octis"):
        metric = import_extra("octis.evaluation_metrics.coherence_metrics", "topics").Coherence(
            texts, len(topics[0]), measure="c_npmi"
        )
        return float(metric.score({"topics": topics}))
    model = import_extra("gensim.models.coherencemodel", "topics").CoherenceModel(
        topics=topics,
        texts=texts,
        dictionary=dictionary,
        coherence="c_npmi",
        processes=1,
        topn=len(topics[0]),
    )
    return float(model.get_coherence())
