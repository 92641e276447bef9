"""The search for one run, a design or a curve: trust-region least squares on the mean of a few draws."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import qmc

from otpdag.fit.settings import Settings
from otpdag.forward.moments import Comparison
from otpdag.forward.refinement import Estimate
from otpdag.simulator.problem import SimulatorProblem
from otpdag.simulator.search import SearchModule, Start
from otpdag.simulator.settings import LEAST_ROWS

_SECANTS = 0.001, 0.01  # the shortest and the longest, as shares of the bounds


class LeastSquaresModule(SearchModule):
    """Descents are cheap, so there is one from every valley, and only their best ends are refined."""

    search_name, sampled_share, reserved_share = "multi-start least squares", 0.47, 0.2

    def __init__(self, problem: SimulatorProblem, settings: Settings) -> None:
        settings.refuse("these data are fitted by least squares, all at once", "learning_rate", "batch_size", "update")
        super().__init__(problem, settings)
        self.least_rise, self.refines = min(0.1, 5 / problem.rows.size), True

    def costs(self, points: np.ndarray) -> np.ndarray:
        return np.array([np.inf if gaps is None else gaps @ gaps for gaps in self._residuals(points)])

    def starts_of(self, attempt: int) -> list[Start]:
        size = len(self.widths)
        with self.simulator.reserving(self.reserve):
            valleys = self.valleys(min(2 ** min(5 + size, 10) * 4**attempt, 4096), 6 + 3 * size)
            ends = sorted(map(self._descended, valleys), key=lambda end: end.cost)
        if ends and ends[0].cost < self.least:
            self.least, self.n_valleys = ends[0].cost, len(valleys)
            self._move_to(ends[0].point)
        # This cost has the wrong weights, so it ranks the ends only roughly, above all when the values are few.
        return [end for end in ends if end.cost < (1.5 + 50 / self.problem.rows.size) * self.least + 1e-4]

    def descend(self, start: Start, first: bool) -> Generator[None, None, tuple[Start, np.ndarray]]:
        yield from ()
        return start, self.widths * (_SECANTS[0] / 8 if self._comparison.exact else _SECANTS[1])

    def may_have_missed(self, best: Estimate, improved: bool) -> bool:
        """Whether the best fit leaves much of the curve, or a smooth part of it, and there is more to search."""
        if self.attempt == 0 and self.simulator.reaches_zero.any() and self.is_doubtful(best):
            return True
        more = self.n_valleys >= 5 or (self.attempt == 0 and self.simulator.reaches_zero.any())
        if not more or self.problem.rows.size < 8 or (gaps := self._residuals(best.point[None])[0]) is None:
            return False
        left = gaps @ gaps / self.typical
        return bool(left > 0.2 or (left > 0.025 and gaps[1:] @ gaps[:-1] > 0.5 * gaps @ gaps))

    @cached_property
    def _comparison(self) -> Comparison:
        comparison = self.problem.comparison()
        return replace(comparison, n_copies=min(comparison.n_copies, 16))

    @cached_property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre and spread. One run has no spread, so draws from across the bounds give it one."""
        rows, size = self.problem.filled, len(self.widths)
        centre, spread = np.median(rows, 0), rows.std(0)
        if len(rows) < LEAST_ROWS or not spread.all():
            points = qmc.Sobol(size, seed=0).random(16) if self.bounded else np.array([self.memory.first])
            points = points[: int(min(len(points), self.simulator.calls_left // 32))]
            sets = [sets for sets in self._comparison.draw(points, range(len(points))) if sets is not None]
            deviations = np.abs(np.concatenate(sets or [rows[None]]) - centre)
            spread = np.quantile(deviations, 0.9, axis=(0, 1)) + 0.01 * np.abs(centre)
            spread = np.where(spread > 0, spread, deviations.max((0, 1)))
        return centre, 3 * np.where(spread > 0, spread, 1)

    def _residuals(self, points: np.ndarray) -> list[np.ndarray | None]:
        """Of the draws' mean, through asinh, so that a curve that explodes is merely far. None where a call fails."""
        (centre, spread), rows = self._scale, self.problem.rows
        seen, answers = ~np.isnan(rows), self._comparison.draw(points, [self.seed] * len(points))
        target, unit = np.arcsinh((rows - centre) / spread), seen.sum() ** 0.5
        means = (None if sets is None else np.arcsinh((sets - centre) / spread).mean(0) for sets in answers)
        return [None if mean is None else (mean - target)[seen] / unit for mean in means]

    def _descended(self, start: Start) -> Start:
        box, n_values, last = self.simulator.box, np.isfinite(self.problem.rows).sum(), start.place + self.widths
        if start.cost == np.inf or self.simulator.calls_left <= len(self.widths) + 1:
            return start

        @lru_cache(1)
        def residuals(*place: float) -> np.ndarray:
            (gaps,) = self._residuals(start.scale(np.array([place])))
            return np.full(n_values, 1e3) if gaps is None else gaps

        def jacobian(place: np.ndarray) -> np.ndarray:
            """By secants in proportion to the last step, which see past the roughness of discrete draws."""
            secant = np.clip(np.abs((place - last) / self.widths).max() / 4, *_SECANTS) * self.widths
            last[:], steps = place, np.where(place + secant > box[1], -secant, secant)
            here, moved = residuals(*place), self._residuals(start.scale(place + np.diag(steps)))
            return np.transpose([0 * here if gaps is None else gaps - here for gaps in moved]) / steps

        # Where calls are scarce, a few steps in each of several valleys tell more than a whole descent in one.
        n_steps = int(np.clip(self.simulator.calls_left / 8 / (len(last) + 1), 3, 30 if self.bounded else 100))
        options = {"ftol": 0.005, "xtol": 1e-4, "gtol": 1e-14, "max_nfev": n_steps}
        with np.errstate(all="ignore"):  # a plateau has no slope to divide by
            end = least_squares(
                lambda place: residuals(*place), start.place, jacobian, box, x_scale=self.widths / 10, **options
            )
        return min(start, start._replace(cost=2 * end.cost, place=end.x), key=lambda option: option.cost)
