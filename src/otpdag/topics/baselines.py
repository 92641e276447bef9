"""Mean-field variational inference for LDA: batch EM (Blei et al. 2003) and SVI (Hoffman et al. 2013)."""

import warnings

import torch
from torch import Tensor, nn

from otpdag.topics.documents import Documents
from otpdag.topics.modules import TopicLearner

# scikit-learn's defaults, so that the baselines match its fits: the limits of the E-step for a document, and the delay
# and the exponent of SVI's step size.
_MAX_SWEEPS, _TOLERANCE = 100, 1e-3
_DELAY, _FORGETTING = 10.0, 0.7


class VariationalTopics(nn.Module):
    """Dirichlet posteriors λ (K, words) over topics. Both priors are fixed at 1 / K."""

    concentration: Tensor

    def __init__(self, concentration: Tensor) -> None:
        super().__init__()
        self.prior = 1 / len(concentration)
        self.register_buffer("concentration", concentration)

    def topics(self) -> tuple[Tensor, Tensor]:
        posterior = self.concentration.double()
        return posterior / posterior.sum(-1, keepdim=True), posterior.new_full((len(posterior),), self.prior)

    def expected_counts(self, documents: Documents) -> tuple[Tensor, Tensor]:
        """The E-step: counts (K, words), and the loss per token under the geometric-mean parameters."""
        word_topic = _geometric_mean(self.concentration).T.contiguous()
        counts, loss = torch.zeros_like(word_topic), word_topic.new_zeros(())
        for block in documents.blocks(word_topic.shape[1]):
            proportions = _geometric_mean(self._document_posteriors(block, word_topic))
            norms = _entry_products(block, proportions, word_topic)
            block.add_by_word(counts, proportions[block.document_index] / norms.unsqueeze(-1))
            loss -= block.counts @ norms.log()
        return (counts * word_topic).T, loss / documents.counts.sum()

    def _document_posteriors(self, documents: Documents, word_topic: Tensor) -> Tensor:
        posteriors = word_topic.new_ones(len(documents), word_topic.shape[1])
        rows, current = torch.arange(len(documents), device=documents.device), posteriors.clone()
        for _ in range(_MAX_SWEEPS):
            proportions = _geometric_mean(current)
            ratios = documents.counts / _entry_products(documents, proportions, word_topic)
            updated = self.prior + proportions * documents.gather_sum(word_topic, documents.words, ratios)
            unsettled = (updated - current).abs().mean(-1) >= _TOLERANCE
            if not updated.is_cpu:  # asking which have settled would cost a GPU more than the sweeps do
                posteriors = current = torch.where(unsettled.unsqueeze(-1), updated, current)
                continue
            moving, posteriors[rows], current = unsettled.nonzero().squeeze(-1), updated, updated
            if len(moving) == 0:
                break
            if len(moving) < 0.7 * len(rows):  # dropping settled documents costs about one sweep
                documents, rows, current = documents[moving], rows[moving], current[moving]
        return posteriors


def _geometric_mean(concentration: Tensor) -> Tensor:
    """exp E[log x] under Dirichlet(`concentration`)."""
    return (concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()).exp()


def _entry_products(documents: Documents, proportions: Tensor, word_topic: Tensor) -> Tensor:
    """⟨proportions[document], word_topic[word]⟩ for each entry."""
    shape = (len(documents), documents.n_words)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls its CSR support beta
        pattern = torch.sparse_csr_tensor(documents.offsets, documents.words, documents.counts, shape)
    return torch.sparse.sampled_addmm(pattern, proportions, word_topic.T, beta=0).values() + 1e-16


class BatchEMModule(TopicLearner):
    """Batch variational EM. Every step replaces λ by its optimum for the current E-step."""

    algorithm = "variational EM"

    closed_form = True

    def rate(self) -> float:
        return 1.0

    def terms(self, start: int, batch: Documents) -> dict[str, Tensor]:
        model = self.start(start)
        counts, loss = model.expected_counts(batch)
        model.concentration.lerp_(model.prior + counts * len(self.batches.data) / len(batch), self.rate())
        return {"loss": loss}


class SVIModule(BatchEMModule):
    """Stochastic variational inference: the same update on minibatches, with a decreasing step size."""

    algorithm = "stochastic variational inference"

    def rate(self) -> float:
        return float((_DELAY + self.progress.step + 1) ** -_FORGETTING)
