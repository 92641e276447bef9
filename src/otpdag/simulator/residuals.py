"""The moments of observations that each have a distribution of their own: one run or a few, or the rows of a design.

Moving a point onto its own draws costs least where those have no spread at all. So each residual is taken in units of
its draws' spread, and the fit matches its mean and its variance. For Normal noise, this is Fisher scoring on the
likelihood. For a simulator without noise, it is least squares.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf

from otpdag.forward.moments import Moments
from otpdag.simulator.settings import LEAST_ROWS

_REACH = 4.0  # spreads, beyond which a residual grows as its logarithm
_FREQUENCY = 1.5  # of the longer wave, in inverse spreads
_MOST_TESTED = 20_000  # residuals, in a test of their shape


class Residuals(Moments):
    """Each observation's residual, its square, and its product with that of the column before.

    Where continuous noise is not Normal, two waves of the residual join them (its characteristic function), less what
    the first two explain. A missing value's residual is 0, in the data and in the draws. A `bounded` cost shrinks
    towards 0 a residual that is far beyond those of the draws.
    """

    def __init__(
        self, rows: np.ndarray, labels: Sequence[Any], inputs: Any, sets: np.ndarray, bounded: bool = False
    ) -> None:
        self.labels, self.inputs, self.rows, self.seen = list(labels), inputs, rows, ~np.isnan(rows)
        self.shares, self.centre = 1.0 * self.seen, np.median(sets, 0)
        rows = np.where(self.seen, rows, self.centre)
        self._standardise(rows, sets)
        usual = (
            np.abs(self.with_noise(np.resize(sets, (max(len(sets), 16), *rows.shape)), 0) - self.centre)[:, self.seen]
            / self.spread[self.seen]
        )
        discounts = _discounts(np.abs(rows - self.centre) / self.spread, self.seen, usual)
        self.far = discounts.min(1) < 1
        if bounded:
            self._discount(rows, discounts)
        self.observed = self(rows[None])[0]
        kinds = np.arange(len(self.observed)) % (len(self.observed) // rows.size)
        self.owners = np.indices(rows.shape)[1].ravel().repeat(kinds.max() + 1)
        self.floor, self.of_spread = self._floors()[kinds], kinds == 1

    def __call__(self, sets: np.ndarray) -> np.ndarray:
        residuals = self._residuals(sets)
        parts = np.zeros((*residuals.shape, 3))
        parts[..., 0], parts[..., 1] = residuals, residuals * (residuals - self.skew)
        parts[..., 1:, 2] = residuals[..., 1:] * residuals[..., :-1]
        if self.explained is not None:
            waves = self.shares[..., None] * (_waves(residuals) - _powers(residuals) @ self.explained)
            parts = np.concatenate([parts, waves], -1)
        return parts.reshape(len(sets), -1)

    def deviance(self, *_: Any) -> tuple[float, float]:
        """The Normal negative log-likelihood, and a margin of two nats."""
        return self.normal_cost, 2.0

    def tests(self, residuals: np.ndarray) -> list[np.ndarray]:
        """Of the residuals' size and tails, and of their drift and neighbours' agreement along a run or an input."""
        parts = residuals.reshape(len(residuals), *self.rows.shape, -1)[..., :2]
        if self.inputs is None:
            lines = [parts.reshape(len(parts), -1, 1, parts.shape[-1]), *[parts] * (min(self.rows.shape) > 1)]
        else:
            columns = pd.DataFrame(self.inputs).items()
            lines = [parts[:, pd.factorize(column, sort=True)[0].argsort(kind="stable")] for _, column in columns]
        tests = [(parts[..., 0] ** power).mean((1, 2)).round(9) for power in (2, 4)]
        for line in lines:
            tests += [*np.square(line.cumsum(1)).sum((1, 2)).T, (line[:, 1:, :, 0] * line[:, :-1, :, 0]).sum((1, 2))]
        return tests

    def picture(self, sets: np.ndarray) -> tuple[Any, ...]:
        (n_rows, width), name = self.rows.shape, "data_over_band"
        if self.inputs is not None:
            first = pd.DataFrame(self.inputs).iloc[:, 0]
            places = first if pd.api.types.is_numeric_dtype(first) else pd.factorize(first, sort=True)[0]
            return name, np.asarray(places, float), self.rows[None], sets, [first.name, *self.labels]
        if n_rows > max(width, LEAST_ROWS - 1):  # a curve with a row for each step
            return name, np.arange(n_rows), self.rows[None], sets, ["row", *self.labels]
        return name, np.arange(width), self.rows[..., None], sets.reshape(-1, width, 1), ["column", "value"]

    def _standardise(self, rows: np.ndarray, sets: np.ndarray) -> None:
        whole = (sets % 1 == 0).all((0, 1)) & (rows % 1 == 0).all(0)
        # Counts lose their common random numbers, so a change must be wide enough to show in each observation.
        self.span = float(np.clip((0.16 if whole.any() else 0.08) * rows.size**0.5, 0.5, 2.5))
        spread, still = _spreads(np.abs(sets - self.centre), whole)
        # An observation without any noise is compared in the least unit of its column, or else in its own size.
        least = np.where(spread > 0, spread, np.inf).min(0)
        own = np.abs(rows - self.centre).mean(0) + 1e-3 * np.abs(rows).mean(0)
        self.spread = np.where(spread > 0, spread, np.select([least < np.inf, own > 0], [least, own], 1))
        self.shift, self.whitening = 0.0, np.eye(rows.shape[1])
        self.shift = self._residuals(sets).mean(0)
        if rows.shape[1] > 1:
            pooled = ledoit_wolf(np.concatenate(self._residuals(sets)), assume_centered=True)[0]
            self.whitening = np.linalg.inv(np.linalg.cholesky(pooled + 0.02 * self.whitening)).T
        residuals = self._residuals(sets)
        variances = np.square(residuals).mean(0) + 0.02
        skew = (residuals**3).mean(0) / variances
        # Where the skews differ only by chance, they share one.
        self.skew = skew.mean() + (skew - skew.mean()) * max(0, 1 - 6 / len(sets) / (skew.var() + 1e-12))
        self.explained = None
        if rows.size >= 50 and not (whole.any() or still.any() or self._is_normal(sets, rows[None])):
            some = residuals[:, self.seen].ravel()[:_MOST_TESTED]
            self.explained = np.linalg.lstsq(_powers(some), _waves(some), rcond=None)[0]
        log_units = np.log(self.spread * np.sqrt(variances) / self.whitening.diagonal())
        self.normal_cost = float((self._residuals(rows) ** 2 / variances / 2 + log_units)[self.seen].sum())

    def _discount(self, rows: np.ndarray, discounts: np.ndarray) -> None:
        self.shares = self.shares * discounts

    def _floors(self) -> np.ndarray:
        return np.array([0.02, 0.3, 0.3, 0.1, 0.1, 0.1, 0.1])

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        compressed = _REACH * np.arcsinh((values - self.centre) / (_REACH * self.spread))
        return (compressed - self.shift) * self.shares @ self.whitening * self.shares

    def _is_normal(self, *samples: np.ndarray) -> bool:
        """Whether each sample's residuals have the Normal's characteristic function, at the longer wave."""
        pooled = [((sets - self.centre) / self.spread)[:, self.seen].ravel()[:_MOST_TESTED] for sets in samples]
        expected = np.exp(-(_FREQUENCY**2) / 2)
        gaps = [np.abs(np.exp(1j * _FREQUENCY * (z - z.mean()) / (z.std() or 1)).mean() - expected) for z in pooled]
        return all(gap < 0.04 + 2.5 / len(z) ** 0.5 for gap, z in zip(gaps, pooled, strict=True))


class ExactResiduals(Residuals):
    """For a simulator without noise: plain residuals, and for each output a Normal noise of the size that they have.

    Where the curve changes from row to row, an output is a column. In a run, outputs are told apart by their sizes.
    """

    span = 0.05

    def __call__(self, sets: np.ndarray) -> np.ndarray:
        return ((sets - self.centre) * self.shares / self.spread).reshape(len(sets), -1)

    def with_noise(self, sets: np.ndarray, seed: int) -> np.ndarray:
        return sets + self.spread * np.random.default_rng(seed).standard_normal(sets.shape)

    def tests(self, residuals: np.ndarray) -> list[np.ndarray]:
        """The data's noise was taken from their residuals, so the size of those says nothing."""
        return super().tests(residuals / (np.sqrt(np.square(residuals).mean(1, keepdims=True)) + 1e-300))

    def _standardise(self, rows: np.ndarray, sets: np.ndarray) -> None:
        sizes = np.maximum(np.abs(rows), np.abs(self.centre)).mean(0)
        squares = self.shares * (np.square(rows - self.centre) + (1e-12 * sizes) ** 2) + 1e-300
        outputs = np.arange(rows.shape[1])[:, None]
        if not np.ptp(self.centre, axis=0).any():
            outputs = _by_variance(sizes.argsort(), squares.sum(0), self.shares.sum(0))
        self.spread = np.ones(rows.shape)
        for columns in outputs:
            self.spread[:, columns] = np.sqrt(squares[:, columns].sum() / (self.shares[:, columns].sum() or 1))
        self.normal_cost = float(np.log(self.spread)[self.seen].sum())

    def _discount(self, rows: np.ndarray, discounts: np.ndarray) -> None:
        super()._discount(rows, discounts)
        self._standardise(rows, rows)

    def _floors(self) -> np.ndarray:
        return np.ones(1)


def _by_variance(columns: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> Any:
    """Groups of consecutive `columns`, by binary segmentation at the change points of the variance."""
    sums, sizes = (
        np.stack([part[columns].cumsum()[:-1], part[columns][::-1].cumsum()[-2::-1]]) for part in (squares, counts)
    )
    pooled = squares[columns].sum() / counts[columns].sum()
    gains = np.where(sizes.min(0) >= 5, (sizes * np.log(pooled * sizes.clip(1) / sums)).sum(0), 0)
    if gains.max(initial=0) < 20:  # a likelihood ratio that equal variances hardly ever reach
        return [columns]
    return [group for part in np.split(columns, [gains.argmax() + 1]) for group in _by_variance(part, squares, counts)]


def _discounts(sizes: np.ndarray, seen: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """1 for a residual within half as much again as the largest of the draws', and then falling as its fourth power."""
    # Far values widen the fitted noise, which the bulk of the residuals shows if there are enough of them.
    ratio = (np.quantile(sizes[seen], 0.7) + 0.01) / (np.quantile(usual, 0.7) + 0.01)
    fence = 1.5 * max(usual.max(), _REACH) * (ratio if seen.sum() >= 20 else max(ratio, 1))
    return (fence / sizes.clip(fence)) ** 4


def _spreads(deviations: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each observation's unit, and whether it often stays at its centre, as at a detection limit."""
    still = (deviations == 0).mean(0) > 0.1
    tails = np.where(still, np.inf, _REACH * np.quantile(deviations, 0.75, axis=0))  # must not set the unit
    spread = 1.25 * np.minimum(deviations, tails).mean(0)
    # Where a value seldom changes, one that does is not thereby far off.
    changes = deviations * still
    usual = changes.sum((0, 1)) / np.count_nonzero(changes, (0, 1)).clip(1)
    return np.maximum(spread, np.where(whole, 0.5, usual * still)), still


def _powers(residuals: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(residuals), residuals, residuals * residuals], -1)


def _waves(residuals: np.ndarray) -> np.ndarray:
    """The sine and cosine at `_FREQUENCY`, and at twice that."""
    phases = (_FREQUENCY * residuals).astype(np.float32)  # far quicker, and exact enough
    return np.stack([np.sin(phases), np.cos(phases), np.sin(2 * phases), np.cos(2 * phases)], -1)
