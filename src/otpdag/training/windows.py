"""Small batches first, and then the whole data. Finding the right basin needs little; only the last steps need all."""

from typing import Any

import torch

from otpdag.models.hmm.problem import ChainProblem
from otpdag.training.batches import Batches, even_size

_WINDOW, _STEPS_PER_BATCH = 250, 25_000


class SmallFirst(Batches):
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


def windows_first(problem: ChainProblem, n_steps: int) -> SmallFirst:
    """Samples of short windows, for a long series."""
    windows, total = problem.sequences.windows(_WINDOW), len(problem.sequences.values)
    size = even_size(len(windows), max(1, len(windows) * _STEPS_PER_BATCH // total))
    return SmallFirst(
        problem, problem.sequences, Batches(problem, windows, size), n_steps * (total > 2 * _STEPS_PER_BATCH)
    )
