"""What a model gives to the simulated method of moments: statistics of a data set, and data sets like the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from otpdag.forward.calls import Simulator


class Moments(ABC):
    """The statistics of a data set whose expectations a fit matches. They are prepared from the draws at one point.

    Each attribute below that is an array has an entry for each statistic.
    """

    observed: np.ndarray  # their values on the data
    owners: np.ndarray  # the index in `labels` of the column, or pair of columns, that each describes
    labels: list[Any]
    far: np.ndarray  # for each row, whether a bounded cost would discount it
    floor: Any = 0.0  # added to each variance, so that a statistic that seldom varies cannot outweigh the rest
    chained: Any = False  # whether each moves together with the one before it
    of_spread: Any = False  # whether each measures the size of a residual
    span = 2.0  # how many standard errors apart the calls for a Jacobian should be

    @abstractmethod
    def __call__(self, sets: np.ndarray) -> np.ndarray:
        """Shapes: (sets, n, d) -> (sets, statistics)."""

    @abstractmethod
    def picture(self, sets: np.ndarray) -> tuple[Any, ...]:
        """The name of a function in `pictures`, and its arguments."""

    def emphasis(self, squares: np.ndarray) -> Any:
        """A factor on each inverse variance, given the data's squared distance from the model in standard errors."""
        return 1.0

    def deviance(self, cost: float, weights: np.ndarray, usual: np.ndarray) -> tuple[float, float]:
        """A score by which to compare fits, and the margin within which another fits as well.

        It is the synthetic likelihood (Wood 2010), which charges a model for its noise.
        """
        return cost - np.log(weights).mean(), usual.std() + 0.1 * cost

    def tests(self, residuals: np.ndarray) -> list[np.ndarray]:
        """Statistics of each data set's weighted residuals (sets, statistics) that are large when the fit is bad."""
        return [np.square(residuals).mean(1)]

    def with_noise(self, sets: np.ndarray, seed: int) -> np.ndarray:
        """Data sets as they would be observed, where the simulator itself leaves the noise out."""
        return sets


@dataclass(frozen=True)
class Comparison:
    """The data (n, d), and how a simulator's draws are compared with them."""

    simulator: Simulator
    rows: np.ndarray
    moments: Callable[..., Moments]  # from the data sets of one call, and whether the cost is `bounded`
    n_copies: int = 1  # data sets that one call draws
    exact: bool = False  # whether the simulator has no noise
    observe: Callable[[np.ndarray, int], np.ndarray] = lambda sets, seed: sets  # as the data were, with their gaps

    def draw(self, points: np.ndarray, seeds: Any) -> Iterator[np.ndarray | None]:
        """The data sets (copies, n, d) of each call, or None where it fails."""
        n_blocks, width = self.simulator.n_blocks, self.rows.shape[1]
        answers = self.simulator.draw_many(points, self.n_copies * len(self.rows), seeds)
        for draws, seed in zip(answers, seeds, strict=True):
            if draws is not None:
                sets = draws.reshape(n_blocks, self.n_copies, -1, width).swapaxes(0, 1)
                draws = self.observe(sets.reshape(self.n_copies, -1, width), seed)
            yield draws

    def replicates(self, point: np.ndarray, n_sets: int, seed: int) -> Iterator[np.ndarray]:
        """At least `n_sets` data sets at one point, call by call, but for the calls that fail."""
        n_calls = 1 if self.exact else -(-n_sets // self.n_copies)
        answers = self.draw(
            np.tile(point, (n_calls, 1)), np.random.default_rng([seed, 3]).integers(2**31, size=n_calls)
        )
        return (sets.repeat(n_sets, 0) if self.exact else sets for sets in answers if sets is not None)
