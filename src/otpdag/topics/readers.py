"""The two LSTM networks with which `otp_paper` maps a document to the logits of its topics."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from otpdag.core.networks import perceptron
from otpdag.topics.recurrence import lstm_states

# The width in the authors' code. It must equal `lstm_kernels.WIDTH`.
_WIDTH = 50
# The most tokens read from a document, and the most elements of its one-hot matrix. They bound the time and memory of a
# step, at the price of ignoring the rest of a long document.
_MAX_TOKENS, _MAX_ONE_HOT_SIZE = 1000, 1_000_000


def token_rows(counts: sparse.csr_array, seed: int) -> Tensor:
    """Each document as a row of word indices. Shape: (documents, length).

    A bag of words has no order, so each is shuffled once, and then cut or repeated to the median length.
    """
    lengths = counts.sum(1).astype(int)
    size = max(1, min(int(np.median(lengths)), _MAX_TOKENS, _MAX_ONE_HOT_SIZE // counts.shape[1]))
    tokens, document_index = counts.indices.repeat(counts.data.astype(int)), np.arange(len(lengths)).repeat(lengths)
    tokens = tokens[np.argsort(document_index + np.random.default_rng(seed).random(len(document_index)))]
    return torch.tensor(tokens[(lengths.cumsum() - lengths)[:, None] + np.arange(size) % lengths[:, None]]).long()


class TokenReader(nn.Module):
    """An LSTM over one-hot tokens, all of whose states go to a perceptron. Indices (n, L) -> (n, K)."""

    def __init__(self, n_words: int, n_topics: int, length: int) -> None:
        super().__init__()
        self.lstm: Any = nn.ParameterDict(nn.LSTM(n_words, _WIDTH).named_parameters())
        self.head = perceptron(length * _WIDTH, n_topics, (150, 150))

    def forward(self, tokens: Tensor) -> Tensor:
        by_word, length = self.lstm.weight_ih_l0.T, tokens.shape[1]
        biases = (self.lstm.bias_ih_l0 + self.lstm.bias_hh_l0).expand(length, -1)
        return self.head(lstm_states(tokens.T, by_word, by_word.new_ones(length), biases, self.lstm.weight_hh_l0))


class PresenceReader(nn.Module):
    """Embeds each word's presence in 50 numbers, which an LSTM takes as 50 steps. (n, words) -> (n, K)."""

    def __init__(self, n_words: int, n_topics: int) -> None:
        super().__init__()
        self.embedding = perceptron(1, _WIDTH, (_WIDTH,))
        self.gate_inputs = nn.Parameter(torch.empty(n_words, 4 * _WIDTH).uniform_(-(_WIDTH**-0.5), _WIDTH**-0.5))
        # `gate_inputs` takes the place of the LSTM's first parameter, its input weights.
        self.lstm: Any = nn.ParameterDict(list(nn.LSTM(4 * _WIDTH, _WIDTH).named_parameters())[1:])
        self.head = perceptron(_WIDTH**2, n_topics, (_WIDTH,))

    def forward(self, presence: Tensor) -> Tensor:
        """A word is either absent or present, so one product with the input weights serves all the steps."""
        absent, present = self.embedding(torch.arange(2, dtype=presence.dtype, device=presence.device).unsqueeze(-1))
        sums = F.pad(presence, (0, 0, 0, 1), value=1) @ self.gate_inputs  # the last row is over all words
        biases = torch.addr(self.lstm.bias_ih_l0 + self.lstm.bias_hh_l0, absent, sums[-1])
        rows = torch.arange(len(presence), device=presence.device).expand(_WIDTH, -1)
        return self.head(lstm_states(rows, sums, present - absent, biases, self.lstm.weight_hh_l0))
