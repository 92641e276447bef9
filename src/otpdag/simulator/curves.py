"""A simulator of cells, by many descents on its mean and then by scoring."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from otpdag.fit.settings import Settings
from otpdag.forward.calls import SimulatorError
from otpdag.forward.surface import bounded_root, within
from otpdag.simulator.cells import Cells
from otpdag.simulator.modules import Findings, SimulatorLearner
from otpdag.simulator.problem import SimulatorProblem
from otpdag.simulator.scoring import Scored, errors_to_each_side, score
from otpdag.simulator.starts import valleys

_SEARCH_COPIES, _MOST_SCORED = 16, 4
_RUGGED, _MOST_SAMPLED = 5, 4000  # valleys; points
_AS_GOOD = 2.0  # nats, within which another optimum fits equally well


@dataclass
class Descents(Findings):
    starts: list[list[float]] | None = None  # that are still to be tried
    n_sampled: int = 0
    n_valleys: int = 0
    bottoms: list[tuple[float, list[float]]] = field(default_factory=list)  # the cost and the end of each descent


class CurveModule(SimulatorLearner):
    """The first step samples the bounds, each later one descends from a valley among them, and the last closes."""

    closed_form = True

    def __init__(self, problem: SimulatorProblem, settings: Settings) -> None:
        settings.refuse("these data are fitted by least squares, all at once", "learning_rate", "batch_size", "update")
        simulator = problem.simulator
        super().__init__(problem, settings, nn.ParameterList([torch.tensor(simulator.start)]), None)
        self.memory, self.bounded = Descents(), bool(np.isfinite(simulator.box).all())
        self.widths = np.ones(len(self.point)) if self.bounded else 3 * np.abs(self.point).clip(1)
        self.cells = Cells(simulator, problem.rows, problem.setting, np.ones(len(problem.rows), bool))
        axes = (0, 1) if self.cells.n_blocks > 1 and problem.setting == "design" else None  # a run is one quantity
        self.centre, spread = np.median(self.cells.data, axes), self.cells.data.std(axes)
        self.spread = 3 * np.where(spread > 0, spread, 1)

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        memory, simulator = self.memory, self.simulator
        if memory.starts is None:
            memory.starts = self._valleys() if self.bounded else [self.point.tolist()]
        memory.bottoms = sorted([*memory.bottoms, self._descend(np.array(memory.starts.pop(0)))])
        self._move_to(np.array(memory.bottoms[0][1]))
        if not memory.starts and self.bounded and self._may_have_missed():
            memory.starts = self._valleys()
        if not memory.starts or simulator.calls_left < simulator.limit / 3 or self.progress.step + 1 == self.max_steps:
            self._conclude()
        return {"loss": self.rows.new_tensor(min(memory.least, memory.bottoms[0][0]))}

    def has_converged(self) -> bool:
        return self.memory.done

    def has_settled(self) -> bool:
        return bool(self.memory.settled)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """On a ground where a curve that explodes is merely far."""
        return np.arcsinh((values - self.centre) / self.spread).mean(0).ravel()

    def _residuals(self, points: np.ndarray) -> list[Any]:
        """Of the draws' mean. None where a call fails."""
        target, n_copies = (
            self._mean(self.cells.data),
            min(_SEARCH_COPIES * len(self.cells.data), 2000 + 2 * len(self.cells.data)),
        )
        groups = np.array_split(points, 1 + len(points) // 64)
        found = (each for group in groups for each in self.cells.draws(group, self.problem.seed, n_copies))
        return [None if each is None else self._mean(each) - target for each in found]

    def _costs(self, points: np.ndarray) -> np.ndarray:
        return np.array([np.inf if each is None else each @ each for each in self._residuals(points)])

    def _valleys(self) -> list[list[float]]:
        """Of a first sample, or of three times as many points again."""
        size, memory = len(self.point), self.memory
        count = int(max(1, min(3 * memory.n_sampled or 2 ** min(5 + size, 10), 0.35 * self.simulator.calls_left)))
        total = memory.n_sampled + count
        points = stats.qmc.Sobol(size, seed=self.problem.seed).random_base2(total.bit_length())[
            memory.n_sampled : total
        ]
        if not (np.isfinite(costs := self._costs(points)).any() or memory.bottoms):
            failures = self.simulator.failures
            raise SimulatorError(f"{failures[0]} So did {len(failures) - 1} other calls across the bounds.")
        found = valleys(points, costs, 6 + 3 * size)
        memory.least, memory.n_sampled, memory.n_valleys = min(memory.least, float(costs.min())), total, len(found)
        return points[found].tolist()

    def _may_have_missed(self) -> bool:
        """Whether the cost has many valleys, and the best fit leaves much of the curve, or a smooth part of it."""
        memory, data = self.memory, self._mean(self.cells.data)
        if (
            memory.n_valleys < _RUGGED
            or memory.n_sampled >= _MOST_SAMPLED
            or self.simulator.calls_left < self.simulator.limit / 2
        ):
            return False
        if len(data) < 8 or (residuals := self._residuals(self.point[None])[0]) is None:
            return False
        left = residuals @ residuals / (len(data) * data.var() + 1e-300)
        return bool(left > 0.4 or (left > 0.05 and residuals[1:] @ residuals[:-1] > 0.5 * residuals @ residuals))

    def _descend(self, point: np.ndarray) -> tuple[float, list[float]]:
        """Levenberg–Marquardt, with secants as long as its steps, which see past the roughness of discrete draws."""
        box, (residuals,), reach, damping = self.simulator.box, self._residuals(point[None]), 0.01, 1e-2
        if residuals is None:
            if not self.memory.bottoms and self.simulator.failures:
                raise SimulatorError(self.simulator.failures[-1])
            return np.inf, point.tolist()
        for _ in range(30 if self.bounded else 100):
            if self.simulator.calls_left < self.simulator.limit / 4 + len(point):
                break
            nudges = reach * self.widths * np.where(point + reach * self.widths > box[1], -1, 1)
            moved = self._residuals(point + np.diag(nudges))
            slopes = np.array([0 * residuals if each is None else each - residuals for each in moved])
            slopes *= (self.widths / nudges)[:, None]
            gram, before = slopes @ slopes.T, residuals @ residuals
            for _ in range(4):
                ridge = damping * gram.diagonal() + (1e-2 * before + 1e-30) * np.sqrt(damping).clip(0.1)
                curvature = (gram + np.diag(ridge)) / np.outer(self.widths, self.widths)
                trial = within(box, point - np.linalg.solve(curvature, slopes @ residuals / self.widths), curvature)
                if (found := self._residuals(trial[None])[0]) is not None and found @ found < before:
                    reach = float(np.clip(np.abs((trial - point) / self.widths).max() / 4, 1e-3, 0.01))
                    point, residuals, damping = trial, found, max(damping / 5, 1e-6)
                    break
                damping *= 10
            if residuals @ residuals >= 0.995 * before:
                break
        return float(residuals @ residuals), point.tolist()

    def _basins(self) -> list[np.ndarray]:
        """The best ends that a ridge parts from each other."""
        least, found = self.memory.bottoms[0][0], list[np.ndarray]()
        for cost, point in self.memory.bottoms:
            if len(found) < _MOST_SCORED and cost <= 1.5 * least + 1e-3 * self.cells.data[0].size / 9:
                ridges = self._costs((np.array(found) + point) / 2) if found else np.zeros(0)
                found += [np.array(point)] * bool((ridges > cost + 5 * least / self.cells.data[0].size).all())
        return found

    def _conclude(self) -> None:
        memory, widest, seed = self.memory, 0.15 * self.widths, self.problem.seed
        scored = filter(None, (score(self.cells, each, widest, seed) for each in self._basins()))
        ranked, memory.done = sorted(scored, key=lambda each: each.tangent.frame.cost), True
        if not ranked:
            return
        cells, best = self._without_far_rows(ranked[0], widest)
        errors, memory.freedom = errors_to_each_side(cells, best, seed)
        memory.errors, memory.settled, memory.blocked = errors.tolist(), best.settled, bool(best.blocked)
        memory.root = bounded_root(best.tangent.covariance, widest).tolist()
        memory.loose = (np.sqrt(best.tangent.covariance.diagonal()) > 2 * widest).tolist()
        rivals = [
            each.point for each in ranked[1:] if each.tangent.frame.cost < ranked[0].tangent.frame.cost + _AS_GOOD
        ]
        self.note_optima(best.point, rivals, np.sqrt(best.tangent.covariance.diagonal()))
        self.kept.copy_(torch.from_numpy(cells.kept))
        self._move_to(best.point)

    def _without_far_rows(self, plain: Scored, widest: np.ndarray) -> tuple[Cells, Scored]:
        """Without the rows beyond the model's reach: if asked, or by default if they move the estimate too far."""
        cells, found, robust, problem = self.cells, plain, self.problem.robust, self.problem
        for _ in range(0 if robust is False else 3):
            if (draws := self.cells.draws(found.point[None], problem.seed)[0]) is None:
                break
            frame = self.cells.frame(draws)
            ours, usual = (np.abs(frame.residuals(each)) for each in (self.cells.data, frame.noisy(draws)))
            # Far rows widen the fitted noise, which the bulk of the others shows.
            narrower = min(1.0, (np.quantile(ours, 0.7) + 1e-9) / (np.quantile(usual, 0.7) + 1e-9))
            kept = ours.max(-1).ravel() <= 1.5 * usual.max() * (narrower if ours.size >= 20 else 1) + 1e-9
            if (kept == cells.kept).all() or kept.mean() < 0.5:
                break
            fewer = Cells(self.simulator, problem.rows, problem.setting, kept)
            if (again := score(fewer, found.point, widest, problem.seed)) is None:
                break
            cells, found = fewer, again
        moved = (np.abs(plain.point - found.point) > 2 * np.sqrt(found.tangent.covariance.diagonal())).any()
        return (cells, found) if robust or moved else (self.cells, plain)
