"""Confidence intervals from an estimate's covariance. For small samples, they invert its score test, by simulation."""

import numpy as np
from scipy import stats

from otpdag.forward.moments import Comparison
from otpdag.forward.refinement import MANY_SETS, Estimate

_MOST_TRIALS = 6  # calls for each limit


def errors_to_each_side(comparison: Comparison, estimate: Estimate, seed: int) -> tuple[np.ndarray, float]:
    """Standard errors (2, parameters) below and above the estimate, and their degrees of freedom.

    Where the data are so few that a call draws many sets of them, each is set so that its 95% limit is where the
    model's own estimates would rarely come as near as the data's. That follows a variance that changes on the way, as
    a rare event's does. Otherwise both are Wald's.
    """
    fit, n_values = estimate.linearisation, np.isfinite(comparison.rows).sum()
    of_spread = (fit.gain * fit.jacobian * fit.moments.of_spread).sum(1) > 0.5
    # A noise that was fitted to the residuals is uncertain and too small, which widens the other intervals.
    fitted_noise = comparison.exact or of_spread.any()
    freedom = max(1, n_values - len(fit.point) if fitted_noise else len(fit.noise) - 1)
    quantile = stats.t.ppf(0.975, freedom)
    scores = np.where(of_spread, stats.norm.ppf(0.975), quantile * (n_values / freedom if fitted_noise else 1) ** 0.5)
    distances = np.tile(scores * fit.errors * fit.optimism, (2, 1))
    if 6 * comparison.n_copies >= MANY_SETS:
        for side, index in np.ndindex(*distances.shape):
            distances[side, index] = _limit(comparison, estimate, index, side, scores[index], of_spread, seed)
    return distances / quantile, float(freedom)


def _limit(
    comparison: Comparison, estimate: Estimate, index: int, side: int, wanted: float, of_spread: np.ndarray, seed: int
) -> float:
    """How far one parameter can go before its test has the score `wanted`, by regula falsi.

    The other parameters follow their profile, which is taken to be a parabola.
    """
    fit, box, sign = estimate.linearisation, comparison.simulator.box, 2 * side - 1
    error, room = fit.errors[index], abs(box[side, index] - estimate.point[index])
    along, bend = fit.root @ fit.root[index] / error**2, np.zeros(len(fit.point))
    distance, near, far = min(wanted * error, room), (0.0, 0.0), (np.inf, np.inf)
    for _ in range(_MOST_TRIALS if room > 0 and comparison.simulator.calls_left >= _MOST_TRIALS else 0):
        point = (estimate.point + sign * distance * along + distance**2 * bend).clip(*box)
        if not (values := [fit.moments(sets) for sets in comparison.replicates(point, MANY_SETS, seed)]):
            break
        shifts = fit.weigh(fit.moments.observed - np.vstack(values)) @ fit.gain.T
        back = shifts.mean(0)
        score = max(-sign * back[index] / (shifts[:, index].std() + 1e-3 * min(error, distance)), 1e-3)
        aside = (back - along * back[index]) * ~of_spread  # a wider noise would only hide the misfit
        off_profile = np.linalg.norm(np.linalg.solve(fit.root, aside))
        bend += aside / distance**2 * min(1.0, 10 / (off_profile + 1e-12))
        if off_profile > 2:  # the test means little there
            continue
        near, far = ((distance, score), far) if score < wanted else (near, (distance, score))
        if far[0] < np.inf:
            distance = near[0] + (far[0] - near[0]) * max(0.2, (wanted - near[1]) / (far[1] - near[1]))
        else:
            distance = min(distance * min(4, (wanted / score) ** 1.3), room)
        if abs(score / wanted - 1) < 0.05 or near[0] == room:
            break
    return distance
