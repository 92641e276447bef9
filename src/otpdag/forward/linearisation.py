"""A simulator's expected moments as a linear function of its parameters, and the sandwich covariance that follows.

Covariances are kept as square roots, and regressions are in units of the calls' own spread. So parameters may differ
in size by any factor.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import lsq_linear

from otpdag.forward.moments import Moments

_LINK = 0.85  # of the regression on the statistic before; all of it would magnify the noise of the Jacobian


class Weighting:
    """An approximate inverse covariance of the moments, which a few dozen data sets suffice to estimate.

    Each statistic is taken net of its regression on the one before, as in a first-order autoregression, and is divided
    by the standard deviation that is left. `noise` are the deviations of data sets from `level`, and `roughness` the
    errors of the linear fit.
    """

    def __init__(self, moments: Moments, level: np.ndarray, noise: np.ndarray, roughness: np.ndarray) -> None:
        before = np.roll(noise, 1, -1)
        self.links = moments.chained * _LINK * ((noise * before).sum(0) / (np.square(before).sum(0) + 1e-30)).clip(0, 2)
        self.weights = np.ones(len(level))
        variances = np.maximum(np.square(self(noise)).mean(0), np.square(self(roughness)).sum(0) / 8)
        self.weights /= variances + moments.floor + 1e-3 * np.median(variances) + 1e-5 * variances.mean() + 1e-18
        self.weights *= moments.emphasis(self(moments.observed - level) ** 2)

    def __call__(self, changes: np.ndarray) -> np.ndarray:
        return (changes - self.links * np.roll(changes, 1, -1)) * np.sqrt(self.weights)


class Linearisation:
    """Fitted to `calls`: the points and moments of data sets, and the steps and changes of opposite pairs of calls.

    `design` is a root of the steps' covariance. A parameter whose standard error passes `widest` is not identified.
    """

    def __init__(
        self, moments: Moments, point: np.ndarray, design: np.ndarray, widest: np.ndarray, calls: Sequence[np.ndarray]
    ) -> None:
        self.moments, self.point, self.widest, inverse = moments, point, widest, np.linalg.inv(design)
        points, values, steps, changes = calls
        steps, n_sets = steps @ inverse.T, len(values)
        slopes = np.linalg.pinv(steps, rcond=1e-6) @ changes
        roughness = (changes - steps @ slopes) / max(1, len(steps) - len(point)) ** 0.5
        values = values - (points - point) @ inverse.T @ slopes
        self.level = values.mean(0)
        noise = (values - self.level) * (n_sets / max(1, n_sets - 1)) ** 0.5
        self.weigh = Weighting(moments, self.level, noise, roughness)
        slopes, self.noise, unexplained = self.weigh(slopes), self.weigh(noise), np.square(self.weigh(roughness)).sum()
        self.jacobian = inverse.T @ slopes
        self.roughness = unexplained / (2 * np.square(self.noise).sum(1).mean() + 1e-30)

        # Noise in the slopes would pass for curvature, and make a parameter seem better known than it is.
        spurious = (unexplained + 1e-6) * np.linalg.inv(steps.T @ steps + 1e-6 * np.eye(len(point)))
        ratios, axes = eigh(slopes @ slopes.T, spurious)
        axes = spurious @ axes
        known = axes * np.sqrt(np.maximum(ratios - 1, 0.2))
        # Along a direction with no effect, no data set moves the minimum, yet nothing is known: a vague prior says so.
        prior = np.hstack([0.03 * design.T / widest, axes[:, ratios < 0.01]])
        to_parameters = design @ np.linalg.inv(known @ known.T + prior @ prior.T)
        self.gain = to_parameters @ slopes  # how a weighted change of the moments moves the estimate
        # Draws without any noise, as at a rate of 0, do not make the estimate certain. The floors then stand for it.
        shifts = self.gain @ self.noise.T / n_sets**0.5 if noise.any() else self.gain
        self.root = root_of(np.hstack([shifts, to_parameters @ prior]))  # of the estimate's covariance

    @property
    def errors(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    @property
    def optimism(self) -> float:
        """The factor by which `errors` are too small, since the same S data sets gave them, the weights and the level.

        To first order, the variances add 4 / S to the estimate's variance, the links 2 / S and the level 1 / S.
        """
        return (1 + 7 / len(self.noise)) ** 0.5 if self.noise.any() else 1.0

    def gap(self, values: np.ndarray) -> np.ndarray:
        """The weighted distance of some moments from the model's."""
        return self.weigh(values - self.level)

    def residuals(self, gaps: np.ndarray, box: np.ndarray) -> np.ndarray:
        """What is left of each gap (sets, statistics) once the parameters are fitted to it."""
        ends = np.array([nearest_within(box, end, self.root) for end in self.point + gaps @ self.gain.T])
        return gaps - (ends - self.point) @ self.jacobian

    def estimate(self, box: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        """The data's minimum, drawn towards `anchor` along the directions that the data hardly identify.

        The pull is that of a Normal prior as wide as the box, less the part that would bias a well-known direction.
        """
        end, prior = self.point + self.gain @ self.gap(self.moments.observed), 2 * self.widest
        axes, spreads, _ = np.linalg.svd(self.root / prior[:, None])
        shares = (spreads**2 - 0.04).clip(0) / (1 + spreads**2)
        pulled = end + prior * (axes * shares @ axes.T @ ((anchor - end) / prior))
        return nearest_within(box, pulled, capped(self.root, prior))


def root_of(columns: np.ndarray) -> np.ndarray:
    """A square matrix R for which R Rᵀ = columns columnsᵀ."""
    return np.linalg.qr(columns.T).R.T


def capped(root: np.ndarray, widest: np.ndarray) -> np.ndarray:
    """A covariance's root, made no wider than `widest` in any direction."""
    _, spreads, axes = np.linalg.svd(root / widest[:, None])
    return root @ axes.T / spreads.clip(1)


def nearest_within(box: np.ndarray, point: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The nearest point of the box, in the Mahalanobis distance of the covariance that has this root."""
    if ((box[0] <= point) & (point <= box[1])).all():
        return point
    units = np.linalg.norm(root, axis=1)
    move = lsq_linear(np.linalg.pinv(root / units[:, None]), 0 * point, tuple((box - point) / units), "bvls").x
    return (point + units * move).clip(*box)
