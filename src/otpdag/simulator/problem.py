"""Data to fit a simulator to, and the moments that suit them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from otpdag.forward.gaps import Gaps
from otpdag.forward.moments import Comparison
from otpdag.forward.projections import Projections
from otpdag.forward.quantiles import Quantiles
from otpdag.forward.refinement import MANY_SETS
from otpdag.simulator.kinds import UsersSimulator
from otpdag.simulator.residuals import ExactResiduals, Residuals

_MOST_COPIES, _MOST_VALUES = 256, 400_000  # data sets in a call, and the numbers in them


@dataclass
class SimulatorProblem:
    simulator: UsersSimulator
    rows: np.ndarray
    named: bool  # whether they came with column names
    robust: bool
    seed: int
    validation: np.ndarray | None = None
    setting: str = "rows"  # or "series"; or "runs", "design" or "curve", which has no noise
    window: int = 1  # steps of a series that are compared at once
    noisy: bool = True  # whether the seed changes the draws

    def sample(self) -> np.ndarray:
        return self.filled[:500]

    @property
    def by_residuals(self) -> bool:
        """Whether each observation is compared with draws of its own."""
        return self.setting not in ("rows", "series")

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(torch.tensor(self.rows), fixed=self.setting != "rows")

    @cached_property
    def filled(self) -> np.ndarray:
        return self.gaps.filled(torch.tensor(self.rows)).numpy()

    def comparison(self, kept: Any = True) -> Comparison:
        """With the rows that are `kept`. The others are dropped or, if a row's place matters, are missing."""
        simulator, kept = self.simulator, np.broadcast_to(kept, len(self.rows))
        most = int(np.clip(_MOST_VALUES / self.rows.size, MANY_SETS, _MOST_COPIES))
        if self.by_residuals:
            rows, exact = np.where(kept[:, None], self.rows, np.nan), self.setting == "curve"
            moments: Any = partial(ExactResiduals if exact else Residuals, rows, simulator.columns, simulator.inputs)
            return Comparison(simulator, rows, moments, 1 if exact else most, exact)
        rows, missing = self.filled[kept], self.gaps.missing[kept.copy()]
        # The fewer rows differ from a column's commonest value, the more data sets it takes to see a change.
        n_events = [len(rows) - np.unique(column, return_counts=True)[1].max() for column in rows.T]
        fewest = min((count for count in n_events if count), default=1)

        def observe(sets: np.ndarray, seed: int) -> np.ndarray:
            if not self.noisy:  # it keeps a seed of its own, so data sets are dealt from one large call
                sets = np.random.default_rng(seed).permutation(np.concatenate(sets)).reshape(sets.shape)
            return self.gaps.imposed(torch.tensor(sets), missing).numpy() if missing.any() else sets

        moments = partial(Quantiles, rows, Projections(rows, window=self.window), simulator.columns)
        n_copies = int(np.clip(_MOST_COPIES / fewest, 1 if self.noisy else MANY_SETS, most if self.window == 1 else 1))
        return Comparison(simulator, rows, moments, n_copies, observe=observe)
