"""The public topic model."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from otpdag.errors import InputError, check_whole, unknown
from otpdag.estimators.base import Estimator, check_size
from otpdag.estimators.checks import as_floats, check_counts
from otpdag.models.topics.assignment import topic_proportions
from otpdag.models.topics.completion import completion_log_likelihood
from otpdag.models.topics.documents import Documents
from otpdag.models.topics.lda import TopicProblem
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner

_TASKS = {"bars": "bars", "corpus": "topics"}  # by `paper_model`


@dataclass(eq=False, repr=False)
class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Latent Dirichlet allocation on a (documents, words) matrix of counts, sparse or dense.

    method: "otp", "otp_amortised", "otp_paper", "batch_em" or "svi"; or "batch_em_kmeans" and "svi_kmeans",
        which race the starts of "otp".
    paper_model: which model `otp_paper` fits: "bars" (γ is a parameter) or "corpus" (γ ~ Dirichlet(β),
        on binarised counts).

    After `fit`: `components_` (topics, words), whose rows sum to 1, and `alpha_` (topics,).
    """

    n_components: int = 10
    _: KW_ONLY
    paper_model: str = "bars"

    _arrays: ClassVar = ("components_", "alpha_")

    def fit(self, X: Any, y: None = None) -> Self:
        return self._fit(X, None)

    def prepare(self, X: Any, *, validation: Any = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(X, validation)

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
        return _as_counts(X, self.n_features_in_)

    def _task(self) -> str:
        if self.paper_model not in _TASKS:
            raise unknown("paper_model", self.paper_model, _TASKS)
        return _TASKS[self.paper_model]

    def _problem(self, seed: int, *data: Any) -> TopicProblem:
        check_whole("n_components", self.n_components)
        (X, validation), n_topics = data, int(self.n_components)
        counts = _as_counts(X)
        check_size("n_components", n_topics, n_topics * max(n_topics, counts.shape[1]))
        counts = counts[np.diff(counts.indptr) > 0]
        if counts.shape[0] == 0:
            raise InputError("Every document is empty: there are no words to learn from.")
        held_out = None if validation is None else _as_counts(validation, counts.shape[1])
        return TopicProblem(self._task(), counts, n_topics, seed, held_out)


def _as_counts(X: Any, n_words: int | None = None) -> sparse.csr_array:
    matrix = X if sparse.issparse(X) else as_floats(X, "Counts")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"Counts must have shape (documents, words), neither 0; got {matrix.shape}.")
    if n_words not in (None, matrix.shape[1]):
        raise InputError(f"X has {matrix.shape[1]} words, but the model knows {n_words}.")
    counts = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    check_counts(counts.data, "Counts")
    return counts
