"""`robust=True`, by partial transport: the rows that are dearer to move onto the model than to leave where they are.

This is transport at a truncated cost (Mukherjee et al. 2021), solved exactly as an assignment problem. It alternates
with fits to the other rows, from several trimmed starts, like the concentration steps of least trimmed squares.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from otpdag.forward.projections import Projections
from otpdag.ot.line import sorted_transport

_CAPACITY = 4  # draws for each row, so that the model may supply a region with four times its own mass
_BLOCK = 256  # rows that are assigned together; the time for a block is cubic
_AS_GOOD = 1.6  # the ratio of two transport costs that chance explains


def sets_needed(has_inputs: bool) -> int:
    """With inputs, they must also show each row's own centre and spread."""
    return 40 if has_inputs else 2 * _CAPACITY


def outliers(residuals_after: Callable[[np.ndarray], np.ndarray], n_rows: int) -> np.ndarray:
    """The outlier mask. `residuals_after` fits the rows of a mask, and returns `residuals` for all of them.

    A fit to all rows may have widened to take the outliers in, or have given them a class. So unless it explains its
    rows, fits also begin from the central rows alone. Of those that explain their rows, the one that keeps most wins.
    """
    known: dict[bytes, np.ndarray] = {}

    def after(kept: np.ndarray) -> np.ndarray:
        if kept.tobytes() not in known:
            known[kept.tobytes()] = residuals_after(kept)
        return known[kept.tobytes()]

    distances, results = np.linalg.norm(after(np.ones(n_rows, bool))[0], axis=1), []
    for trimmed in (0, 0.12, 0.3):
        kept = distances <= np.quantile(distances, 1 - trimmed)
        for _ in range(3):
            before, kept = kept, ~unmatched(after(kept))
            if (before == kept).all():
                break
        results.append((kept, _misfit(after(kept)[:, kept])))
        if (least := min(misfit for _, misfit in results)) <= _AS_GOOD:
            break
    return ~max((kept for kept, misfit in results if misfit <= _AS_GOOD * least), key=np.sum)


def residuals(rows: np.ndarray, sets: np.ndarray, has_inputs: bool) -> np.ndarray:
    """The data and then eight of the model's data sets (9, n, d), whitened, and net of what the inputs explain."""
    values = np.concatenate([rows[None], sets[: 2 * _CAPACITY]])
    if has_inputs:
        centres = np.median(sets, 0)
        spreads = np.abs(sets - centres).mean(0)
        values = (values - centres) / (spreads + 0.1 * spreads.mean(0) + 1e-300 + ~spreads.any(0))
    values = np.where(np.isnan(rows), 0, values)
    projections = Projections(np.concatenate(values[1:]))
    projections.scale *= 2  # so that asinh leaves a light tail alone, and a row beyond it stays far
    return 2 * projections(torch.tensor(values)).numpy()


def unmatched(values: np.ndarray) -> np.ndarray:
    """The rows that partial transport leaves in place, given `residuals`. None, if those were more than half.

    Leaving a row costs a little more than the longest move that a data set of the model itself needs.
    """
    rows, draws, own = values[0], values[1 : _CAPACITY + 1], values[_CAPACITY + 1 :][: 1 + _BLOCK // len(values[0])]
    price = 0.75 + max((_moves(points, draws, np.inf).max() for points in own), default=np.inf)
    moves = _moves(rows, draws, price)
    if (left := moves >= price).any():  # the model may have spared a few draws for the members of a crowd
        left |= KDTree(rows[left]).query(rows)[0] < moves - price / 4
    return left & (left.mean() <= 0.5)


def _moves(rows: np.ndarray, draws: np.ndarray, price: float) -> np.ndarray:
    """How far each row moves in the cheapest assignment to the draws (copies, n, d), if `price` caps each move."""
    moves = np.zeros(len(rows))
    for block in np.array_split(np.random.default_rng(0).permutation(len(rows)), -(-len(rows) // _BLOCK)):
        distances = cdist(rows[block], np.concatenate(draws[:, block])).clip(max=price)
        moves[block] = distances[linear_sum_assignment(distances**2)]
    return moves


def _misfit(values: np.ndarray) -> float:
    """Sliced W₁ from the data to the model, over that between two of the model's own data sets."""
    lines = Projections(values[0]).projected(torch.tensor(values))
    between = sorted_transport(lines[1:], lines[1:].roll(1, 0), 1).mean().clamp_min(1e-12)
    return max(1.0, float(sorted_transport(lines[0], lines[1:], 1).mean() / between))
