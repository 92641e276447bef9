"""The global search for a simulator with no gradient: local searches from the valleys of a Sobol sample.

This is topographical multi-start (Törn and Viitanen 1992). Every call has the same seed, so that the cost
is a deterministic function. Subclasses give that cost, and the local search.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from torch import Tensor, nn

from otpdag.fit.settings import Settings
from otpdag.forward.calls import SimulatorError
from otpdag.forward.refinement import Estimate
from otpdag.simulator.modules import SimulatorLearner
from otpdag.simulator.problem import SimulatorProblem

_MOST_ATTEMPTS, _MOST_REFINED = 3, 4  # more would find further optima, and slow down every fit of a wrong model


class Start(NamedTuple):
    """A `place` in the coordinates of a local search, which `scale` turns into a point."""

    cost: float
    place: np.ndarray
    scale: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def point(self) -> np.ndarray:
        return self.scale(self.place)


class SearchModule(SimulatorLearner):
    """The search is a generator, and a step takes it to its next `yield`.

    A resumed search runs again up to where it was. The simulator's journal spares it the slow calls.
    """

    closed_form = True
    sampled_share: float  # of a limited number of calls, for the Sobol sample
    reserved_share: float  # and for the refinement
    typical = math.inf  # the median cost across the bounds
    least_rise: float  # of the cost, as a share, that counts as a ridge

    def __init__(self, problem: SimulatorProblem, settings: Settings) -> None:
        simulator = problem.simulator
        super().__init__(problem, settings, nn.ParameterList([torch.tensor(simulator.start)]), None)
        self.bounded = bool(np.isfinite(simulator.box).all())
        self.widths = np.ones(len(simulator.start)) if self.bounded else 3 * np.abs(simulator.start).clip(1)
        self.widest, self.least, self.seed = 0.15 * self.widths, math.inf, problem.seed
        self.reserve = 0 if simulator.limit == math.inf else int(self.reserved_share * simulator.limit * self.refines)
        self.estimates: list[Estimate] = []
        self.ends: list[np.ndarray] = []  # for each, its best known minimum of the search's cost

    @abstractmethod
    def costs(self, points: np.ndarray) -> np.ndarray:
        """Infinite where a call fails."""

    @abstractmethod
    def starts_of(self, attempt: int) -> list[Start]:
        """The best first."""

    @abstractmethod
    def descend(self, start: Start, first: bool) -> Generator[None, None, tuple[Start, Any]]:
        """Returns the start of the refinement, and a guess at the standard errors of its place."""

    @abstractmethod
    def may_have_missed(self, best: Estimate, improved: bool) -> bool:
        """Whether to make another attempt, given whether the last one `improved` on those before."""

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        self.memory.done = next(self._steps, True) is True
        return {"loss": self.rows.new_tensor(self.least)}

    def has_converged(self) -> bool:
        return self.memory.done

    def has_settled(self) -> bool:
        return bool(self.memory.settled)

    def is_doubtful(self, estimate: Estimate) -> bool:
        """Whether the data reject it, it is on a bound, or it may be on a plateau beside a tiny value."""
        flat = (estimate.linearisation.errors > self.widest).any() and self.simulator.reaches_zero.any()
        return bool(estimate.misfit or not estimate.settled or (estimate.point == self.simulator.box).any() or flat)

    def valleys(self, n_points: int, most: int) -> list[Start]:
        """The points of a Sobol sample that cost less than their nearest neighbours, the best first.

        Where a bound is 0, a part of the sample is also taken on a logarithmic scale, to see values of any small size.
        """
        if not self.bounded:
            return [Start(self.costs(first := np.array([self.memory.first]))[0], first[0])]
        scales: Any = [np.asarray, self.simulator.towards_zero][: 1 + self.simulator.reaches_zero.any()]
        starts: list[Start] = []
        sample = qmc.Sobol(len(self.widths), seed=self.seed + self.attempt).random_base2((n_points - 1).bit_length())
        sample = sample[: int(min(len(sample), 1 + self.sampled_share * self.simulator.calls_left))]
        sample[0] = self.memory.first if self.least == math.inf else sample[0]
        n_on_logs = len(sample) if self.attempt else max(len(sample) // 5, 4 * len(self.widths))
        for scale, places in zip(scales, [sample, sample[:n_on_logs]], strict=False):
            costs = self.costs(scale(places))
            best = np.argsort(costs, kind="stable")[: min(200, (np.isfinite(costs).sum() + 1) // 2)]
            neighbours = cdist(places[best], places).argsort(1)[:, 1 : len(self.widths) + 3]
            lowest = best[(costs[best, None] <= costs[neighbours]).all(1)]
            # A part that is switched off makes a wide, shallow valley, so tiny values must do far better.
            # That is for the descents to decide where they are cheap, and the first attempt has left a doubt.
            undecided = self.attempt and self.problem.by_residuals
            bar = min((start.cost / 2 for start in starts if not undecided), default=math.inf)
            starts += [Start(costs[index], places[index], scale) for index in lowest if costs[index] < bar]
            if scale is np.asarray and len(best):
                self.typical = np.median(costs[np.isfinite(costs)])
        return sorted(starts, key=lambda start: start.cost)[:most]

    @cached_property
    def _steps(self) -> Iterator[None]:
        self.memory.first = self.memory.first or self.point.tolist()
        steps = self._search()
        for _ in range(self.progress.step):
            next(steps)
        return steps

    def _search(self) -> Iterator[None]:
        simulator, before = self.simulator, math.inf
        # Not the user's own seed, with which the data may have been drawn.
        self.seed = int(np.random.SeedSequence(self.problem.seed).generate_state(1)[0])
        for attempt in range(_MOST_ATTEMPTS):
            self.attempt = attempt
            for rank, start in enumerate(self.starts_of(attempt)):
                if self.estimates and (simulator.calls_left <= self.reserve or len(self.estimates) >= _MOST_REFINED):
                    break
                if not self.estimates or self._is_beyond_a_ridge(start):
                    end, steps = yield from self.descend(start, rank == 0)
                    if not self.refines or (estimate := self.refined(end.point, self._spread(end, steps))) is None:
                        break
                    self.estimates.append(estimate)
                    self.ends.append(end.point if self.problem.by_residuals else estimate.point)
            if self.estimates:
                best = min(self.estimates, key=lambda estimate: estimate.deviance)
                self._move_to(best.point)
                if simulator.calls_left <= 1.5 * self.reserve or not self.may_have_missed(
                    best, best.deviance[0] + 3 * best.deviance[1] < before
                ):
                    break
                before = best.deviance[0]
            elif self.least < math.inf:
                return
        if not self.estimates:
            raise SimulatorError(f"{simulator.failures[0]} So did {len(simulator.failures) - 1} other calls.")
        self.conclude(self.estimates)

    def _spread(self, end: Start, steps: np.ndarray) -> np.ndarray:
        """Steps of a place as steps of its point. A tiny value needs tiny steps, unless it may as well be 0."""
        if end.scale is np.asarray:
            return steps
        here, *moved = self.costs(np.vstack([end.point, end.point + np.diag(0.003 * np.sign(0.5 - end.point))]))
        return np.where(
            np.array(moved) < 1.2 * here, 0.003, np.abs(end.scale(end.place + steps) - end.scale(end.place - steps)) / 2
        )

    def _is_beyond_a_ridge(self, start: Start) -> bool:
        """Whether the cost rises on the way from the start to every end so far."""
        ends = np.array(self.ends)
        ways = self.costs(np.vstack([start.point + share * (ends - start.point) for share in (0.3, 0.55)]))
        return bool((ways.reshape(2, -1).max(0) > (1 + self.least_rise) * start.cost).all())
