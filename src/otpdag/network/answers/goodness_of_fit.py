"""What a graph's draws say of its fit: its outliers, a test of fit, and standard errors that need no likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from otpdag.core.families.base import Variable
from otpdag.errors import InputError
from otpdag.fit.information import Uncertainty, delta_errors
from otpdag.forward import outliers
from otpdag.forward.goodness import Check, check_fit
from otpdag.forward.refinement import MOST_PARAMETERS
from otpdag.network.answers.parameters import readings
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.problem import repeated
from otpdag.network.fitting.simulation import GraphSimulator

_MOST_REFITTED = 100  # parameters; with more, a check does not allow for their fit


def outlier_mask(fit: Callable[[np.ndarray], tuple[Network, Tensor]], n_rows: int) -> np.ndarray:
    """By partial transport. From the rows to keep, `fit` gives a model and all the rows in its units."""

    def residuals_after(kept: np.ndarray) -> np.ndarray:
        network, rows = fit(kept)
        drawn, has_inputs = GraphSimulator(network, rows), bool(network.graph.inputs)
        numbers = [not network.variables[name].size for name in drawn.columns]  # a label is never far
        sets = np.concatenate([*drawn.comparison.replicates(drawn.start, outliers.sets_needed(has_inputs), 0)])
        return outliers.residuals(drawn.data * numbers, sets * numbers, has_inputs)

    return outliers.outliers(residuals_after, n_rows)


def check_graph(network: Network, rows: Tensor, n_sets: int, fitted_rows: float | None) -> Check:
    """`fitted_rows` counts the rows of the fit, if these are others. Fractional weights are rounded at random."""
    counts = (rows[:, -1] + rows.new_tensor(np.random.default_rng(0).random(len(rows)))).long()
    if counts.sum() < 10:
        raise InputError("check needs ten rows or more, where a row of weight w counts as w.")
    drawn = GraphSimulator(network, rows.repeat_interleave(counts, 0), every_pair=True)
    comparison, new_share = drawn.comparison, fitted_rows and len(drawn.data) / fitted_rows
    fit = drawn.refined(0, stay=True, rough=True).linearisation if 0 < len(drawn.start) <= _MOST_REFITTED else None
    moments = fit.moments if fit else comparison.moments(drawn.draw(drawn.start, len(drawn.data), 0)[None])
    check = check_fit(moments, comparison.replicates(drawn.start, n_sets, 0), n_sets, fit, drawn.box, new_share)
    name, *standardised, columns = check.picture
    variables = [network.variables[column] if column in network.reals else Variable() for column in columns]
    centres, scales = np.transpose([(variable.centre, variable.scale) for variable in variables])
    return replace(check, picture=(name, *(centres + scales * values for values in standardised), columns))


def transport_errors(network: Network, rows: Tensor) -> pd.DataFrame:
    """Of the estimate by forward transport, from its sandwich covariance."""
    n_rows = float(rows[:, -1].sum())
    drawn = GraphSimulator(network, repeated(rows, n_rows))
    if not 0 < len(drawn.start) <= MOST_PARAMETERS:
        raise InputError(f"Errors by transport take 1 to {MOST_PARAMETERS} parameters, not {len(drawn.start):,}.")
    fit = drawn.refined(0, stay=True).linearisation
    axes, spreads, _ = np.linalg.svd(fit.root / fit.widest[:, None])
    unknown = np.where(np.abs(axes) > 0.1, axes, 0)[:, spreads > 2]  # the rest is the noise of the slopes
    covariance = axes * np.where(spreads > 2, 0, (fit.optimism * spreads) ** 2) @ axes.T * len(drawn.data) / n_rows
    steps, edge = 1e-5 * fit.widest, np.zeros(len(drawn.start), bool)
    known = Uncertainty(drawn.coordinates, steps, 1 / fit.widest, edge, *map(sparse.csr_array, (covariance, unknown)))
    return delta_errors(readings(drawn.network), known).assign(df=len(fit.noise) - 1.0)
