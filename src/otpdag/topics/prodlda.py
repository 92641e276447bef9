"""The baseline ProdLDA (Srivastava and Sutton 2017): a variational autoencoder whose topics multiply."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from otpdag.core.networks import perceptron
from otpdag.topics.documents import Documents
from otpdag.topics.modules import TopicLearner

# OCTIS's defaults, since the paper ran its implementation.
_WIDTH, _DROPOUT = 100, 0.2


class ProductOfTopics(nn.Module):
    """The prior on θ's logits is learned, from the Laplace approximation of Dirichlet(1)."""

    spread: Tensor

    def __init__(self, n_topics: int, n_words: int) -> None:
        super().__init__()
        self.register_buffer("spread", torch.ones(()))
        self.encoder = perceptron(n_words, _WIDTH, (_WIDTH,), nn.Softplus)
        self.encoder.extend([nn.Softplus(), nn.Dropout(_DROPOUT), nn.Linear(_WIDTH, 2 * n_topics)])
        self.word_logits = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_topics, n_words)))
        self.prior_mean = nn.Parameter(torch.zeros(n_topics))
        self.prior_variance = nn.Parameter(torch.full((n_topics,), 1 - 1 / max(2, n_topics)))

    def forward(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The two parts of the negative ELBO, per document."""
        mean, log_variance = _over_batch(self.encoder(counts)).chunk(2, -1)
        posterior = Normal(mean, (log_variance / 2).exp(), validate_args=False)
        prior = Normal(self.prior_mean, self.prior_variance.clamp_min(1e-6).sqrt(), validate_args=False)
        mixed = F.dropout(posterior.rsample().softmax(-1), _DROPOUT) @ self.word_logits
        if len(mixed) > 1:
            self.spread.lerp_((mixed.detach() - mixed.detach().mean(0)).square().mean().sqrt(), 0.1)
        logits = _over_batch(mixed)
        return -(counts * logits.log_softmax(-1)).sum(-1).mean(), kl_divergence(posterior, prior).sum(-1).mean()

    def topics(self) -> tuple[Tensor, Tensor]:
        """Each topic's word probabilities, and an α that is proportional to the prior's mean.

        Batch normalisation leaves the scale of the logits undetermined, so they are divided by `spread`, the running
        standard deviation of the decoder's output. The words rank as they do in OCTIS.
        """
        topics = (self.word_logits.double() / self.spread.clamp_min(1e-6)).softmax(-1)
        return topics, self.prior_mean.double().softmax(-1)


def _over_batch(values: Tensor) -> Tensor:
    """Batch normalisation, which keeps the topics from collapsing. One document has no spread to divide by."""
    return F.batch_norm(values, None, None, training=True) if len(values) > 1 else values


class ProdLDAModule(TopicLearner):
    algorithm = "the ELBO"

    replays = True

    def read(self, batch: Documents) -> Tensor:
        return batch.dense()

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        reconstruction, kl = self.start(start)(batch)
        return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}
