"""Fits in threads of one process, which share torch's generator and the warning filters."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone


@pytest.mark.stops_early
def test_fits_in_threads_are_those_that_each_gives_alone(tasks):
    def fit(name):
        estimator, data = tasks[name]
        fitted = clone(estimator).set_params(method="otp_amortised", max_steps=8).fit(*data)
        return fitted.history_.to_numpy(), fitted._stored()[1]

    names = ["bars", "poisson", "network", "images"]
    alone, filters = list(map(fit, names)), warnings.filters.copy()
    with ThreadPoolExecutor(len(names)) as pool:
        np.testing.assert_equal(list(pool.map(fit, names)), alone)
    assert warnings.filters == filters
