"""The method `otp` for LDA: an entropic coupling of tokens and topics, with the proportions θ integrated out.

At ε = 1 and η = 0 this is stochastic collapsed variational inference (Foulds et al. 2013). The Dirichlet parameter α is
estimated by the method of moments.
"""

import torch
from torch import Tensor, nn

from otpdag.core.balance import Balance
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.families import Categorical
from otpdag.core.model import Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.topics.assignment import assign_topics
from otpdag.topics.documents import BOUNDED_SIZE, CACHED_SIZE, Documents
from otpdag.topics.guide import Guide
from otpdag.topics.model import LDA, TopicMap
from otpdag.topics.table import TopicTable, contiguous_copy, softmax_in_place

_SWEEPS = 3  # CVB0 updates of each batch. A fourth costs time, and recovered planted topics less well.
# The Dirichlet prior β on a topic. A larger one predicts rare words better, and makes topics more alike. Its flat part
# is the customary 0.01 for each word. Its other part is proportional to the corpus's word frequencies, and has the
# given mean for each word, up to the given total.
_WORD_PSEUDO_COUNT = 0.01
_COMMON_PSEUDO_COUNT, _MAX_COMMON_TOTAL = 0.03, 60
# Mean document lengths, in tokens. The corrections for short documents apply in full below the first, and not at all
# above the second.
_SHORT, _LONG = 8, 20
# Those corrections: the relative increase of ε, and the η of the constraint that lifts small topics. Larger values
# even out the topics' sizes more, and move the fit further from the likelihood's maximum.
_SHORT_EPSILON_GAIN, _SHORT_ETA = 0.1, 3.0
# The relative decrease of ε for a corpus of exactly K topics. At twice this, common topics lose their rare words.
_SHARPENING = 0.025


def collapsed_lda(topic_word: Tensor, word_counts: Tensor, smoothed: bool = True) -> LDA:
    """LDA in which θ is never drawn, so that its mechanism only stores α. Unless `smoothed`, β is flat."""
    n_topics, n_words = topic_word.shape
    proportions = nn.Module()
    proportions.register_buffer("alpha", torch.full((n_topics,), 1 / n_topics))
    common_total = smoothed * min(_COMMON_PSEUDO_COUNT * n_words, _MAX_COMMON_TOTAL)
    beta = _WORD_PSEUDO_COUNT + common_total * word_counts / word_counts.sum()
    prior = float(beta.sum() / word_counts.sum()), beta / beta.sum()
    return LDA(TopicTable(Categorical(), topic_word.log(), [n_topics], 0, *prior), proportions)


def shortness(mean_length: float) -> float:
    """How short the documents are: 1 for titles, falling to 0 for paragraphs."""
    return min(1.0, max(0.0, (_LONG - mean_length) / (_LONG - _SHORT)))


class TokenCoupling(TopicMap):
    """Transports tokens to topics at the cost −log γ[topic, word]. The terms of the objective are per token.

    Short documents say little about the size of a topic, and leave small topics that have no words of their own. In
    proportion to `short`, ε is therefore a little larger, and after η has fallen to 0 a one-sided constraint still
    lifts the topics whose share is below 1 / K.

    `short` is None for a corpus that holds exactly K topics. Then ε is a little smaller, which keeps common topics
    from leaking their words into rare ones.
    """

    def __init__(
        self, n_topics: int, short: float | None = 0.0, constrained: bool = True, guide: Guide | None = None
    ) -> None:
        super().__init__()
        self.balance, self.guide = Balance(n_topics), guide
        self.epsilon_gain = -_SHARPENING if short is None else _SHORT_EPSILON_GAIN * short
        self.final_eta = _SHORT_ETA * (short or 0) * constrained

    @torch.no_grad()
    def forward(self, model: LDA, documents: Documents, weights: Weights) -> Coupling:
        table, alpha = model.mechanisms["W"], model.mechanisms["θ"].alpha
        # These three arrays are all that is allocated of size topics × words. Each is overwritten once it has served.
        topic_word = softmax_in_place(contiguous_copy(table.natural))
        word_topic = contiguous_copy(topic_word.T)
        scratch = contiguous_copy(word_topic)
        statistics = _pair_moments(table.mass[:, 0], topic_word, scratch, documents)
        logits = word_topic.log_().add_(self.balance.potential).div_(weights.epsilon * (1 + self.epsilon_gain))
        kernel = softmax_in_place(logits).clamp_min_(1e-20)
        totals, log_evidence, topic_counts = scratch.zero_(), kernel.new_zeros(()), []
        for block in documents.blocks(len(alpha), BOUNDED_SIZE if kernel.is_cuda else CACHED_SIZE):
            prior = alpha if self.guide is None else (alpha + self.guide(block))[block.document_index]
            plan, evidence = assign_topics(block, kernel, prior, _SWEEPS, onsager=True)
            block.add_by_word(totals, plan)
            log_evidence += block.counts @ evidence.log()
            if self.guide is not None:
                topic_counts.append(block.sum_by_document(plan))
        if self.guide is not None:
            statistics |= self.guide.statistics(documents, torch.cat(topic_counts))
        n_tokens = documents.counts.sum()
        usage = totals.div_(n_tokens).sum(0)
        mean_words = topic_word.copy_(totals.T).div_(usage.clamp_min(1e-30).unsqueeze(-1))
        return Coupling(
            {"W": Atoms(mean_words, (torch.arange(len(usage), device=usage.device),), usage)},
            [self.balance(usage)],
            log_density=kernel.log_().mul_(totals).sum() - log_evidence / n_tokens,  # φ / prior = kernel / evidence
            statistics=statistics,
        )

    def advance(self, model: LDA, coupling: Coupling, weights: Weights, rate: float) -> None:
        _match_moments(model.mechanisms["θ"].alpha, coupling.statistics, rate)
        if weights.eta or not self.final_eta:
            self.balance.update(coupling.constraints[0], weights, damping=0.5)
        else:
            self.balance.update(coupling.constraints[0], Weights(weights.epsilon, self.final_eta), damping=0.5)
            self.balance.potential.clamp_min_(0)
        if self.guide is not None:
            self.guide.advance(coupling.statistics, rate)


def _pair_moments(mass: Tensor, topic_word: Tensor, word_topic: Tensor, documents: Documents) -> dict[str, Tensor]:
    """The statistics from which α is estimated. `word_topic`, a transposed copy of `topic_word`, is overwritten.

    A word's features are P(topic | word) / √P(topic), and two tokens agree by the inner product of their features.
    "pairs" holds the total agreement of different tokens within documents, and the total weight of those pairs.
    "same_topic" is the expected agreement of two tokens that share one draw of the topic. "shares" is P(topic).
    """
    shares, lengths = (mass + 1e-12) / (mass + 1e-12).sum(), documents.lengths
    joint = word_topic.mul_(shares)
    features = joint.div_(joint.sum(-1, keepdim=True).clamp_min(1e-30)).div_(shares.sqrt())
    totals = documents.gather_sum(features, documents.words, documents.counts)
    with_itself = documents.gather_sum(features.norm(dim=-1, keepdim=True).square(), documents.words, documents.counts)
    agreement = (totals.square().sum(-1) - with_itself[:, 0]) / (lengths - 1).clamp_min(1)
    return {
        "pairs": torch.stack([agreement.sum(), (lengths * (lengths > 1)).sum()]),
        "same_topic": shares @ (topic_word @ features).square().sum(-1),
        "shares": shares,
    }


def _match_moments(alpha: Tensor, statistics: dict[str, Tensor], rate: float) -> None:
    """Move α towards the Dirichlet that has the first two moments of the corpus.

    Two tokens of a document share one draw of the topic with probability 1 / (Σα + 1), which raises their expected
    agreement above 1. This estimate is consistent, which maximum likelihood on soft assignments is not.
    """
    agreement, weight = mean_over_ranks(statistics["pairs"])
    shared = ((agreement / weight.clamp_min(1) - 1) / (statistics["same_topic"] - 1).clamp_min(1e-6)).clamp(0.02, 0.95)
    matched = (statistics["shares"] * (1 / shared - 1)).clamp_min(1e-4)
    alpha.copy_(torch.where(weight > 0, alpha.lerp(matched, min(rate, 0.5)), alpha))
