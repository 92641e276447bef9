"""The LightningModules that train LDA in the paper's two experiments (its Section 4.1)."""

import math
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from otpdag.core.costs import word_cross_entropy
from otpdag.core.networks import build_network
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner, as_array
from otpdag.fit.settings import Settings
from otpdag.topics.completion import completion_log_likelihood
from otpdag.topics.model import TopicProblem
from otpdag.topics.paper import BarsMap, CorpusMap, bars_lda, corpus_lda
from otpdag.topics.readers import PresenceReader, TokenReader, token_rows


class TopicLearner(Learner):
    def estimates(self) -> list[np.ndarray]:
        """γ (K, words) and α (K,)."""
        return [as_array(estimate) for estimate in self.model.topics()]

    def scores(self, data: sparse.csr_array) -> dict[str, float]:
        completable = (data.sum(1) > 1).any()
        return {"perplexity": math.exp(-completion_log_likelihood(data, *self.estimates()))} if completable else {}


class SyntheticLDAModule(TransportModule, TopicLearner):
    """Section 4.1, parameter estimation: Table 1 and Figures 3 and 4."""

    em_name = "variational EM"

    @classmethod
    def as_published(cls, problem: TopicProblem, settings: Settings) -> Self:
        """γ is a parameter, and an LSTM reads each document's tokens."""
        n_words = problem.counts.shape[1]
        released = settings.reading == "code"
        tokens = token_rows(problem.counts, problem.seed)
        make = settings.part("backward") or partial(TokenReader, length=tokens.shape[1])
        backward_map = BarsMap(
            build_network(make, n_words, problem.n_topics),
            settings.tau or 0,
            released,
            settings.cost is word_cross_entropy,
        )
        model, batches = bars_lda(problem.n_topics, n_words, released), Batches(problem, tokens, settings.batch_size)
        return cls([model], batches, settings, [backward_map])


class CorpusLDAModule(TransportModule, TopicLearner):
    """Section 4.1, topic evaluation: Table 2."""

    em_name = "variational EM"

    @classmethod
    def as_published(cls, problem: TopicProblem, settings: Settings) -> Self:
        """γ is drawn from a Dirichlet, and a document is the set of its words."""
        n_words = problem.counts.shape[1]
        network = build_network(settings.part("backward") or PresenceReader, n_words, problem.n_topics)
        model = corpus_lda(problem.n_topics, n_words, settings.reading == "code")
        batches = Batches(problem, problem.documents, settings.batch_size)
        return cls([model], batches, settings, [CorpusMap(network, settings.tau or 0)])
