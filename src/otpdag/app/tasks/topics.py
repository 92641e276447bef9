"""The task of fitting topics to a standard corpus (Table 2), or to a user's text."""

import warnings
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.tasks.base import Metrics, Task
from otpdag.errors import InputError, import_extra
from otpdag.io.corpora import read_corpus, read_stop_words
from otpdag.topics.coherence import diversity, document_npmi, npmi, stability, top_words
from otpdag.topics.embedding import embed
from otpdag.topics.estimator import TopicModel
from otpdag.topics.page import topic_page
from otpdag.topics.pictures import top_word_bars
from otpdag.topics.words import vocabulary_of

# The share of the documents in the second fit. A smaller share is a harder test of stability.
_SECOND_SHARE = 0.8


class TopicTask(Task):
    """With `stability`, a second model is fitted from another seed, to four fifths of the documents."""

    estimator = TopicModel
    counts: Any
    rows: dict[str, np.ndarray]  # the documents of each fit

    def with_second(self, rows: dict[str, np.ndarray], by_default: bool) -> dict[str, np.ndarray]:
        wanted, main = self.options.get("stability"), rows["main"]
        if self.saved or not (by_default if wanted is None else wanted):
            return rows
        order = np.random.default_rng([self.seed, 2]).permutation(main[self.counts[main].sum(1) > 0])
        return rows | {"second": np.sort(order[: int(np.ceil(_SECOND_SHARE * len(order)))])}

    def training_data(self) -> tuple[Any, ...]:
        return self.training_sets()["main"]

    def training_sets(self) -> dict[str, tuple[Any, ...]]:
        counts = self.counts.sign() if self.options.get("binarised") else self.counts
        return {name: (counts[rows],) for name, rows in self.rows.items()}

    def adapted(self, name: str, estimator: Any) -> Any:
        return copy(estimator).set_params(random_state=self.seed + 10**6) if name == "second" else estimator


class Topics(TopicTask):
    """A standard corpus is fitted whole for coherence, as in the paper, and on its training split for perplexity."""

    data_sets = ("bbc", "dblp", "20news", "file")

    def load(self) -> None:
        if self.saved and not hasattr(self.saved, "vocabulary_"):
            raise InputError("This model was fitted on counts in Python, so it has no vocabulary to read text with.")
        self.words: dict[str, Any] = {"tokenizer": "spaces", "stop_words": None, "min_documents": 1}
        self.encoder = self.saved.encoder if self.saved else self.options.get("encoder")
        self.corpus = self._read() if self.own_data else self.loader()
        if self.saved:
            self.vocabulary = self.saved.vocabulary_
            if new := sorted({word for text in self.corpus.texts for word in text}.difference(self.vocabulary)):
                message = f"Ignored {len(new)} words that the model does not know: {', '.join(new[:10])}"
                warnings.warn(message, stacklevel=1)
        else:
            self.vocabulary = vocabulary_of(self.corpus.texts, self.words["min_documents"])
        self.inputs["vocabulary"], self.source = self.vocabulary, self.corpus.source
        self.counts, self.held = self.corpus.counts(self.vocabulary), self.held_out(len(self.corpus.texts))
        self.empty, self.rows = self.counts.sum(1) == 0, self._rows()
        if self.own_data:
            sizes = f"{len(self.empty):,} documents, {self.empty.sum():,} of them empty"
            self.account = [*self.corpus.account, f"Found {sizes}, and {len(self.vocabulary):,} words to model."]

    def _read(self) -> Any:
        if not self.saved:
            self.words = {"tokenizer": "unicode", "stop_words": read_stop_words(self.data["stop_words"])}
        elif self.saved.tokenizer == "spaces" and self.inputs.get("tokens_given"):  # raw text needs splitting first
            self.words = {"tokenizer": "unicode", "stop_words": None}
        else:
            self.words = {name: getattr(self.saved, name) for name in ("tokenizer", "stop_words")}
        tabular = self.path().suffix.lower() in (".csv", ".tsv") and self.path().name != "corpus.tsv"
        column = self.setting("column") if tabular else self.data["column"]
        names = self.column("id_column"), self.inputs.get("id_column")
        corpus = read_corpus(self.path(), None if column is None else str(column), self.dialect(), *names, **self.words)
        self.inputs.update(id_column=corpus.id_column, tokens_given=not corpus.raw)
        self.words |= {"min_documents": self.data["min_documents"]} | (
            {} if corpus.raw else {"tokenizer": "spaces", "stop_words": None}
        )
        return corpus

    def _rows(self) -> dict[str, np.ndarray]:
        rows = {"main": np.flatnonzero(~self.held)}
        if not self.own_data and self.options.get("perplexity") is not False and (self.corpus.splits == "test").any():
            rows["training_split"] = np.flatnonzero(self.corpus.splits == "train")
        return self.with_second(rows, by_default=self.own_data or self.options["n_components"] is not None)

    @property
    def documents(self) -> list[str]:
        return self.corpus.raw or [" ".join(text) for text in self.corpus.texts]

    def announce(self, device: str) -> None:
        self.device = device
        if not self.own_data:
            import_extra("gensim", "topics")

    @cached_property
    def embeddings(self) -> np.ndarray | None:
        """The documents' embeddings, from the encoder or from a user's .npy file with a row for each document."""
        if self.encoder is None or not str(self.encoder).endswith(".npy"):
            return self.encoder and embed(self.documents, self.encoder, getattr(self, "device", "cpu"))
        try:
            embeddings = np.load(Path(self.encoder).expanduser())
        except (ValueError, EOFError) as error:
            raise InputError(f"{self.encoder} must hold one array of numbers: {error}") from error
        if embeddings.shape[:1] != self.empty.shape:
            raise InputError(f"{self.encoder} has shape {embeddings.shape}, and there are {len(self.empty)} documents.")
        return embeddings

    def parameters(self) -> dict[str, Any]:
        encoder = None if str(self.encoder).endswith(".npy") else self.encoder
        words = self.words | {"stop_words": self.words["stop_words"] or ()}
        return {"n_components": self.options["n_components"], "paper_model": "corpus", "encoder": encoder, **words}

    def training_options(self, name: str) -> dict[str, Any]:
        return {} if self.embeddings is None else {"embeddings": self.embeddings[self.rows[name]]}

    def evaluate(
        self, fitted: TopicModel, training_split: TopicModel | None = None, second: TopicModel | None = None
    ) -> Metrics:
        fitted.vocabulary_ = self.vocabulary  # so that the saved model reads text
        words, splits = fitted.top_words(), self.corpus.splits
        metrics = {"diversity": 100 * diversity(words)}
        if self.held.any():
            metrics["held_out_perplexity"] = fitted.perplexity(self.counts[self.held])
        metrics["coherence"] = 100 * (
            document_npmi(fitted.components_, self.counts) if self.own_data else npmi(words, self.corpus.texts)
        )
        if training_split is not None:
            metrics["held_out_perplexity"] = training_split.perplexity(self.counts[splits == "test"])
        return metrics | ({} if second is None else {"stability": stability(fitted.components_, second.components_)})

    def curve_point(self, fitted: TopicModel) -> Metrics:
        return {} if self.own_data else {"document_npmi": 100 * document_npmi(fitted.components_, self.counts)}

    def pictures(self, fitted: TopicModel) -> dict[str, Figure]:
        return {"top_words": top_word_bars(fitted.components_, self.vocabulary)}

    def details(self, fitted: TopicModel, module: Any) -> dict[str, Any]:
        return {"top_words": top_words(fitted.components_, self.vocabulary)}

    def outputs(self, fitted: TopicModel) -> dict[str, Any]:
        words = [
            (topic, rank, self.vocabulary[index], row[index])
            for topic, row in enumerate(fitted.components_)
            for rank, index in enumerate(np.argsort(-row, kind="stable")[:20], 1)
        ]
        shares, corpus = fitted.transform(self.counts, self.embeddings), self.corpus
        documents = pd.DataFrame(shares).add_prefix("topic ")
        documents.insert(0, "document", list(corpus.names))
        if corpus.id_column is not None:
            documents.insert(1, corpus.id_column, corpus.ids, allow_duplicates=True)
        documents = documents.assign(
            main_topic=pd.Series(shares.argmax(1), dtype="Int64").mask(self.empty), empty=self.empty
        )
        page = topic_page(
            self.source.label,
            fitted.components_,
            self.vocabulary,
            shares,
            self.counts.sum(1),
            corpus.ids or corpus.names,
            self.documents,
        )
        return {
            "top_words.csv": pd.DataFrame(words, columns=["topic", "rank", "word", "probability"]),
            "document_topics.csv": documents,
            "topics.html": page,
        }
