"""A bag-of-words corpus as a sparse matrix on a torch device, with the sums that topic models take over it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

# The floats in one (entries, K) array of a block of documents. Larger blocks need fewer calls, and more memory. A few
# arrays of the first size fit a CPU's cache. The second only bounds the memory, at 16 MB for an array.
CACHED_SIZE = 400_000
BOUNDED_SIZE = 4_000_000


@dataclass(frozen=True)
class Documents:
    """Documents in compressed sparse row format. An *entry* is one distinct word of one document, with its count."""

    offsets: Tensor  # (documents + 1,)
    words: Tensor  # (entries,)
    counts: Tensor  # (entries,)
    n_words: int
    embeddings: Tensor | None = None  # (documents, features)
    fractional: bool = False  # whether an entry may hold less than one token

    @classmethod
    def of(cls, counts: sparse.csr_array, embeddings: Tensor | None = None) -> Self:
        offsets, words = (torch.tensor(indices, dtype=torch.long) for indices in (counts.indptr, counts.indices))
        values = torch.tensor(counts.data, dtype=torch.float32)
        return cls(offsets, words, values, counts.shape[1], embeddings, bool((values < 1).any()))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def device(self) -> torch.device:
        return self.counts.device

    def to(self, device: torch.device) -> "Documents":
        moved = {
            name: tensor.to(device)
            for name in ("offsets", "words", "counts", "embeddings")
            if (tensor := getattr(self, name)) is not None
        }
        return replace(self, **moved)

    def __getitem__(self, rows: Tensor) -> "Documents":
        sizes = self.offsets[rows + 1] - self.offsets[rows]
        offsets = F.pad(sizes.cumsum(0), (1, 0))
        shift = (self.offsets[rows] - offsets[:-1]).repeat_interleave(sizes)
        entries = torch.arange(len(shift), device=self.device) + shift
        return self._part(offsets, entries, rows)

    def _part(self, offsets: Tensor, entries: Tensor | slice, rows: Tensor | slice) -> "Documents":
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return Documents(offsets, self.words[entries], self.counts[entries], self.n_words, embeddings, self.fractional)

    @cached_property
    def document_index(self) -> Tensor:
        """The document of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.words))

    @cached_property
    def lengths(self) -> Tensor:
        return self.sum_by_document(self.counts.new_ones(len(self.counts), 1)).squeeze(-1)

    def dense(self) -> Tensor:
        """Counts (documents, words), for a minibatch."""
        return self.counts.new_zeros(len(self), self.n_words).index_put_((self.document_index, self.words), self.counts)

    def sum_by_document(self, values: Tensor) -> Tensor:
        """Σ count × value. Shapes: (entries, K) -> (documents, K)."""
        return self.gather_sum(values, torch.arange(len(values), device=self.device), self.counts)

    def sum_over_others(self, values: Tensor) -> Tensor:
        """For one token of each entry, the sum over its document's other tokens. Shape: (entries, K)."""
        itself = values * self.counts.clamp_max(1).unsqueeze(-1) if self.fractional else values
        return self.sum_by_document(values).index_select(0, self.document_index).sub_(itself)

    def gather_sum(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Σ weight × table[row] over each document's entries."""
        return F.embedding_bag(rows, table, self.offsets[:-1], mode="sum", per_sample_weights=weights)

    def add_by_word(self, totals: Tensor, values: Tensor) -> None:
        """Add count × value (entries, K) to `totals` (words, K)."""
        totals.index_add_(0, self.words, values * self.counts.unsqueeze(-1))

    def blocks(self, n_topics: int, size: int = BOUNDED_SIZE) -> Iterator["Documents"]:
        """Consecutive documents, in groups whose (entries, K) arrays have about `size` elements."""
        if len(self.words) * n_topics < size:
            yield self
            return
        bounds = self.offsets.cpu()
        lengths = (bounds[:-1] * n_topics // size).unique_consecutive(return_counts=True)[1]
        for first, last in pairwise([0, *lengths.cumsum(0).tolist()]):
            offsets, entries = self.offsets[first : last + 1], slice(int(bounds[first]), int(bounds[last]))
            yield self._part(offsets - entries.start, entries, slice(first, last))
