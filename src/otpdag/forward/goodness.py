"""Does the fitted model explain the data? A parametric bootstrap answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import rankdata

from otpdag.forward.calls import SimulatorError
from otpdag.forward.linearisation import Linearisation, Weighting
from otpdag.forward.moments import Moments


@dataclass(frozen=True)
class Check:
    """`p_value` is the share of the model's own data sets that it fits at least as badly as it does the data.

    `worst` names the columns, and the pairs of columns, that it fits worst.
    """

    statistic: float
    p_value: float
    worst: list[Any]
    picture: tuple[Any, ...] = field(repr=False)  # a function of `pictures`, by name, and its data

    @property
    def figure(self) -> Any:
        """The data against the model's draws."""
        from otpdag.forward import pictures

        return getattr(pictures, self.picture[0])(*self.picture[1:], self.p_value)

    def plot(self, path: Any = None) -> Any:
        """`figure`, also written to `path` if that is given."""
        figure = self.figure
        if path is not None:
            figure.savefig(path)
        return figure


def check_fit(
    moments: Moments,
    replicates: Iterable[np.ndarray],
    n_sets: int,
    fit: Linearisation | None = None,
    box: Any = None,
    new_share: float | None = None,
) -> Check:
    """Rank the data among `n_sets` data sets of the model, by the least p-value of the moments' tests.

    The data's cost is low because the parameters were fitted to them, so each simulated set is fitted too, on the
    linearisation and within the `box`. New rows, of which there are `new_share` times as many as were fitted, are not.
    The simulated sets then bear the error of the estimate. Without a linearisation, neither is allowed for.
    """
    values, shown = [moments.observed], list[np.ndarray]()
    for sets in replicates:
        values += [*moments(sets)]
        shown += [*sets] * (len(shown) * sets[0].size < 10**7)
    if len(values) <= n_sets / 2:
        raise SimulatorError(f"Most calls at the estimate fail: only {len(values) - 1} of {n_sets} data sets came.")
    changes = np.array(values[: n_sets + 1]) - np.mean(values[1:], 0)
    if fit is None:
        changes -= changes.mean(0)
        residuals = Weighting(moments, moments.observed, changes, changes[:0])(changes)
    elif new_share is None:
        residuals = fit.residuals(fit.weigh(changes), box)
    else:
        residuals = fit.weigh(changes)
        residuals[1:] -= np.roll(residuals[1:] @ fit.gain.T, 1, 0) * new_share**0.5 @ fit.jacobian
    tests = np.array(moments.tests(residuals))
    # Standard scores part the sets that lead in one test each.
    standard = (tests - tests.mean(1, keepdims=True)) / (tests.std(1, keepdims=True) + 1e-300)
    least = (rankdata(-tests, "max", axis=1) - 0.01 * np.tanh(standard / 9)).min(0)
    p_value = float((least <= least[0]).mean())
    return Check(float(tests[0, 0]), p_value, _worst(moments, residuals), moments.picture(np.array(shown)))


def _worst(moments: Moments, residuals: np.ndarray) -> list[Any]:
    """By the data's cost over the model's usual one. A pair counts for what its own columns do not explain."""
    costs: dict[Any, Any] = {}
    for index, label in enumerate(moments.labels):
        costs[label] = costs.get(label, 0) + np.square(residuals[:, moments.owners == index]).sum(1)
    excess = {label: (cost[0] - cost[1:].mean()) / (cost[1:].std() + 1e-12) for label, cost in costs.items()}
    own = {
        label: score - max(0, *(excess.get(name, 0) for name in label)) if isinstance(label, tuple) else score
        for label, score in excess.items()
    }
    return sorted(own, key=lambda label: -own[label])[:3]
