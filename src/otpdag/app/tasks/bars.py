"""The task of recovering known topics from a synthetic corpus (Table 1)."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otpdag.app.tasks.base import Metrics
from otpdag.app.tasks.topics import TopicTask
from otpdag.io.downloads import Source
from otpdag.topics.coherence import diversity, document_npmi, stability
from otpdag.topics.estimator import TopicModel
from otpdag.topics.pictures import topic_grids
from otpdag.topics.recovery import bar_patterns, match_topics, released_metric, released_metric_controls, topic_recovery


class Bars(TopicTask):
    data_sets = ("bars10", "bars20", "bars30", "bars_uneven", "uneven")

    def load(self) -> None:
        self.corpus, name = self.loader(), self.data["name"]
        asked = self.options.get("n_components")
        self.counts, self.size = self.corpus.counts, len(self.corpus.alpha) if asked is None else asked
        self.on_grid = name.startswith("bars") and self.size == len(self.corpus.alpha)
        n_documents, tokens = self.corpus.counts.shape[0], self.corpus.counts.sum()
        kind = {"uneven": "uneven topics", "bars_uneven": "bars with uneven α"}.get(name, name.rstrip("0123456789"))
        label = f"{kind} K={len(self.corpus.alpha)}, M={n_documents:,}, N={tokens // n_documents}"
        self.rows = self.with_second({"main": np.arange(n_documents)}, asked is not None)
        self.keeps_snapshots = self.seed == 0 and name == "bars10" and self.on_grid
        self.source = Source.of_bytes(label, self.corpus.counts.data.astype(np.int64).tobytes())

    def parameters(self) -> dict[str, Any]:
        return {"n_components": self.size, "paper_model": "bars"}

    def recovery(self, fitted: TopicModel) -> Metrics:
        if self.size != len(self.corpus.alpha):
            return {}
        return topic_recovery(self.corpus.topic_word, self.corpus.alpha, fitted.components_, fitted.alpha_)

    def evaluate(self, fitted: TopicModel, second: TopicModel | None = None) -> Metrics:
        topics, metrics = fitted.components_, self.recovery(fitted)
        if metrics:
            metrics |= released_metric(self.corpus.topic_word, topics)
        if self.on_grid:
            metrics |= bar_patterns(self.corpus.topic_word, topics)
        if second is not None:
            metrics["coherence"] = 100 * document_npmi(topics, self.counts)
            metrics["diversity"] = 100 * diversity(fitted.top_words())
            metrics["stability"] = stability(topics, second.components_)
        return metrics

    def curve_point(self, fitted: TopicModel) -> Metrics:
        return {name: value for name, value in self.recovery(fitted).items() if name == "kl"}

    def pictures(self, fitted: TopicModel) -> dict[str, Figure]:
        return {"topics": topic_grids({str(fitted.method): self._matched(fitted.components_)})} if self.on_grid else {}

    def snapshot(self, fitted: TopicModel) -> Any:
        return self._matched(fitted.components_).tolist()

    def details(self, fitted: TopicModel, module: Any) -> dict[str, Any]:
        truth = self.corpus.topic_word
        details: dict[str, Any] = {"controls": released_metric_controls(truth, self.seed)}
        if self.seed == 0 and self.on_grid:
            details.update(topics=self._matched(fitted.components_).tolist(), truth=truth.round(3).tolist())
        return details

    def _matched(self, topics: np.ndarray) -> np.ndarray:
        return topics[match_topics(self.corpus.topic_word, topics)].round(3)
