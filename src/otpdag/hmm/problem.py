"""Gathers what a method needs to fit an HMM: the data, the fixed parts of the chain, and the starting models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from otpdag.hmm.layout import Layout
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.sequences import Sequences
from otpdag.hmm.starts import (
    Start,
    by_context,
    clustered,
    fit_to_members,
    follow_chain,
    from_short_runs,
    in_segments,
    random_means,
    start_lines,
)


@dataclass
class ChainProblem:
    """The data and the settings of the model. Real values of `sequences` are standardised."""

    sequences: Sequences
    layout: Layout
    n_states: int
    seed: int
    validation: Sequences | None
    smoothing: float
    transmat: Tensor | None = None
    startprob: Tensor | None = None

    def sample(self) -> Sequences:
        return self.sequences

    def model(self, natural: Tensor, transitions: Tensor, fixed: tuple[bool, bool] = (False, False)) -> Any:
        """A model with these emissions. `fixed` freezes the transitions and the start even if the user gave none."""
        even, sequences = torch.full((self.n_states,), 1 / self.n_states, dtype=torch.float64), self.sequences
        chain = [transitions if self.transmat is None else self.transmat]
        chain.append(even if self.startprob is None else self.startprob)
        rows = [fixed[0] or self.transmat is not None] * self.n_states + [fixed[1] or self.startprob is not None]
        prior = sequences.means(), self.smoothing / len(sequences.values)
        return HiddenMarkovModel(
            self.layout.emissions,
            natural,
            torch.vstack(chain),
            torch.tensor(rows),
            *prior,
            sequences.covariates.shape[1],
        )

    def starts(self, count: int | None, init: str | None, hard: bool = False) -> list[HiddenMarkovModel]:
        """Make `count` starting models. If there are several, the first is the best of many short EM runs.

        `hard` is for methods that may not use EM. Their short runs are hard clusterings.
        """
        rng, windows, models = np.random.default_rng(self.seed), self.layout.emissions[0].family.start_windows, []
        # Under a fixed chain that tells its states apart, it matters which cluster is which state.
        ordered = self.transmat is not None and len(self.transmat.unique()) > 2
        given = self.layout.emissions, self.sequences, self.n_states
        several = init == "data" and (count or 1) > 1
        best_run = from_short_runs(*given, np.random.default_rng([self.seed, 1]), hard) if several else None
        for index in range((count or 1) - (best_run is not None)):
            if init == "random":
                start = random_means(*given, rng)
            elif ordered and index < 2:
                start = in_segments(*given, rng, equal=index == 1)
            elif hard and index % 2:
                start = by_context(*given, rng, reach=1 if index % 4 == 1 else 4)
            else:
                start = clustered(*given, rng, windows[(index - 2 * ordered) % len(windows)], by_rank=index % 4 == 3)
            models.append(self._started(start, ordered and init != "random", regroup=index % 2 == 0))
        return models if best_run is None else [self._started(best_run, ordered), *models]

    def _started(self, start: Start, ordered: bool, regroup: bool = False) -> HiddenMarkovModel:
        model = self.model(start.natural, start.transitions)
        fit_to_members(model, self.sequences, start_lines(model, self.sequences, start, regroup))
        if ordered:
            follow_chain(model, self.sequences)
        return model
