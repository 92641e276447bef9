"""Standardised rows and their projections onto lines, as the sliced Wasserstein distance needs them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MOST_DIRECTIONS = 32  # of each kind, principal and random. More see little that is new, and each costs a sort.


class Projections(nn.Module):
    """Each column is centred, scaled and put through asinh, so that neither its units nor a heavy tail matter.

    The slices are the columns and `mixtures` of them (columns, n), each at unit spread. By default, the mixtures are
    the principal axes and random directions. With a `window`, the rows are the steps of a series, and a point is that
    many consecutive steps (Bernton et al. 2019).
    """

    centre: Tensor
    scale: Tensor
    whitening: Tensor
    slices: Tensor

    def __init__(self, rows: np.ndarray, mixtures: np.ndarray | None = None, window: int = 1) -> None:
        super().__init__()
        self.window = window
        rows = self._windows(rows)
        width, (low, centre, high) = rows.shape[1], np.quantile(rows, [0.25, 0.5, 0.75], axis=0)
        deviation = np.abs(rows - centre).mean(0)  # for a column that mostly holds one value
        scale = np.select([high > low, deviation > 0], [high - low, 2 * deviation], np.maximum(np.abs(centre), 1))
        covariance = np.cov(np.arcsinh((rows - centre) / scale).T, ddof=0).reshape(width, width)
        covariance += np.eye(width) * (1e-3 + 0.1 * width / len(rows)) + np.diag(deviation == 0)
        variances, axes = np.linalg.eigh(covariance)
        whitening = axes / np.sqrt(variances) @ axes.T
        if mixtures is None:
            random = np.random.default_rng(0).standard_normal((width, min(_MOST_DIRECTIONS, 4 * width)))
            mixtures = np.column_stack([axes[:, -_MOST_DIRECTIONS:], whitening @ random])
        slices = np.column_stack([np.eye(width), mixtures]) if width > 1 else np.eye(1)
        slices /= np.sqrt((slices * (covariance @ slices)).sum(0))
        for name, value in {"centre": centre, "scale": scale, "whitening": whitening, "slices": slices.T}.items():
            self.register_buffer(name, torch.tensor(value))

    def standardised(self, rows: Any) -> Any:
        """Shapes: (..., n, d) -> (..., n + 1 − window, window × d), for a tensor or an array."""
        if isinstance(rows, Tensor):
            return ((self._windows(rows) - self.centre) / self.scale).asinh()
        return np.arcsinh((self._windows(rows) - self.centre.numpy()) / self.scale.numpy())

    def forward(self, rows: Tensor) -> Tensor:
        """Uncorrelated coordinates, for a divergence between point clouds."""
        return self.standardised(rows) @ self.whitening

    def projected(self, rows: Tensor) -> Tensor:
        """Shapes: (..., n, d) -> (..., slices, n)."""
        return self.slices @ self.standardised(rows).mT

    def _windows(self, rows: Any) -> Any:
        if self.window == 1:
            return rows
        size = rows.shape[-2] + 1 - self.window
        join = torch.cat if isinstance(rows, Tensor) else np.concatenate
        return join([rows[..., lag : lag + size, :] for lag in range(self.window)], -1)
