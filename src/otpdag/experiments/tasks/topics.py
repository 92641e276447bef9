"""Topics of a real corpus (Table 2), or of a user's text."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.data.corpora import read_corpus, warn_of_new_words
from otpdag.errors import InputError, check_whole, import_extra
from otpdag.estimators.topics import TopicModel
from otpdag.experiments.tasks.base import Metrics, Task
from otpdag.metrics.coherence import diversity, npmi, top_words
from otpdag.pictures.topics import top_word_bars

_MANY_DOCUMENTS = 100  # from here on, a word needs two documents by default


class Topics(Task):
    """A standard corpus is fitted twice: whole, for coherence as in the paper, and on its training split."""

    estimator, data_sets = TopicModel, ("bbc", "dblp", "20news", "file")

    def load(self) -> None:
        least = 1
        if self.own_data:
            stop_words = self.inputs.setdefault("stop_words", self.data["stop_words"])
            self.corpus = read_corpus(self.path(), self.column("column"), stop_words)
            least = self.data["min_documents"] or 1 + (len(self.corpus.texts) >= _MANY_DOCUMENTS)
            check_whole("data.min_documents", least)
        else:
            self.corpus = self.loader()
        if self.saved and "vocabulary" not in self.inputs:
            raise InputError("This model was fitted on counts in Python, so it has no vocabulary to read text with.")
        if self.saved:
            warn_of_new_words(self.corpus, self.inputs["vocabulary"])
        else:
            self.inputs["vocabulary"] = self.corpus.vocabulary(least)
        self.source, self.vocabulary = self.corpus.source, self.inputs["vocabulary"]
        self.counts, self.held = self.corpus.counts(self.vocabulary), self.held_out(len(self.corpus.texts))

    def announce(self, device: str) -> None:
        if not self.own_data:
            import_extra("gensim", "topics")

    def parameters(self) -> dict[str, Any]:
        return {"n_components": self.options["n_components"], "paper_model": "corpus"}

    def training_data(self) -> tuple[Any, ...]:
        return (self.counts[~self.held],)

    def training_sets(self) -> dict[str, tuple[Any, ...]]:
        sets = super().training_sets()
        if not self.own_data and (self.corpus.splits == "test").any():
            sets["training_split"] = (self.counts[self.corpus.splits == "train"],)
        return sets

    def evaluate(self, fitted: TopicModel, training_split: TopicModel | None = None) -> Metrics:
        words, splits = top_words(fitted.components_, self.vocabulary), self.corpus.splits
        metrics = {"diversity": 100 * diversity(words)}
        if self.held.any():
            metrics["held_out_perplexity"] = fitted.perplexity(self.counts[self.held])
        if not self.own_data:
            metrics["coherence"] = 100 * npmi(words, self.corpus.texts)
        if training_split is not None:
            metrics["held_out_perplexity"] = training_split.perplexity(self.counts[splits == "test"])
        return metrics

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
        documents = pd.DataFrame(fitted.transform(self.counts)).add_prefix("topic ")
        documents.insert(0, "document", list(self.corpus.names))
        return {
            "top_words.csv": pd.DataFrame(words, columns=["topic", "rank", "word", "probability"]),
            "document_topics.csv": documents,
        }
