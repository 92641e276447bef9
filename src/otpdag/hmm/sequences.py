"""Stores sequences of different lengths end to end, so that there is no padding to mistake for data."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequences:
    values: Tensor  # (steps, features); 0 where missing
    seen: Tensor  # (steps, features); 1 where observed, else 0
    lengths: Tensor  # (sequences,)
    covariates: Tensor  # (steps, covariates), standardised; they drive the transition to the next step
    regressors: Tensor  # (steps, regressors), standardised; they shift the emissions of their own step

    @classmethod
    def of(cls, values: np.ndarray, lengths: np.ndarray, *inputs: np.ndarray) -> Self:
        """Build it from values with NaN where missing. `inputs` are any covariates and regressors."""
        steps = torch.tensor(values, dtype=torch.float64)
        seen = (~steps.isnan()).double()
        given = [torch.tensor(array, dtype=torch.float64) for array in inputs] or [steps[:, :0]] * 2
        return cls(steps.nan_to_num_(0.0), seen, torch.tensor(lengths, dtype=torch.long), *given)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def continues(self) -> Tensor:
        """Whether each step follows another of its sequence."""
        flags = torch.ones(len(self.values), dtype=torch.bool, device=self.device)
        return flags.index_fill_(0, self.starts, False)

    @cached_property
    def drivers(self) -> Tensor:
        """The covariates of the transition into each step. They are 0 at the first step of a sequence."""
        return self.covariates.roll(1, 0) * self.continues.unsqueeze(-1)

    def means(self) -> Tensor:
        """Each feature's mean, kept off 0 and 1."""
        return (self.values.sum(0) + 0.5) / (self.seen.sum(0) + 1)

    def to(self, device: torch.device) -> "Sequences":
        return Sequences(*(getattr(self, field.name).to(device) for field in fields(self)))

    def __getitem__(self, rows: Tensor) -> "Sequences":
        lengths = self.lengths[rows]
        shift = (self.starts[rows] - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
        steps = torch.arange(len(shift), device=self.device) + shift
        return self._at(steps, lengths)

    def _at(self, steps: Tensor | slice, lengths: Tensor) -> "Sequences":
        return Sequences(self.values[steps], self.seen[steps], lengths, self.covariates[steps], self.regressors[steps])

    def steps(self, chosen: Tensor | slice) -> "Sequences":
        """Some of the steps as one sequence, for work that does not depend on their order."""
        return self._at(chosen, torch.tensor([len(self.seen[chosen])]))

    def windows(self, size: int) -> "Sequences":
        """The same steps, with every sequence cut into pieces of at most `size`."""
        return replace(self, lengths=cut(self.lengths, size)[0])


def cut(lengths: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The lengths of the pieces in order, and how many pieces each sequence makes."""
    n_pieces = (lengths + size - 1) // size
    pieces = lengths.new_full((int(n_pieces.sum()),), size)
    pieces[n_pieces.cumsum(0) - 1] = lengths - size * (n_pieces - 1)
    return pieces, n_pieces
