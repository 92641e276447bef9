"""The method `otp_paper` for LDA, which is Eq. 9 of the paper.

Topics are drawn by the Gumbel-softmax relaxation (Jang et al. 2017), and a Dirichlet is replaced by its Laplace
approximation. With `released`, each piece follows the authors' code, and otherwise it follows their text.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, distributions, nn

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.families import Categorical
from otpdag.core.families.categorical import Labels
from otpdag.core.families.table import Table
from otpdag.core.model import Weights
from otpdag.core.relaxations import gaussian, gumbel_softmax, laplace_moments, released_laplace_moments
from otpdag.topics.documents import Documents
from otpdag.topics.model import LDA, TopicMap
from otpdag.topics.readers import TokenReader


class LaplaceProportions(nn.Module):
    """θ ~ Dirichlet(α), by the Laplace approximation. A `normalised` α sums to 1."""

    def __init__(self, logits: Tensor, normalised: bool, released: bool) -> None:
        super().__init__()
        self.logits, self.normalised, self.released = nn.Parameter(logits), normalised, released

    @property
    def alpha(self) -> Tensor:
        return self.logits.softmax(-1) if self.normalised else self.logits.exp()

    def forward(self, shape: torch.Size) -> Tensor:
        moments = released_laplace_moments(self.alpha, shape) if self.released else laplace_moments(self.alpha)
        return gaussian(*moments, shape).softmax(-1)


class DirichletWords(nn.Module):
    """γ ~ Dirichlet(exp β). The code mixes the topics' probabilities, and the text their logits."""

    def __init__(self, n_topics: int, n_words: int, released: bool) -> None:
        super().__init__()
        self.natural, self.released = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_topics, n_words))), released

    def forward(self, topic: Tensor) -> distributions.Categorical:
        if self.released:
            topic_word = gaussian(*released_laplace_moments(self.natural.exp(), self.natural.shape)).softmax(-1)
            return Labels(probs=topic @ topic_word)
        return Categorical().law(topic @ gaussian(*laplace_moments(self.natural.exp())))


def bars_lda(n_topics: int, n_words: int, released: bool) -> LDA:
    """γ is a parameter, and mixed as logits."""
    words = Table(Categorical(), nn.init.xavier_normal_(torch.empty(1, n_topics, n_words))[0], [n_topics])
    return LDA(words, LaplaceProportions(torch.randn(n_topics) / n_topics**0.5, True, released))


def corpus_lda(n_topics: int, n_words: int, released: bool) -> LDA:
    logits = nn.init.xavier_uniform_(torch.empty(1, n_topics))[0]
    return LDA(DirichletWords(n_topics, n_words, released), LaplaceProportions(logits, False, released))


class _RelaxedTopics(TopicMap):
    def __init__(self, network: nn.Module, tau: float) -> None:
        super().__init__()
        self.network, self.tau = network, tau

    def coupling(self, model: LDA, words: Tensor, logits: Tensor, shape: torch.Size) -> Coupling:
        """Draw relaxed topics of `shape` (documents, ..., K). All draws of a document use its one row of `logits`.

        The draws of a document are flattened into one point, so the ground cost sums over them.
        """
        topics, draws = gumbel_softmax(logits.expand(shape), self.tau), model.mechanisms["θ"](shape)
        atoms = Atoms(words, (topics,), logits.new_full((), 1 / shape[:-1].numel()))
        return Coupling({"W": atoms}, [Constraint(logits.softmax(-1).expand(shape).flatten(1), draws.flatten(1))])


class BarsMap(_RelaxedTopics):
    """One topic distribution per document. The code draws from it, and from the prior, once for each token.

    With `indexed`, the cost takes a token as its word's index, and not as a one-hot row.
    """

    def __init__(self, network: nn.Module, tau: float, released: bool, indexed: bool) -> None:
        super().__init__(network, tau)
        self.released, self.indexed = released, indexed

    def forward(self, model: LDA, tokens: Tensor, weights: Weights) -> Coupling:
        n_topics, n_words = model.mechanisms["W"].natural.shape
        frequencies = word_frequencies(tokens, n_words)
        logits = self.network(tokens if isinstance(self.network, TokenReader) else frequencies)
        if not self.released:
            return self.coupling(model, frequencies, logits, logits.shape)
        words = tokens if self.indexed else F.one_hot(tokens, n_words).float()
        return self.coupling(model, words, logits.unsqueeze(1), torch.Size([*tokens.shape, n_topics]))


class CorpusMap(_RelaxedTopics):
    """A document is the set of its words."""

    def read(self, documents: Documents) -> Tensor:
        return documents.dense().sign()

    def forward(self, model: LDA, presence: Tensor, weights: Weights) -> Coupling:
        logits = self.network(presence)
        return self.coupling(model, presence, logits, logits.shape)


def word_frequencies(tokens: Tensor, n_words: int) -> Tensor:
    counts = torch.zeros(len(tokens), n_words, device=tokens.device)
    return counts.scatter_add_(1, tokens, counts.new_ones(tokens.shape)) / tokens.shape[1]
