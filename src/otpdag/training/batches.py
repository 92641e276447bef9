"""Minibatches as a pure function of the step, so that a resumed run sees what an unbroken one does."""

import math
from typing import Any

import numpy as np
import torch


def even_size(n_rows: int, most: int) -> int:
    """A batch size that leaves no small last batch, whose noise a natural step would take in full."""
    return math.ceil(n_rows / math.ceil(n_rows / most))


class Batches:
    """Shuffled passes over `data`, which has a length, `to(device)` and indexing by a tensor of rows."""

    def __init__(self, data: Any, size: int | None, seed: int) -> None:
        self.data, self.seed = data, seed
        self.size = size or len(data)
        self.per_epoch = math.ceil(len(data) / self.size)
        self._epoch = -1
        self._parts: tuple[torch.Tensor, ...] = ()

    def share(self, step: int) -> float:
        """The share of the data that this step's batch holds."""
        return 1 / self.per_epoch

    def to(self, device: torch.device) -> None:
        self.data = self.data.to(device)

    def __call__(self, step: int, rank: int = 0, n_ranks: int = 1) -> Any:
        """This rank's part of the step's batch. A batch too small to split goes whole to every rank."""
        if self.per_epoch == 1 and n_ranks == 1:
            return self.data
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(len(self.data)))
            self._epoch, self._parts = epoch, order.to(self.data.device).split(self.size)
        rows = self._parts[position]
        return self.data[rows[rank::n_ranks] if len(rows) >= n_ranks else rows]
