"""What kind of data a simulator has been given, and for a series, how many steps to compare at once."""

import numpy as np
from scipy import stats
from scipy.linalg import solve_toeplitz

from otpdag.errors import InputError
from otpdag.simulator.kinds import UsersSimulator

LEAST_ROWS = 10  # for their quantiles to be worth comparing
_LEAST_WINDOW, _SHORT_WINDOW, _WIDEST = 3, 10, 30  # in steps, and the last in steps × columns; more add noise
_SEASONAL = 30  # the deviance that one far lag must explain


def setting_of(simulator: UsersSimulator, rows: np.ndarray, series: bool, own_divergence: bool) -> tuple[str, bool]:
    """The setting, and whether the simulator has any noise, which takes a few calls to see."""
    usual = "design" if simulator.inputs is not None else "series" if series else "rows"
    usual = "runs" if usual == "rows" and len(rows) < LEAST_ROWS else usual
    if own_divergence and usual in ("design", "runs"):
        raise InputError(
            f"A divergence compares {LEAST_ROWS} or more rows of one distribution. Leave it unset for these data."
        )
    if own_divergence or (draws := _draws_if_fixed(simulator, len(rows))) is None:
        return usual, True
    if usual == "rows" and not dependence(rows) and (draws != draws[0]).any():
        # They may be independent rows from a fixed seed. A curve with a row for each of its times has no other length.
        (longer,) = simulator.draw_many(simulator.start[None], 2 * len(rows), [0])
        if longer is not None:
            return usual, False
        simulator.failures.clear()
    return "curve", False


def _draws_if_fixed(simulator: UsersSimulator, n_rows: int) -> np.ndarray | None:
    """Some draws, unless a call gives others under another seed."""
    points, fixed = simulator.start + np.outer([0, 0.21, -0.33], np.isfinite(simulator.box[0])), None
    for point in points[: int(min(len(points), simulator.calls_left // 20))]:
        first, second = simulator.draw_many(np.stack([point, point]), n_rows, [0, 1])
        if first is not None and second is not None and not np.array_equal(fixed := first, second):
            return None
    if fixed is not None and simulator.inputs is None and n_rows < LEAST_ROWS:  # a few coins may agree by chance
        (many,) = simulator.draw_many(points[:1], 50, [2])
        return None if many is not None and (many != many[0]).any() else fixed
    return fixed


def dependence(rows: np.ndarray) -> float:
    """The greatest correlation of a column with its own past, if that is plain beyond chance; otherwise 0."""
    correlations = np.abs(_autocorrelations(rows, 4)[:, 1:])
    least = stats.norm.isf(1e-4 / correlations.size) / len(rows) ** 0.5
    return float(correlations.max()) * (
        correlations.max() > max(least, 0.15) or correlations[:, 0].mean() > max(0.7, least / 2)
    )


def window_length(steps: np.ndarray) -> int:
    """One more than the best order of an autoregression of any column's ranks or of their distance from the middle.

    A window stays short, unless one far lag, such as a season's, tells much that the nearer ones do not.
    """
    longest = max(2, min(_WIDEST // steps.shape[1], len(steps) // 10))
    orders = []
    for by_lag in _autocorrelations(steps, longest):
        left = [
            1 - solve_toeplitz(by_lag[:order], by_lag[1 : order + 1]) @ by_lag[1 : order + 1]
            for order in range(1, longest)
        ]
        criteria = len(steps) * np.log(np.clip([1, *left], 1e-9, None)) + 4 * np.arange(longest)
        seasons = np.flatnonzero(np.diff(criteria) < -_SEASONAL) + 1
        orders += [np.argmin(criteria[:_SHORT_WINDOW]), *seasons]
    return min(longest, max(_LEAST_WINDOW, int(max(orders)) + 1))


def _autocorrelations(rows: np.ndarray, n_lags: int) -> np.ndarray:
    """(2 × columns, n_lags), from lag 0."""
    ranks = stats.rankdata(rows, axis=0) - (len(rows) + 1) / 2
    series = np.hstack([ranks, np.abs(ranks) - np.abs(ranks).mean(0)])
    products = np.array([(series[lag:] * series[: max(0, len(rows) - lag)]).sum(0) for lag in range(n_lags)])
    products[0] += 1e-6
    return (products / products[0]).T
