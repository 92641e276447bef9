"""The search for many rows or a series: CMA-ES (Hansen 2016) on the transport cost. A step is a generation."""

import math
from collections import deque
from collections.abc import Generator
from functools import cached_property

import numpy as np
import torch
from cmaes import CMA
from scipy.spatial.distance import cdist

from otpdag.core.seeding import seeded
from otpdag.forward import outliers
from otpdag.forward.moments import Comparison
from otpdag.forward.refinement import Estimate
from otpdag.simulator.modules import BLOCK_ROWS, SEARCH_ROWS
from otpdag.simulator.search import SearchModule, Start


class EvolutionModule(SearchModule):
    """If the data reject a fit, later attempts use its weighted moments, which see the tails. W₁ hardly does."""

    search_name, sampled_share, reserved_share, least_rise = "CMA-ES", 0.15, 0.5, 0.1
    rejected: Estimate | None = None

    @property
    def population(self) -> int:
        return 8 + 2 * len(self.widths)

    def costs(self, points: np.ndarray) -> np.ndarray:
        if self.rejected is not None:
            fit, answers = self.rejected.linearisation, self._comparison.draw(points, [self.seed] * len(points))
            gaps = (
                math.inf if sets is None else fit.weigh(fit.moments.observed - fit.moments(sets).mean(0))
                for sets in answers
            )
            return np.array([np.sqrt(np.square(gap).mean()) for gap in gaps])
        places = self.kept.nonzero()[:, 0]
        if self.problem.window == 1:  # the refinement will see all the rows
            order = np.random.default_rng(self.seed).permutation(len(places))
            places = places[order[: SEARCH_ROWS if self.sliced else None]]
        places = places[: 4 * SEARCH_ROWS if self.sliced else None]
        answers = self.simulator.draw_many(points, self.n_copies * len(places), [self.seed] * len(points))
        if not self.sliced:
            return np.array([math.inf if draws is None else self._in_blocks(places, draws) for draws in answers])
        drawn, costs = (
            {index: draws for index, draws in enumerate(answers) if draws is not None},
            np.full(len(points), np.inf),
        )
        for group in np.array_split(list(drawn), 1 + len(drawn) // 16) if drawn else ():
            costs[group] = self.cost(places, self.rows.new_tensor(np.array([drawn[index] for index in group]))).tolist()
        return costs

    def starts_of(self, attempt: int) -> list[Start]:
        """A later attempt has one start, the best that is far from the estimates so far."""
        starts = self.valleys(3 * self.population * (1 if self.estimates else 4**attempt), 6)
        if not (self.estimates and starts):
            return starts
        distances = cdist([start.point for start in starts], [estimate.point for estimate in self.estimates]).min(1)
        return [starts[np.argmax(distances >= np.median(distances))]._replace(cost=0.0)]

    def descend(self, start: Start, first: bool) -> Generator[None, None, tuple[Start, np.ndarray]]:
        end, spread = yield from self._evolve(start, 0.12 if first else 0.04)
        if not self.refines:
            self.memory.settled = True
            if self.problem.robust:
                self._leave_out_outliers(end)
        return end, spread

    def may_have_missed(self, best: Estimate, improved: bool) -> bool:
        """A rejected fit that has run to a bound is more likely lost than the best that a wrong model can do."""
        self.rejected = best
        plateau = best.misfit and (best.point == self.simulator.box).any()
        return (improved or plateau) and self.is_doubtful(best)

    @cached_property
    def _comparison(self) -> Comparison:
        return self.problem.comparison()

    def _evolve(self, best: Start, sigma: float) -> Generator[None, None, tuple[Start, np.ndarray]]:
        """Until a generation's median cost stops falling. The refinement needs only a rough minimum."""
        search = CMA(best.place, sigma, self.simulator.box.T, seed=self.seed, population_size=self.population)
        window, gain = (3 + len(best.place) // 2, 0.1) if self.refines else (10 + len(best.place), 0.003)
        medians: list[float] = []
        while True:
            places = np.array([search.ask() for _ in range(self.population)])
            with self.simulator.reserving(self.reserve):
                costs = self.costs(best.scale(places))
            search.tell(list(zip(places, costs, strict=True)))
            medians.append(float(np.median(costs)))
            if costs.min() < math.inf:
                best = best._replace(cost=costs.min(), place=places[costs.argmin()])
            if not self.estimates:
                self.least = best.cost
                self._move_to(best.point)
            recent, earlier = min(medians[-window:]), min(medians[:-window], default=math.inf)
            stalled = len(medians) >= 2 * window and not earlier - recent > gain * abs(recent)
            if stalled or search.should_stop() or self.simulator.calls_left < self.reserve + len(places):
                return best, places.std(0).clip(0.003)
            yield

    def _leave_out_outliers(self, start: Start) -> None:
        """With no refinement, each fit to fewer rows is a search of its own."""

        def residuals_after(kept: np.ndarray) -> np.ndarray:
            self.kept.copy_(torch.from_numpy(kept))
            deque(self._evolve(start, 0.05), 0)
            return self.residuals_at(self.point)

        residuals_after(~outliers.outliers(residuals_after, len(self.rows)))

    @torch.no_grad()
    def _in_blocks(self, places: torch.Tensor, draws: np.ndarray) -> float:
        """A divergence between all pairs is taken in blocks."""
        size = len(places) if self.problem.window > 1 else BLOCK_ROWS
        blocks = zip(
            *(part.split(size) for part in (places, *self.rows.new_tensor(draws).chunk(self.n_copies))), strict=True
        )
        with seeded(self.seed):
            return sum(len(block[0]) * float(self.cost(*block)) for block in blocks) / len(places)
