"""Batches for long sequences."""

from typing import Any

import torch

from otpdag.models.hmm.sequences import Sequences
from otpdag.training.batches import Batches, even_size

_WINDOW, _STEPS_PER_BATCH = 250, 25_000


class WindowsFirst(Batches):
    """Samples of short windows for the first `n_steps`, and then the whole sequences.

    Finding the right basin needs little data; only the last few steps need all of it.
    """

    def __init__(self, sequences: Sequences, n_steps: int, seed: int) -> None:
        super().__init__(sequences, None, seed)
        windows, total = sequences.windows(_WINDOW), len(sequences.values)
        self.windows = Batches(windows, even_size(len(windows), max(1, len(windows) * _STEPS_PER_BATCH // total)), seed)
        self.n_steps = n_steps if total > 2 * _STEPS_PER_BATCH else 0

    def share(self, step: int) -> float:
        return self.windows.share(step) if step < self.n_steps else 1.0

    def to(self, device: torch.device) -> None:
        super().to(device)
        self.windows.to(device)

    def __call__(self, step: int, rank: int = 0, n_ranks: int = 1) -> Any:
        return (self.windows if step < self.n_steps else super().__call__)(step, rank, n_ranks)
