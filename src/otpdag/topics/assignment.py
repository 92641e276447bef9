"""Assigns tokens to topics by collapsed variational inference of order zero (CVB0; Asuncion et al. 2009).

This is the backward map of LDA, with the topic proportions integrated out:

    φ(topic | token) ∝ kernel[word, topic] × (α + the topic's count among the document's other tokens).

Leaving out the token itself keeps short documents from overfitting.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from otpdag.topics.documents import Documents

# CVB0 updates for a new document. More come closer to the fixed point, and take longer. The number is fixed so that no
# document's result depends on the others.
_FOLD_IN_SWEEPS = 30


def assign_topics(
    documents: Documents, kernel: Tensor, alpha: Tensor, sweeps: int, onsager: bool = False
) -> tuple[Tensor, Tensor]:
    """The transport plan φ, and each entry's evidence: its kernel's mean under the prior from the other tokens.

    Shapes: kernel (words, K), α (K,) or (entries, K) -> (entries, K), (entries,).

    A token influences the other tokens' counts, and through them its own prior. In a short document this feedback makes
    φ overconfident. With `onsager`, it is removed to first order, for each topic (Onsager's reaction term).
    """
    likelihood = kernel.index_select(0, documents.words)
    prior, previous_plan = alpha, None
    ratio = likelihood / _row_sums(likelihood * prior)  # plan / prior
    plan = ratio * prior
    for _ in range(sweeps):
        prior = documents.sum_over_others(plan)
        if onsager and previous_plan is not None:
            response = documents.sum_over_others(ratio.addcmul_(ratio, plan, value=-1))  # Σ ∂plan / ∂prior
            prior.addcmul_(previous_plan, response, value=-1).clamp_min_(0)
        previous_plan, plan = plan, prior.add_(alpha) * likelihood
        norm = _row_sums(plan)
        plan /= norm
        if onsager:
            torch.div(likelihood, norm, out=ratio)
    return plan, (norm / _row_sums(prior)).squeeze(-1)


def topic_proportions(
    documents: Documents, topic_word: Tensor, alpha: Tensor, guide: Callable[[Documents], Tensor] | None = None
) -> Tensor:
    """Each document's posterior mean of θ, in float64. `guide` adds pseudo-counts to each document's prior.

    Shapes: (K, words), (K,) -> (documents, K).
    """
    kernel, totals = topic_word.T.float().contiguous().clamp_min(1e-20), []
    for block in documents.blocks(len(alpha)):
        guided = None if guide is None else guide(block)
        prior = alpha.float() if guided is None else (alpha.float() + guided)[block.document_index]
        plan, _ = assign_topics(block, kernel, prior, _FOLD_IN_SWEEPS)
        totals.append(block.sum_by_document(plan) + (0 if guided is None else guided))
    pseudo_counts = torch.cat(totals).double() + alpha
    return pseudo_counts / pseudo_counts.sum(-1, keepdim=True)


def _row_sums(values: Tensor) -> Tensor:
    return values @ values.new_ones(values.shape[1], 1)  # faster than `sum` on short rows
