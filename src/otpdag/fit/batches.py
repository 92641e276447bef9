"""Minibatches that depend only on the seed and the step, so that a resumed run sees the same ones as any other."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch


def even_size(n_rows: int, most: int) -> int:
    """A batch size of at most `most` that leaves no small last batch, whose noise would spoil a natural step."""
    return math.ceil(n_rows / math.ceil(n_rows / most))


class Batches(pl.LightningDataModule):
    """Shuffled passes over `data`, which has a length, `to(device)` and indexing by a tensor of rows.

    The data go to the device once. A validation step scores the problem's `validation` data or, without
    any, a sample of its training data.
    """

    def __init__(self, problem: Any, data: Any, size: int | None) -> None:
        super().__init__()
        self.data, self.seed, self.validation = data, problem.seed, problem.validation
        self.scored = problem.sample() if problem.validation is None else problem.validation
        self.size = size or len(data)
        self.per_epoch = math.ceil(len(data) / self.size)
        self.asked_at = 0.0
        self._epoch = -1
        self._parts: tuple[torch.Tensor, ...] = ()

    def share(self, step: int) -> float:
        """The share of the data that this step's batch holds."""
        return 1 / self.per_epoch

    def to(self, device: torch.device) -> None:
        self.data, self._epoch = self.data.to(device), -1

    def batch(self, step: int, rank: int = 0, n_ranks: int = 1) -> Any:
        """This rank's part of the step's batch. A batch too small to split goes whole to every rank."""
        if self.per_epoch == 1 and n_ranks == 1:
            return self.data
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(len(self.data)))
            self._epoch, self._parts = epoch, order.to(self.data.device).split(self.size)
        rows = self._parts[position]
        return self.data[rows[rank::n_ranks] if len(rows) >= n_ranks else rows]

    def train_dataloader(self) -> "_Steps":
        return _Steps(self)

    def val_dataloader(self) -> "_Once":
        return _Once(self.scored)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch


class SmallFirst(Batches):
    """Minibatches for the first `n_steps`, which find the region of the optimum cheaply, and then all the data."""

    def __init__(self, problem: Any, data: Any, windows: Batches, n_steps: int) -> None:
        super().__init__(problem, data, None)
        self.windows, self.n_steps = windows, n_steps

    def share(self, step: int) -> float:
        return self.windows.share(step) if step < self.n_steps else 1.0

    def to(self, device: torch.device) -> None:
        super().to(device)
        self.windows.to(device)

    def batch(self, step: int, rank: int = 0, n_ranks: int = 1) -> Any:
        return (self.windows.batch if step < self.n_steps else super().batch)(step, rank, n_ranks)


class _Steps:
    """The batches that the module has still to see. Its progress is the only state, so there is none to save."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self.module: Any = batches.trainer and batches.trainer.lightning_module

    def __len__(self) -> int:
        return self.module.max_steps

    def __iter__(self) -> Iterator[Any]:
        self.batches.to(self.module.device)
        while not self.module.finished:
            self.batches.asked_at = time.perf_counter()
            yield self.batches.batch(self.module.progress.step, self.module.global_rank, self.module.trainer.world_size)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class _Once:
    """A loader of one batch. A plain list will not do, since Lightning would read it as a list of loaders."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        yield self.batch
