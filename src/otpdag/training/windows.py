"""Batches for long sequences."""

from typing import Any

import torch

from otpdag.models.hmm.problem import ChainProblem
from otpdag.training.batches import Batches, even_size

_WINDOW, _STEPS_PER_BATCH = 250, 25_000


class WindowsFirst(Batches):
    """Samples of short windows for the first `n_steps`, and then the whole sequences.

    Finding the right basin needs little data; only the last few steps need all of it.
    """

    def __init__(self, problem: ChainProblem, n_steps: int) -> None:
        super().__init__(problem, problem.sequences, None)
        windows, total = problem.sequences.windows(_WINDOW), len(problem.sequences.values)
        size = even_size(len(windows), max(1, len(windows) * _STEPS_PER_BATCH // total))
        self.windows = Batches(problem, windows, size)
        self.n_steps = n_steps if total > 2 * _STEPS_PER_BATCH else 0

    def share(self, step: int) -> float:
        return self.windows.share(step) if step < self.n_steps else 1.0

    def to(self, device: torch.device) -> None:
        super().to(device)
        self.windows.to(device)

    def batch(self, step: int, rank: int = 0, n_ranks: int = 1) -> Any:
        return (self.windows.batch if step < self.n_steps else super().batch)(step, rank, n_ranks)
