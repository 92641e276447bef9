"""Missing values, for fits by simulation: the draws get the data's gaps, and both are filled alike."""

from typing import Any

import numpy as np
import torch
from scipy import stats
from scipy.spatial import KDTree
from torch import Tensor


class Gaps:
    """A gap takes its column's median. A draw has the gaps of the row that it stands for.

    Where gaps plainly go with the values of a column that is always seen (they are missing at random), a draw takes
    those of the nearest row in that column, as in hot-deck imputation. `fixed` marks the columns, such as inputs, that
    a draw shares with its own row already.
    """

    def __init__(self, rows: Tensor, fixed: Any = False) -> None:
        self.missing, self.medians = rows.isnan(), rows.nanmedian(0).values.nan_to_num(0)
        self.donors: KDTree | None = None
        complete = ~self.missing.any(0)
        flags = _standard(self.missing[:, ~complete].double())
        self.predictors = torch.zeros_like(complete)
        if flags.numel() and complete.any():
            values = _standard(rows[:, complete])
            scores = (torch.stack([values, _standard(values.abs())]).mT @ flags).abs().amax((0, 2)) / len(rows) ** 0.5
            self.predictors[complete] = scores > stats.norm.isf(5e-4 / (flags.shape[1] * len(scores)))
        if (self.predictors & ~torch.as_tensor(fixed)).any():
            self.spreads = rows[:, self.predictors].std(0)
            self.donors = KDTree(self._places(rows, seed=0))

    def filled(self, rows: Tensor) -> Tensor:
        return self._with_medians(rows, rows.isnan())

    def imposed(self, draws: Tensor, missing: Tensor) -> Tensor:
        """Draws (..., n, d) with their gaps filled. `missing` (n, d) are those of the rows that they stand for."""
        if self.donors is not None:
            missing = self.missing[self.donors.query(self._places(draws, seed=1))[1]]
        return self._with_medians(draws, missing.to(draws.device))

    def _with_medians(self, rows: Tensor, missing: Tensor) -> Tensor:
        self.medians = self.medians.to(rows.device)  # kept there, since a copy would wait for the device
        return rows.where(~missing, self.medians)

    def _places(self, rows: Tensor, seed: int) -> np.ndarray:
        """A little jitter chooses among equal rows."""
        places = (rows.detach().cpu()[..., self.predictors] / self.spreads).numpy()
        return places + 0.02 * np.random.default_rng(seed).standard_normal(places.shape)


def _standard(columns: Tensor) -> Tensor:
    centred = columns - columns.mean(0)
    return (centred / centred.square().mean(0).sqrt()).nan_to_num(0)
