"""The last stage of every fit by simulation: weighted Gauss–Newton steps on the moments.

A round calls the simulator at the present point, for the moments' level and noise, and in opposite pairs on common
random numbers, for their Jacobian. Rounds near the minimum are pooled, which averages out the noise of the calls.
"""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from otpdag.forward.calls import SimulatorError
from otpdag.forward.linearisation import Linearisation, capped, root_of
from otpdag.forward.moments import Comparison, Moments

MOST_PARAMETERS = 200  # beyond these there is no refinement, since a round's calls grow with their number
MANY_SETS = 48  # a mean over so many data sets has a seventh of the data's own noise
_MOST_ROUNDS, _MOST_TRIALS = 20, 6  # more of either only prolong a fit that is lost


@dataclass(frozen=True)
class Estimate:
    point: np.ndarray
    linearisation: Linearisation
    settled: bool
    blocked: bool  # whether the data ask for parameters at which the simulator fails
    cost: float  # the data's mean squared residual
    usual: np.ndarray  # the same for each of the model's own data sets

    @property
    def misfit(self) -> bool:
        """The weights were fitted to the model's own data sets, which makes their costs about a tenth too low."""
        return bool(self.cost > 1.1 * self.usual.max() > 0)

    @property
    def deviance(self) -> tuple[float, float]:
        return self.linearisation.moments.deviance(self.cost, self.linearisation.weigh.weights, self.usual)


def refine(
    comparison: Comparison,
    start: np.ndarray,
    spread: np.ndarray,
    widest: np.ndarray,
    seed: int,
    stay: bool = False,
    bounded: bool = False,
    rough: bool = False,
) -> Estimate | None:
    """Step from `start` to the minimum, or `stay` there and only measure. None if too few calls are left.

    `spread` is a first guess at each standard error, and `bounded` chooses the cost that discounts far rows. A `rough`
    linearisation is that of a single round, which is enough for a test of fit.
    """
    simulator, size, rng = comparison.simulator, len(start), np.random.default_rng([seed, 2])
    n_seeds, n_pairs, n_pooled, tolerance = _round_sizes(comparison)
    n_pooled = 1 if rough else n_pooled
    pool: list[tuple[np.ndarray, ...]] = []
    point, design, box = start, np.diag(spread.clip(1e-14 * widest, widest)), simulator.box
    anchor, narrowing, fit = box.mean(0) if np.isfinite(box).all() else start, 1.0, None
    if simulator.calls_left <= n_seeds + 2 * n_pairs:
        return None
    for round_ in range(_MOST_ROUNDS):
        if spent := simulator.calls_left <= n_seeds + 2 * n_pairs:
            break
        seeds = rng.integers(2**31, size=n_seeds)
        answers = comparison.draw(np.tile(point, (n_seeds, 1)), seeds)
        centres = ((key, sets) for key, sets in zip(seeds, answers, strict=True) if sets is not None)
        if (first := next(centres, None)) is None:
            point = (point + start) / 2 if fit is None else fit.point
            continue
        if not pool:
            moments = comparison.moments(first[1], bounded=bounded)
        by_seed = {key: moments(sets) for key, sets in chain([first], centres)}
        turns = np.linalg.qr(rng.standard_normal((-(-n_pairs // size), size, size)))[0]
        steps = size**0.5 * np.concatenate(turns)[:n_pairs] @ design.T
        pool.append(_differences(comparison, moments, point, steps, by_seed))
        fit = Linearisation(moments, point, design, widest, [np.vstack(part) for part in zip(*pool, strict=True)])

        step = 0 * point if stay else fit.estimate(box, anchor) - point
        length = np.linalg.norm(np.linalg.solve(capped(fit.root, 2 * widest), step)) / size**0.5
        cost, *usual = np.square(fit.residuals(np.vstack([fit.gap(moments.observed), fit.noise]), box)).mean(1)
        if max(usual) > 0:  # the Jacobian's noise moves the minimum in proportion to what the model leaves unexplained
            length /= max(1, cost / max(usual)) ** 0.5
        # Late in the fit, half steps damp a cycle.
        step = step / max(1 + (round_ > _MOST_ROUNDS / 2), np.abs(step / widest).max())
        n_failures = len(simulator.failures)
        point = point if stay else _line_search(comparison, fit, step, first[0], by_seed[first[0]].mean(0))
        blocked = len(simulator.failures) > n_failures and length > 1

        # Calls keep closer together where the simulator is far from linear, and further apart on a long way.
        narrowing = np.clip(narrowing * np.clip(1.2 / (fit.roughness + 1e-9), 0.5, 1.5), 0.1, 1)
        wanted = capped(root_of(np.c_[narrowing * moments.span * fit.root, step / 8]), widest)
        changes, design = np.linalg.svd(np.linalg.solve(design, wanted), compute_uv=False), wanted
        if length > tolerance or np.abs(np.log(changes)).max() > math.log(20 if rough else 6):
            pool = []
        elif len(pool) >= n_pooled:
            break
    if fit is None:
        raise SimulatorError(f"Nearly every call near the best parameters fails. {simulator.failures[-1]}")
    settled = len(pool) >= n_pooled or length < (3 if spent else 1)
    return Estimate(point, fit, bool(settled), bool(blocked), cost, np.array(usual))


def _round_sizes(comparison: Comparison) -> tuple[int, int, int, float]:
    """The calls at the point, the pairs of calls, the rounds to pool, and the longest step that a pool survives."""
    size, n_copies = len(comparison.simulator.names), comparison.n_copies
    if comparison.exact:
        return 1, size, 1, 0.01
    n_sets = int(min(12 + 2 * size, max(comparison.simulator.calls_left / 13, 5 + size)))
    if n_copies >= MANY_SETS:  # the slopes have little noise, so no spare pairs need measure it
        return math.ceil(n_sets / n_copies), size, 2, 6 / n_copies**0.5
    n_seeds = math.ceil(n_sets / n_copies**0.5)
    return n_seeds, max(n_seeds, size + 3), 3, 1.5


def _differences(
    comparison: Comparison, moments: Moments, point: np.ndarray, steps: np.ndarray, by_seed: dict[int, np.ndarray]
) -> tuple[np.ndarray, ...]:
    """A round, as `Linearisation` takes it. Beside a bound or a region that fails, a pair is one-sided."""
    ends = np.vstack([point + steps, point - steps]).clip(*comparison.simulator.box)
    seeds, levels = np.tile(np.resize(list(by_seed), len(steps)), 2), []
    for index, sets in enumerate(comparison.draw(ends.copy(), seeds)):
        levels.append((by_seed[seeds[index]] if sets is None else moments(sets)).mean(0))
        if sets is None:
            ends[index] = point
    values = np.vstack(list(by_seed.values()))
    return np.tile(point, (len(values), 1)), values, *(np.subtract(*np.split(np.array(x), 2)) for x in (ends, levels))


def _line_search(
    comparison: Comparison, fit: Linearisation, step: np.ndarray, seed: int, level: np.ndarray
) -> np.ndarray:
    """Backtrack until the cost has not risen by more than its noise. `level` is that of the point, under this seed."""
    observed = fit.moments.observed
    before = np.square(fit.weigh(observed - level)).sum()
    slack = 3 + 3 * np.square(fit.noise).sum(1).std() / comparison.n_copies**0.5
    for trial in fit.point + np.outer(3.0 ** -np.arange(_MOST_TRIALS), step):
        (sets,) = comparison.draw(trial[None], [seed])
        if sets is not None and np.square(fit.weigh(observed - fit.moments(sets).mean(0))).sum() <= before + slack:
            return trial
    return fit.point
