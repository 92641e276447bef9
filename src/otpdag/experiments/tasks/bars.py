"""Recovering planted topics (Table 1)."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otpdag.data.downloads import Source
from otpdag.estimators.topics import TopicModel
from otpdag.experiments.tasks.base import Metrics, Task
from otpdag.metrics.recovery import match_topics, released_metric, released_metric_controls, topic_recovery
from otpdag.pictures.topics import topic_grids


class Bars(Task):
    estimator, data_sets = TopicModel, ("bars10", "bars20", "bars30", "bars_uneven", "uneven")

    def load(self) -> None:
        self.corpus, name = self.loader(), self.data["name"]
        self.on_grid = name.startswith("bars")
        n_documents, tokens = self.corpus.counts.shape[0], self.corpus.counts.sum()
        kind = {"uneven": "uneven topics", "bars_uneven": "bars with uneven α"}.get(name, name.rstrip("0123456789"))
        label = f"{kind} K={len(self.corpus.alpha)}, M={n_documents:,}, N={tokens // n_documents}"
        self.keeps_snapshots = self.seed == 0 and name == "bars10"
        self.source = Source.of_bytes(label, self.corpus.counts.data.astype(np.int64).tobytes())

    def parameters(self) -> dict[str, Any]:
        return {"n_components": len(self.corpus.alpha), "paper_model": "bars"}

    def training_data(self) -> tuple[Any, ...]:
        return (self.corpus.counts,)

    def recovery(self, fitted: TopicModel) -> Metrics:
        return topic_recovery(self.corpus.topic_word, self.corpus.alpha, fitted.components_, fitted.alpha_)

    def evaluate(self, fitted: TopicModel) -> Metrics:
        return {**self.recovery(fitted), **released_metric(self.corpus.topic_word, fitted.components_)}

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
