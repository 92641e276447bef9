"""`otp_paper` for LDA: Eq. 9, with an LSTM backward map."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical

from otpdag.core.amortised import perceptron
from otpdag.core.costs import concrete_word_cross_entropy, kl_divergences, squared_distances
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.divergences import wasserstein
from otpdag.core.model import Model, Weights
from otpdag.core.relaxations import gaussian, gumbel_softmax, laplace_moments
from otpdag.models.topics.documents import Documents
from otpdag.models.topics.otp import LDA_GRAPH

_LSTM_WIDTH = 50


class Proportions(nn.Module):
    """θ ~ Dirichlet(α), by the Laplace approximation. A softmax keeps α below 1, and makes it sum to 1."""

    def __init__(self, n_topics: int) -> None:
        super().__init__()
        self.alpha_logits = nn.Parameter(torch.randn(n_topics))

    def forward(self, n_draws: int) -> Tensor:
        mean, variance = laplace_moments(self.alpha_logits.softmax(-1))
        return gaussian(mean.expand(n_draws, -1), variance).softmax(-1)


class Words(nn.Module):
    """Cat(softmax(Z'γ)). γ is a parameter or, if `dirichlet`, a draw with log-concentrations β."""

    def __init__(self, n_topics: int, n_words: int, dirichlet: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_topics, n_words)))
        self.dirichlet = dirichlet

    def forward(self, topic: Tensor) -> Categorical:
        logits = gaussian(*laplace_moments(self.weight.exp())) if self.dirichlet else self.weight
        return Categorical(logits=topic @ logits, validate_args=False)


class TokenReader(nn.Module):
    """An LSTM over one-hot tokens, then a perceptron, giving a document's topic logits."""

    def __init__(self, n_words: int, width: int, n_topics: int) -> None:
        super().__init__()
        # One-hot inputs select columns of the input weights, so those are an embedding: the same LSTM,
        # at a cost that does not grow with the vocabulary.
        self.gate_inputs = nn.Embedding(n_words, 4 * _LSTM_WIDTH)
        nn.init.uniform_(self.gate_inputs.weight, -(_LSTM_WIDTH**-0.5), _LSTM_WIDTH**-0.5)
        self.lstm = nn.LSTM(4 * _LSTM_WIDTH, _LSTM_WIDTH, batch_first=True)
        nn.init.eye_(self.lstm.get_parameter("weight_ih_l0")).requires_grad_(False)
        self.head = perceptron(_LSTM_WIDTH, width, n_topics)

    def forward(self, documents: Documents) -> Tensor:
        """A bag of words has no order, so its tokens are read in a random one."""
        repeats, lengths = documents.counts.long(), documents.lengths.long()
        tokens, owners = (
            documents.words.repeat_interleave(repeats),
            documents.owners.repeat_interleave(repeats),
        )
        order = (owners + torch.rand(len(owners), dtype=torch.float64, device=owners.device)).argsort()
        padded = nn.utils.rnn.pad_sequence(list(tokens[order].split(lengths.tolist())), batch_first=True)
        states, _ = self.lstm(self.gate_inputs(padded))
        return self.head(states[torch.arange(len(lengths)), lengths - 1])


class PaperLDA(Model):
    """One topic distribution per document. The cost averages over documents, tokens and words."""

    def __init__(self, n_topics: int, n_words: int, tau: float, dirichlet_topics: bool) -> None:
        super().__init__(
            LDA_GRAPH,
            {"θ": Proportions(n_topics), "W": Words(n_topics, n_words, dirichlet_topics)},
            {"W": partial(concrete_word_cross_entropy, tau=tau)},
        )
        self.reader = TokenReader(n_words, 50 if dirichlet_topics else 150, n_topics)
        self.tau, self.ground_cost = tau, kl_divergences if dirichlet_topics else squared_distances

    def topics(self) -> tuple[Tensor, Tensor]:
        """γ (K, words) and α (K,). The mean of Dirichlet(exp β) is softmax(β) too."""
        return self.mechanisms["W"].weight.double().softmax(-1), self.mechanisms["θ"].alpha_logits.softmax(-1)

    def backward_arcs(self) -> list[tuple[str, str]]:
        return [("W", "Z")]

    def backward_map(self, documents: Documents, weights: Weights) -> Coupling:
        logits = self.reader(documents)
        counts = logits.new_zeros(len(documents), documents.n_words)
        counts[documents.owners, documents.words] = documents.counts
        weight = logits.new_tensor(1 / len(documents))
        words = Atoms(F.normalize(counts, p=1), (gumbel_softmax(logits, self.tau),), weight)
        return Coupling({"W": words}, marginals={"θ": logits.softmax(-1)})

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        backward = coupling.marginals["θ"]
        return {"θ": wasserstein(backward, self.mechanisms["θ"](len(backward)), self.ground_cost)}
