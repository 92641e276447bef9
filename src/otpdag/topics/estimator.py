"""`TopicModel`, the public estimator for latent Dirichlet allocation (Blei et al. 2003)."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.batches import Batches
from otpdag.fit.checks import as_counts, as_floats, as_texts, column_names, listed, matched_by_name
from otpdag.fit.estimator import Estimator, check_size, documented, to_arrays, to_tensors
from otpdag.fit.external import attribute
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.settings import describe
from otpdag.memory import check_memory
from otpdag.topics.assignment import topic_proportions
from otpdag.topics.coherence import top_words
from otpdag.topics.completion import completion_log_likelihood
from otpdag.topics.documents import Documents
from otpdag.topics.embedding import embed
from otpdag.topics.guide import Guide
from otpdag.topics.model import TopicProblem
from otpdag.topics.recipes import BARS, CORPUS
from otpdag.topics.words import counts_of, tokenised, vocabulary_of

_RECIPES = {"bars": BARS, "corpus": CORPUS}  # by `paper_model`


@documented
@dataclass(eq=False, repr=False)
class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Latent Dirichlet allocation (LDA).

    The data are any iterable of texts, or a matrix of counts of shape (documents, words), which may be sparse or dense.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    method : str or Method, default="otp"
        "otp" computes the backward map exactly, "otp_amortised" trains a network for it, and "otp_paper" follows the
        paper. The baselines are "batch_em" (variational EM), "svi" (stochastic variational inference) and "prodlda".
        "batch_em_kmeans" and "svi_kmeans" are the first two baselines, begun from the starts of "otp".
    paper_model : {"bars", "corpus"}, default="bars"
        Which of the paper's two models "otp_paper" fits. In "bars", the topics γ are parameters. In "corpus", they are
        drawn from Dirichlet(β), and the counts are binarised. It also selects the defaults of "otp_amortised".
    tokenizer : {"unicode", "spaces"} or callable, default="unicode"
        How a text is split into words. A callable takes a text and returns its words.
    stop_words : "english", list of str or None, default="english"
        The words to leave out of texts.
    min_documents : int, optional
        The number of texts in which a word must occur. By default it is 2, or 1 if there are fewer than 100 texts.
    encoder : str, optional
        The name or folder of a sentence-transformers model, whose embeddings guide each document's topics. Only "otp"
        takes one. You may instead pass your own `embeddings` to `fit` and `transform`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_words)
        Each topic's word probabilities. Every row sums to 1.
    alpha_ : ndarray of shape (n_components,)
        The parameter α of the Dirichlet prior on a document's topic proportions.
    vocabulary_ : list of str
        The word of each column. It is set only by a fit on texts.

    Examples
    --------
    >>> from otpdag import TopicModel
    >>> texts = ["cats chase mice", "mice fear cats", "stocks beat bonds", "bonds trail stocks"] * 10
    >>> model = TopicModel(2, random_state=0).fit(texts)
    >>> sorted(sorted(words) for words in model.top_words(2))
    [['bonds', 'stocks'], ['cats', 'mice']]
    >>> model.transform(["cats and mice"]).shape
    (1, 2)
    """

    n_components: int = 10
    _: KW_ONLY
    paper_model: str = "bars"
    tokenizer: Any = "unicode"
    stop_words: Any = "english"
    min_documents: int | None = None
    encoder: Any = None

    _arrays: ClassVar = ("components_", "alpha_")
    _guide = None

    def fit(self, X: Any, y: None = None, embeddings: Any = None) -> Self:
        """Learn the topics.

        Parameters
        ----------
        X : iterable of str, or array-like or sparse matrix of shape (n_documents, n_words)
            Texts, or counts of words.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        embeddings : array-like of shape (n_documents, n_features), optional
            Your own embeddings of the documents, in place of those of an `encoder`.

        Returns
        -------
        TopicModel
            This estimator, fitted.
        """
        return self._fit(listed(X), None, embeddings)

    def prepare(self, X: Any, *, validation: Any = None, embeddings: Any = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(listed(X), listed(validation), embeddings)

    def transform(self, X: Any, embeddings: Any = None) -> np.ndarray:
        """Infer each document's topic proportions.

        Parameters
        ----------
        X : iterable of str, or array-like or sparse matrix of shape (n_documents, n_words)
            Texts, or counts of words.
        embeddings : array-like of shape (n_documents, n_features), optional
            The documents' embeddings, if the model was fitted with your own.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
            The posterior means. An empty document gets the prior mean.
        """
        X = listed(X)
        counts, guide = self._checked(X), self._guide
        points = None if guide is None and embeddings is None else self._embedded(X, embeddings, counts.shape[0])
        if points is not None and (guide is None or points.shape[1] != len(guide.origin)):
            raise InputError(f"The model was not fitted with embeddings of {points.shape[1]} features.")
        if guide is not None and points is None:
            warnings.warn("The model was fitted with embeddings. Without them, these are by words alone.", stacklevel=2)
        topics = torch.tensor(self.components_), torch.tensor(self.alpha_)
        return topic_proportions(Documents.of(counts, points), *topics, None if points is None else guide).numpy()

    def fit_transform(self, X: Any, y: None = None, embeddings: Any = None) -> np.ndarray:
        """Call `fit`, and then `transform` on the same documents."""
        X = listed(X)
        return self.fit(X, y, embeddings).transform(X, embeddings)

    def top_words(self, count: int = 10) -> list[list[Any]]:
        """List each topic's most probable words.

        Parameters
        ----------
        count : int, default=10
            The number of words for each topic.

        Returns
        -------
        list of list
            The words, most probable first. After a fit on a matrix without column names, they are column numbers.
        """
        check_is_fitted(self)
        check_whole("count", count)
        words = getattr(self, "vocabulary_", getattr(self, "feature_names_in_", range(self.n_features_in_)))
        return top_words(self.components_, words, count)

    def score(self, X: Any, y: None = None) -> float:
        """The log-likelihood per word of half of each document, given its other half.

        Parameters
        ----------
        X : iterable of str, or array-like or sparse matrix of shape (n_documents, n_words)
            Texts, or counts of words. Embeddings play no part in the score.
        y : None
            Ignored.

        Returns
        -------
        float
            The score, in nats. Higher is better.
        """
        return completion_log_likelihood(self._checked(listed(X)), self.components_, self.alpha_)

    def perplexity(self, X: Any) -> float:
        """The held-out perplexity, which is ``exp(-score(X))``. Lower is better."""
        return float(np.exp(-self.score(X)))

    @property
    def n_features_in_(self) -> int:
        return int(self.components_.shape[1])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _checked(self, X: Any) -> sparse.csr_array:
        check_is_fitted(self)
        return self._counts(
            X, getattr(self, "vocabulary_", None), getattr(self, "feature_names_in_", None), self.n_features_in_
        )

    def _counts(self, X: Any, vocabulary: list[str] | None, names: Any, n_words: int) -> sparse.csr_array:
        if (texts := as_texts(X)) is not None:
            if vocabulary is None:
                raise InputError("This model was fitted on counts, so it has no vocabulary to read text with.")
            return as_counts(counts_of(tokenised(texts, self.tokenizer, self.stop_words), vocabulary))
        counts = as_counts(matched_by_name(X, names if vocabulary is None else vocabulary))
        if counts.shape[1] != n_words:
            raise InputError(
                f"X has {counts.shape[1]} features, but TopicModel is expecting {n_words} features as input: its words."
            )
        return counts

    def _embedded(self, X: Any, embeddings: Any, n_documents: int) -> Tensor | None:
        if embeddings is None and self.encoder is not None and (texts := as_texts(X)) is not None:
            embeddings = embed(texts, self.encoder, self.device)
        if embeddings is None:
            return None
        values = as_floats(embeddings, "embeddings")
        if values.ndim != 2 or len(values) != n_documents or not (values.size and np.isfinite(values).all()):
            raise InputError(
                f"embeddings must be finite, with a row for each of {n_documents} documents; got {values.shape}."
            )
        return torch.from_numpy(values).float()

    def recipes(self) -> Mapping[str, Recipe]:
        if self.paper_model not in _RECIPES:
            raise unknown("paper_model", self.paper_model, _RECIPES)
        return _RECIPES[self.paper_model]

    def _problem(self, seed: int, *data: Any) -> TopicProblem:
        check_whole("n_components", self.n_components)
        (X, validation, embeddings), n_topics, vocabulary = data, int(self.n_components), None
        if (texts := as_texts(X)) is not None:
            documents = tokenised(texts, self.tokenizer, self.stop_words)
            vocabulary = vocabulary_of(documents, self.min_documents)
        counts = as_counts(X if vocabulary is None else counts_of(documents, vocabulary))
        check_size("n_components", n_topics, n_topics * max(n_topics, counts.shape[1]), 80)
        check_memory(f"A corpus of {counts.nnz:,} entries", 60 * counts.nnz)
        if (self.encoder is not None or embeddings is not None) and self._method().built_in != "otp":
            raise InputError(f"Method {str(self.method)!r} takes no encoder or embeddings. Method 'otp' does.")
        if self.encoder is not None and texts is None and embeddings is None:
            raise InputError("An encoder needs texts. With counts, pass embeddings=... to fit.")
        points, filled = self._embedded(X, embeddings, counts.shape[0]), np.diff(counts.indptr) > 0
        if not filled.any():
            raise InputError("Every document is empty: there are no words to learn from.")
        names = None if texts else column_names(X)
        about = {"vocabulary_": vocabulary, "feature_names_in_": names}
        held_out = None if validation is None else self._counts(validation, vocabulary, names, counts.shape[1])
        return TopicProblem(
            counts[filled], n_topics, seed, held_out, points if points is None else points[filled], about
        )

    def _adopt(self, module: Any) -> None:
        self.components_, self.alpha_ = module.estimates()
        self._set_or_drop(module.problem.about)
        guide = getattr(module.backward_map, "guide", None)
        self._keep_guide({} if guide is None else to_arrays(guide.state_dict()))

    def _baseline_arguments(self, problem: TopicProblem, *data: Any) -> dict[str, Any]:
        return {"X": problem.counts, "n_components": problem.n_topics}

    def _borrow(self, fitted: Any, problem: TopicProblem) -> None:
        self.components_ = attribute(fitted, "components_", (problem.n_topics, problem.counts.shape[1]))
        self.alpha_, self._guide = attribute(fitted, "alpha_", (problem.n_topics,)), None
        self._set_or_drop(problem.about)

    def _keep_guide(self, state: dict[str, np.ndarray]) -> None:
        self._guide = Guide(*state["centres"].shape) if state else None
        if self._guide is not None:
            self._guide.load_state_dict(to_tensors(state))

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        params, arrays = super()._stored()
        is_list = not isinstance(self.stop_words, str | None)
        params.update(
            tokenizer=describe(self.tokenizer), stop_words=sorted(self.stop_words) if is_list else self.stop_words
        )
        params["encoder"] = (
            None if hasattr(self.encoder, "encode") and not isinstance(self.encoder, str) else self.encoder
        )
        guide = {} if self._guide is None else to_arrays(self._guide.state_dict())
        return params | {"vocabulary": getattr(self, "vocabulary_", None)}, arrays | {
            f"guide.{name}": array for name, array in guide.items()
        }

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        vocabulary = params.pop("vocabulary", None)
        estimator = super()._restored(params, arrays)
        estimator._set_or_drop({"vocabulary_": vocabulary})
        estimator._keep_guide(
            {name.removeprefix("guide."): array for name, array in arrays.items() if name.startswith("guide.")}
        )
        return estimator
