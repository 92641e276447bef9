"""A bag-of-words corpus on a torch device, never dense."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor


@dataclass(frozen=True)
class Documents:
    """Compressed rows. An *entry* is one distinct word of one document, with its count."""

    offsets: Tensor  # (documents + 1,)
    words: Tensor  # (entries,)
    counts: Tensor  # (entries,)
    n_words: int

    @classmethod
    def of(cls, counts: sparse.csr_array) -> Self:
        offsets, words = (torch.tensor(each, dtype=torch.long) for each in (counts.indptr, counts.indices))
        return cls(offsets, words, torch.tensor(counts.data, dtype=torch.float32), counts.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def device(self) -> torch.device:
        return self.counts.device

    def to(self, device: torch.device) -> "Documents":
        return Documents(self.offsets.to(device), self.words.to(device), self.counts.to(device), self.n_words)

    def __getitem__(self, rows: Tensor) -> "Documents":
        sizes = self.offsets[rows + 1] - self.offsets[rows]
        offsets = F.pad(sizes.cumsum(0), (1, 0))
        shift = (self.offsets[rows] - offsets[:-1]).repeat_interleave(sizes)
        entries = torch.arange(len(shift), device=self.device) + shift
        return Documents(offsets, self.words[entries], self.counts[entries], self.n_words)

    @cached_property
    def owners(self) -> Tensor:
        """The document of each entry."""
        return torch.repeat_interleave(self.offsets.diff())

    @cached_property
    def lengths(self) -> Tensor:
        return self.sum_by_document(self.counts.new_ones(len(self.counts), 1)).squeeze(-1)

    def sum_by_document(self, values: Tensor) -> Tensor:
        """Σ count × value. Shapes: (entries, K) -> (documents, K)."""
        return self.gather_sum(values, torch.arange(len(values), device=self.device), self.counts)

    def gather_sum(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """Σ weight × table[row] over each document's entries."""
        return F.embedding_bag(rows, table, self.offsets[:-1], mode="sum", per_sample_weights=weights)

    def sum_by_word(self, values: Tensor) -> Tensor:
        """Σ count × value. Shapes: (entries, K) -> (words, K)."""
        totals = values.new_zeros(self.n_words, values.shape[1])
        return totals.index_add_(0, self.words, values * self.counts.unsqueeze(-1))

    def blocks(self, n_topics: int) -> list[Tensor]:
        """Consecutive rows, in groups whose (entries, K) arrays stay near 16 MB."""
        block = self.offsets[:-1] * n_topics // 4_000_000
        sizes = block.unique_consecutive(return_counts=True)[1].tolist()
        return list(torch.arange(len(self), device=self.device).split(sizes))
