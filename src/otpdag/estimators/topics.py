"""The public topic model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from otpdag.baselines.lda import SVI, BatchEM, VariationalTopics
from otpdag.errors import InputError, check_whole, unknown
from otpdag.estimators.base import Estimator, check_size
from otpdag.estimators.checks import as_floats, check_counts
from otpdag.models.settings import Settings
from otpdag.models.topics.assignment import topic_proportions
from otpdag.models.topics.completion import completion_log_likelihood
from otpdag.models.topics.documents import Documents
from otpdag.models.topics.otp import CoupledLDA
from otpdag.models.topics.paper import PaperLDA
from otpdag.models.topics.presets import PRESETS, documents_per_batch
from otpdag.models.topics.starts import random_topics, starting_topics
from otpdag.training.batches import Batches, even_size
from otpdag.training.learner import Learner
from otpdag.training.otp import OTPModule


@dataclass(eq=False, repr=False)
class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Latent Dirichlet allocation on a (documents, words) matrix of counts, sparse or dense.

    method: "otp", "otp_paper", "batch_em" or "svi"; or "batch_em_kmeans" and "svi_kmeans", which
        race the starts of "otp".
    paper_model: which model `otp_paper` fits: "bars" (γ is a parameter) or "corpus" (γ ~ Dirichlet(β),
        on binarised counts).

    After `fit`: `components_` (topics, words), whose rows sum to 1, and `alpha_` (topics,).
    """

    n_components: int = 10
    _: KW_ONLY
    paper_model: str = "bars"

    _arrays: ClassVar = ("components_", "alpha_")
    _automatic: ClassVar = ("batch_size",)

    def fit(self, X: Any, y: None = None) -> Self:
        return self._fit(X)

    def transform(self, X: Any) -> np.ndarray:
        """Each document's topic proportions. An empty document gets the prior mean."""
        documents = Documents.of(self._checked(X))
        return topic_proportions(documents, torch.tensor(self.components_), torch.tensor(self.alpha_)).numpy()

    def score(self, X: Any, y: None = None) -> float:
        """Log-likelihood per word of half of each document, given its other half."""
        return completion_log_likelihood(self._checked(X), self.components_, self.alpha_)

    def perplexity(self, X: Any) -> float:
        return float(np.exp(-self.score(X)))

    @property
    def n_features_in_(self) -> int:
        return int(self.components_.shape[1])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _checked(self, X: Any) -> sparse.csr_array:
        check_is_fitted(self)
        counts = _as_counts(X)
        if counts.shape[1] != self.n_features_in_:
            raise InputError(f"X has {counts.shape[1]} words, but the model knows {self.n_features_in_}.")
        return counts

    def _presets(self) -> Mapping[str, Settings]:
        if self.paper_model not in PRESETS:
            raise unknown("paper_model", self.paper_model, PRESETS)
        return PRESETS[self.paper_model]

    def _learner(self, settings: Settings, seed: int, *data: Any) -> Learner:
        check_whole("n_components", self.n_components)
        counts, n_topics = _as_counts(*data), int(self.n_components)
        check_size("n_components", n_topics, n_topics * max(n_topics, counts.shape[1]))
        counts = counts[np.diff(counts.indptr) > 0]
        if counts.shape[0] == 0:
            raise InputError("Every document is empty: there are no words to learn from.")
        n_tokens, indices = float(counts.sum()), range(settings.n_init or 0)
        raced = [torch.tensor(starting_topics(counts, n_topics, seed, i, str(settings.init))).float() for i in indices]
        if self.method == "otp":
            starts = [CoupledLDA(topics, n_tokens) for topics in raced]
            size = settings.batch_size or even_size(counts.shape[0], documents_per_batch(counts, n_topics))
            return OTPModule(starts, Batches(Documents.of(counts), size, seed), settings)
        if self.method == "otp_paper":
            on_corpus = self.paper_model == "corpus"
            model = PaperLDA(n_topics, counts.shape[1], settings.tau or 0, dirichlet_topics=on_corpus)
            documents = Documents.of(counts.sign() if on_corpus else counts)
            return OTPModule([model], Batches(documents, settings.batch_size, seed), settings)
        posteriors = [VariationalTopics((topics * n_tokens + 1) / n_topics) for topics in raced] or [
            VariationalTopics(torch.tensor(random_topics(counts, n_topics, seed)).float())
        ]
        baseline = SVI if self.method.startswith("svi") else BatchEM
        return baseline(posteriors, Batches(Documents.of(counts), settings.batch_size, seed), settings)

    def _adopt(self, model: Any) -> None:
        self.components_, self.alpha_ = (each.double().cpu().numpy() for each in model.topics())


def _as_counts(X: Any) -> sparse.csr_array:
    matrix = X if sparse.issparse(X) else as_floats(X, "Counts")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"Counts must have shape (documents, words), neither 0; got {matrix.shape}.")
    counts = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    check_counts(counts.data, "Counts")
    return counts
