"""Guides a topic model by embeddings of the documents.

Documents are transported to one centre for each topic in the embedding space, by entropic optimal transport (Cuturi
2013). A document's row of the plan, scaled to pseudo-counts, is added to its Dirichlet prior.
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.ranks import mean_over_ranks
from otpdag.fit.clustering import cluster
from otpdag.ot.sinkhorn import scaling_step
from otpdag.topics.assignment import topic_proportions
from otpdag.topics.documents import Documents

# The plan's ε, in standard deviations of the documents' similarities to the centres. A smaller one commits each
# document to fewer topics.
_EPSILON = 0.8
# An embedding counts as this many tokens, and this many more for each token of its document. Larger values trust the
# embedding more, and the words less.
_PSEUDO_COUNT, _PSEUDO_COUNT_PER_TOKEN = 1.5, 0.2
# The size of the sample that places the first centres, and its Sinkhorn updates. Both trade time for a better start.
_START_DOCUMENTS, _START_UPDATES = 10_000, 30


class Guide(nn.Module):
    """The centres of the topics, and the plan from documents to them.

    The cost is minus the cosine between a document and a centre, both measured from the corpus's mean, `origin`. The
    dual `potential` keeps the centres evenly used, and `blur` is the plan's ε.
    """

    origin: Tensor
    centres: Tensor
    potential: Tensor
    blur: Tensor

    def __init__(self, n_topics: int, n_features: int, constrained: bool = True) -> None:
        super().__init__()
        self.constrained = constrained
        shapes = {"origin": (n_features,), "centres": (n_topics, n_features), "potential": (n_topics,), "blur": ()}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    @classmethod
    def start(cls, documents: Documents, n_topics: int, constrained: bool) -> Self:
        """Place the centres by k-means, and then alternate Sinkhorn updates with updates of the centres."""
        embeddings = documents.embeddings
        assert embeddings is not None
        guide = cls(n_topics, embeddings.shape[1], constrained)
        guide.origin.copy_(F.normalize(embeddings).mean(0))
        points = guide._points(embeddings[torch.randperm(len(embeddings))[:_START_DOCUMENTS]])
        members = torch.from_numpy(cluster(points.numpy(), n_topics, int(torch.randint(2**31, ())))).float()
        guide.centres.copy_(members.T @ points / members.sum(0).clamp_min(1).unsqueeze(-1))
        guide.blur.fill_(_EPSILON * max(float((points @ F.normalize(guide.centres).T).std(correction=0)), 1e-3))
        for _ in range(_START_UPDATES):
            plan = guide._plan(points)
            guide.advance({"usage": plan.mean(0), "centres": plan.T @ points / len(points)}, 1.0)
        return guide

    def forward(self, documents: Documents) -> Tensor:
        """Pseudo-counts (documents, K)."""
        return self._plan(self._points(documents.embeddings)) * (
            _PSEUDO_COUNT + _PSEUDO_COUNT_PER_TOKEN * documents.lengths[:, None]
        )

    def topics(self, documents: Documents) -> Tensor:
        """Starting topics (K, words): the word frequencies of each centre's documents."""
        totals = torch.zeros(documents.n_words, len(self.centres))
        for block in documents.blocks(len(self.centres)):
            block.add_by_word(totals, self._plan(self._points(block.embeddings))[block.document_index])
        return F.normalize(totals + 0.1 * totals.mean(1, True) + 1e-3, 1, 0).T

    def follow(self, documents: Documents, topics: Tensor) -> Tensor:
        """Move the centres to match `topics`, a start that was computed from the words alone. Returns `topics`."""
        sample = documents[torch.randperm(len(documents))[:_START_DOCUMENTS]]
        shares = topic_proportions(sample, topics, torch.full((len(topics),), 0.1)).float()
        self.centres.copy_(self.statistics(sample, shares)["centres"])
        self.potential.zero_()
        return topics

    def statistics(self, documents: Documents, topic_counts: Tensor) -> dict[str, Tensor]:
        """Each centre's usage, and its target: the mean embedding, weighted by the documents' shares of its topic."""
        points = self._points(documents.embeddings)
        return {"usage": self._plan(points).mean(0), "centres": F.normalize(topic_counts, 1).T @ points / len(points)}

    def advance(self, statistics: dict[str, Tensor], rate: float) -> None:
        usage, centres = (mean_over_ranks(statistics[name]) for name in ("usage", "centres"))
        self.centres.lerp_(centres, rate)
        if self.constrained:
            self.potential.lerp_(
                scaling_step(self.potential, usage, torch.full_like(usage, 1 / len(usage)), 1, 1), rate
            )

    def _points(self, embeddings: Tensor | None) -> Tensor:
        assert embeddings is not None
        return F.normalize(F.normalize(embeddings) - self.origin)

    def _plan(self, points: Tensor) -> Tensor:
        return (points @ F.normalize(self.centres).T / self.blur + self.potential).softmax(-1)
