"""`otp` for LDA: an exact entropic coupling of tokens and topics."""

import torch
from torch import Tensor

from otpdag.core.costs import log_loss
from otpdag.core.coupling import Atoms, Coupling, barycentres
from otpdag.core.divergences import Balance
from otpdag.core.graph import Graph, Node
from otpdag.core.mechanisms import CategoricalTable
from otpdag.core.model import Model, Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.models.topics.assignment import assign_topics
from otpdag.models.topics.documents import BOUNDED_SIZE, CACHED_SIZE, Documents

LDA_GRAPH = Graph(
    [
        Node("θ"),
        Node("Z", ("θ",), plate="N"),
        Node("W", ("Z",), observed=True, plate="N"),
    ]
)

_SWEEPS = 3  # a fourth recovers planted topics less well
_WORD_PSEUDO_COUNT = 0.01  # the Dirichlet prior β on topics


class CoupledLDA(Model):
    """Tokens are transported to topics at cost −log γ[topic, word]. Terms are per token."""

    natural = True
    alpha: Tensor

    def __init__(self, topic_word: Tensor, n_tokens: float) -> None:
        n_topics, n_words = topic_word.shape
        words = CategoricalTable(topic_word.log(), [n_topics], 0, _WORD_PSEUDO_COUNT * n_words / n_tokens, 1 / n_words)
        super().__init__(LDA_GRAPH, {"W": words}, {"W": log_loss})
        self.balance = Balance(n_topics)
        self.register_buffer("alpha", torch.full((n_topics,), 1 / n_topics))

    def topics(self) -> tuple[Tensor, Tensor]:
        """γ (K, words) and α (K,)."""
        return self.mechanisms["W"].natural.double().softmax(-1), self.alpha

    def backward_arcs(self) -> list[tuple[str, str]]:
        return [("W", "Z")]

    @torch.no_grad()
    def backward_map(self, documents: Documents, weights: Weights) -> Coupling:
        log_topics = self.mechanisms["W"].natural.log_softmax(-1).T
        kernel = ((log_topics + self.balance.potential) / weights.epsilon).softmax(-1).clamp_min_(1e-20)
        totals, log_evidence = torch.zeros_like(kernel), kernel.new_zeros(())
        for block in documents.blocks(len(self.alpha), BOUNDED_SIZE if kernel.is_cuda else CACHED_SIZE):
            plan, evidence = assign_topics(block, kernel, self.alpha, _SWEEPS)
            block.add_by_word(totals, plan)
            log_evidence += block.counts @ evidence.log()
        n_tokens = documents.counts.sum()
        totals /= n_tokens
        usage = totals.sum(0)
        topics = torch.arange(len(usage), device=usage.device)
        return Coupling(
            atoms={"W": Atoms(barycentres(totals.T, usage.unsqueeze(-1)), (topics,), usage)},
            log_density=(totals * kernel.log()).sum() - log_evidence / n_tokens,  # φ / prior = kernel / evidence
            marginals={"Z": usage, "θ": self._pair_agreement(documents)},
        )

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        return {"Z": self.balance(coupling.marginals["Z"])}

    def advance(self, coupling: Coupling, weights: Weights, rate: float) -> None:
        self._match_moments(mean_over_ranks(coupling.marginals["θ"]), rate)
        super().advance(coupling, weights, rate)
        self.balance.update(coupling.marginals["Z"], weights.eta, weights.epsilon, damping=0.5)

    def _shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """P(topic), P(word | topic), and the features P(topic | word) / √P(topic) of each word."""
        table = self.mechanisms["W"]
        share = table.mass[:, 0] + 1e-12
        share, topic_word = share / share.sum(), table.natural.softmax(-1)
        joint = topic_word.T * share
        return share, topic_word, joint / joint.sum(-1, keepdim=True).clamp_min(1e-30) / share.sqrt()

    def _pair_agreement(self, documents: Documents) -> Tensor:
        """Σ ⟨features, features⟩ over two different tokens of a document, and the weight of those pairs."""
        features, lengths = self._shares()[2], documents.lengths
        totals = documents.gather_sum(features, documents.words, documents.counts)
        own = documents.gather_sum(features.square(), documents.words, documents.counts)
        agreement = (totals.square() - own).sum(-1) / (lengths - 1).clamp_min(1)
        return torch.stack([agreement.sum(), (lengths * (lengths > 1)).sum()])

    def _match_moments(self, pairs: Tensor, rate: float) -> None:
        """Move α to the Dirichlet whose first two moments the corpus shows.

        Two tokens of a document reuse one draw of the topic with probability 1 / (Σα + 1), which raises
        their expected agreement above 1. Unlike a likelihood on soft assignments, this is consistent.
        """
        share, topic_word, features = self._shares()
        if_reused = share @ (topic_word @ features).square().sum(-1)
        reuse = ((pairs[0] / pairs[1].clamp_min(1) - 1) / (if_reused - 1).clamp_min(1e-6)).clamp(0.02, 0.95)
        matched = (share * (1 / reuse - 1)).clamp_min(1e-4)
        self.alpha.copy_(torch.where(pairs[1] > 0, self.alpha.lerp(matched, min(rate, 0.5)), self.alpha))
