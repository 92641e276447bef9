"""Maximum likelihood by other means, to hold a fit against."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.differentiate import hessian
from scipy.optimize import minimize


def standard_errors_away(log_likelihood: Callable[..., float], estimates: dict[str, Any]) -> dict[str, float]:
    """How far each estimate lies from the maximum, in its standard errors."""
    ours = np.array([*estimates.values()], float)

    def loss(relative: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(lambda point: -log_likelihood(*(point * ours)), 0, relative)

    best = minimize(loss, np.ones(len(ours)), method="Nelder-Mead").x
    errors = np.linalg.inv(hessian(loss, best, initial_step=0.02, order=2, maxiter=1).ddf).diagonal() ** 0.5
    return {
        f"{name}, in standard errors": away for name, away in zip(estimates, np.abs(1 - best) / errors, strict=True)
    }
