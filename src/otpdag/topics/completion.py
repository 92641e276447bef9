"""Held-out likelihood by document completion (Wallach et al. 2009), which scores every topic model here.

θ is inferred from one half of a document, and predicts the words of the other half.
"""

import numpy as np
import torch
from scipy import sparse

from otpdag.errors import InputError
from otpdag.topics.assignment import topic_proportions
from otpdag.topics.documents import Documents


def halves(counts: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split each document's tokens, in word order, alternately between two halves. Counts may be fractional."""
    counts = sparse.csr_array(counts, dtype=np.float64).sorted_indices()
    before = np.concatenate([[0], counts.data.cumsum()])
    position = before[:-1] - np.repeat(before[counts.indptr[:-1]], np.diff(counts.indptr))
    first = counts.copy()
    in_first = [count // 2 + np.minimum(count % 2, 1) for count in (position, position + counts.data)]
    first.data = np.round(in_first[1] - in_first[0], 9).clip(0, counts.data)
    first.eliminate_zeros()
    return first, counts - first


def completion_log_likelihood(counts: sparse.csr_array, topic_word: np.ndarray, alpha: np.ndarray) -> float:
    """Mean log-probability of the second halves' words, with θ inferred from the first halves."""
    seen, unseen = (Documents.of(half) for half in halves(counts))
    if len(unseen.counts) == 0:
        raise InputError("Scoring needs at least one document of two or more words.")
    topics = torch.tensor(topic_word, dtype=torch.float64)
    proportions, total = topic_proportions(seen, topics, torch.tensor(alpha, dtype=torch.float64)), 0.0
    for block in unseen.blocks(len(alpha)):
        probabilities = (proportions[block.document_index] * topics.T[block.words]).sum(-1)
        proportions = proportions[len(block) :]
        total += float(block.counts.double() @ probabilities.log())
    return total / float(unseen.counts.double().sum())
