"""The per-token backward map of LDA, with topic proportions integrated out (CVB0: Asuncion et al. 2009).

φ(topic | token) ∝ kernel[word] × (α + the topic's count among the document's other tokens).
Leaving the token itself out is what keeps short documents from overfitting.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from otpdag.topics.documents import Documents

_FOLD_IN_SWEEPS = 30


def assign_topics(
    documents: Documents, kernel: Tensor, alpha: Tensor, sweeps: int, onsager: bool = False
) -> tuple[Tensor, Tensor]:
    """The plan φ, and each word's evidence: its kernel's mean under the prior that the other tokens give.

    Shapes: kernel (words, K), α (K,) or (entries, K) -> (entries, K), (entries,).

    A token's echo is what it has added to the other tokens' counts, which in a short document makes φ too sure of
    itself. Training removes it to first order, topic by topic, which is Onsager's reaction term.
    """
    likelihood = kernel.index_select(0, documents.words)
    prior, heard = alpha, None
    ratio = likelihood / _row_sums(likelihood * prior)  # plan / prior
    plan = ratio * prior
    for _ in range(sweeps):
        prior = documents.sum_over_others(plan)
        if onsager and heard is not None:
            response = documents.sum_over_others(ratio.addcmul_(ratio, plan, value=-1))  # Σ ∂plan / ∂prior
            prior.addcmul_(heard, response, value=-1).clamp_min_(0)
        heard, plan = plan, prior.add_(alpha) * likelihood
        norm = _row_sums(plan)
        plan /= norm
        if onsager:
            torch.div(likelihood, norm, out=ratio)
    return plan, (norm / _row_sums(prior)).squeeze(-1)


def topic_proportions(
    documents: Documents, topic_word: Tensor, alpha: Tensor, guide: Callable[[Documents], Tensor] | None = None
) -> Tensor:
    """Each document's posterior mean θ, in float64. `guide` gives documents pseudo-counts of their own.

    Shapes: (K, words), (K,) -> (documents, K).
    """
    kernel, totals = topic_word.T.float().contiguous().clamp_min(1e-20), []
    for block in documents.blocks(len(alpha)):
        own = None if guide is None else guide(block)
        prior = alpha.float() if own is None else (alpha.float() + own)[block.document_index]
        plan, _ = assign_topics(block, kernel, prior, _FOLD_IN_SWEEPS)
        totals.append(block.sum_by_document(plan) + (0 if own is None else own))
    pseudo_counts = torch.cat(totals).double() + alpha
    return pseudo_counts / pseudo_counts.sum(-1, keepdim=True)


def _row_sums(values: Tensor) -> Tensor:
    return values @ values.new_ones(values.shape[1], 1)  # faster than `sum` on short rows
