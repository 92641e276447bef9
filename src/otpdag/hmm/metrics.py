"""Matches estimated Poisson rates to the true ones, so that they can be compared."""

import numpy as np


def match_rates(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """The estimates in the order of the true rates. On a line, matching by rank is optimal."""
    return np.sort(estimate)[np.argsort(np.argsort(truth))]
