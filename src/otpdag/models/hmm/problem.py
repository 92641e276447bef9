"""Sequences to fit an HMM to, and the parts of its chain that the user holds fixed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otpdag.families import Family
from otpdag.models.hmm.chain import HiddenMarkovModel
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.starts import random_means, starting_means


@dataclass
class ChainProblem:
    task: str
    sequences: Sequences
    family: Family
    n_states: int
    seed: int
    validation: Sequences | None = None
    transmat: Tensor | None = None
    startprob: Tensor | None = None

    def sample(self) -> Sequences:
        return self.sequences

    def model(self, natural: Tensor, transitions: Tensor, fixed: tuple[bool, bool] = (False, False)) -> Any:
        """`fixed` holds the transitions and the start even where the user gave none."""
        even = torch.full((self.n_states,), 1 / self.n_states, dtype=torch.float64)
        chain = [transitions if self.transmat is None else self.transmat]
        chain.append(even if self.startprob is None else self.startprob)
        rows = [fixed[0] or self.transmat is not None] * self.n_states + [fixed[1] or self.startprob is not None]
        return HiddenMarkovModel(self.family, natural, torch.vstack(chain), torch.tensor(rows), self.sequences)

    def starts(self, count: int | None, init: str | None) -> list[HiddenMarkovModel]:
        rng, windows, models = np.random.default_rng(self.seed), self.family.start_windows, []
        for index in range(count or 1):
            means, transitions = (
                random_means(self.sequences, self.n_states, rng)
                if init == "random"
                else starting_means(self.family, self.sequences, self.n_states, rng, windows[index % len(windows)])
            )
            models.append(self.model(self.family.to_natural(means), transitions))
        return models

    def arguments(self) -> dict[str, Any]:
        values = self.sequences.values.masked_fill(self.sequences.seen == 0, torch.nan)
        arrays = {
            "X": values,
            "lengths": self.sequences.lengths,
            "transmat": self.transmat,
            "startprob": self.startprob,
        }
        given = {name: each.numpy() for name, each in arrays.items() if each is not None}
        return {**given, "n_components": self.n_states, "random_state": self.seed}
