"""The per-token backward map of LDA, with topic proportions integrated out (Asuncion et al. 2009)."""

import torch
from torch import Tensor

from otpdag.models.topics.documents import Documents

_FOLD_IN_SWEEPS = 30


def assign_topics(documents: Documents, kernel: Tensor, alpha: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """φ(topic | token) ∝ kernel[word] × (α + the topic's count among the document's other tokens).

    Leaving the token itself out is what keeps short documents from overfitting.
    Shapes: kernel (words, K), α (K,) -> the plan and the unnormalised prior, both (entries, K).
    """
    likelihood = kernel.clamp_min(1e-20).index_select(0, documents.words)
    ones = alpha.new_ones(len(alpha), 1)  # a product with ones sums short rows faster than `sum`
    prior, plan = alpha, likelihood * alpha
    plan /= plan @ ones
    for _ in range(sweeps):
        prior = (documents.sum_by_document(plan) + alpha).index_select(0, documents.owners).sub_(plan)
        torch.mul(prior, likelihood, out=plan)
        plan /= plan @ ones
    return plan, prior


def topic_proportions(documents: Documents, topic_word: Tensor, alpha: Tensor) -> Tensor:
    """Each document's posterior mean θ, in float64. Shapes: (K, words), (K,) -> (documents, K)."""
    kernel, totals = topic_word.T.float().contiguous(), []
    for rows in documents.blocks(len(alpha)):
        block = documents[rows]
        totals.append(block.sum_by_document(assign_topics(block, kernel, alpha.float(), _FOLD_IN_SWEEPS)[0]))
    pseudo_counts = torch.cat(totals).double() + alpha
    return pseudo_counts / pseudo_counts.sum(-1, keepdim=True)
