"""Exact optimal transport on the CPU, by POT's network simplex (Bonneel et al. 2011; Flamary et al. 2021)."""

import warnings

import numpy as np
import torch
from torch import Tensor

from otpdag.ot.problem import Solution, TransportError, checked_marginals, envelope
from otpdag.ot.sinkhorn import annealed, sinkhorn_updates, standardised

# The simplex compares costs to about 1e-15 of the largest one. Where the largest exceeds a cost that the plan pays by
# this factor, the plan is checked for optimality, which takes another pass over the costs.
_RESOLVABLE_RANGE = 1e10
# From this many columns for each row on, Sinkhorn first estimates the potentials. That makes the simplex three times as
# fast.
_WARM_START_RATIO = 8
# The values of ε for that estimate, and the updates at each. They affect only the time, and not the optimal cost.
_WARM_START_EPSILONS, _WARM_START_UPDATES = (0.2, 0.05, 0.015), 10


def exact(
    cost: Tensor, source: Tensor | None = None, target: Tensor | None = None, max_iterations: int = 1_000_000
) -> Solution:
    """min ⟨plan, cost⟩ over plans with the given marginals.

    Shapes: cost (..., n, m), source (..., n), target (..., m).
    """
    on_host, (n, m), given = cost.detach().cpu(), cost.shape[-2:], (source, target)
    source, target = checked_marginals(on_host, *(None if weights is None else weights.cpu() for weights in given))
    costs, sources, targets = on_host.reshape(-1, n, m), source.detach().reshape(-1, n), target.detach().reshape(-1, m)
    guesses = (
        _warm_start(costs, sources, targets)
        if m >= _WARM_START_RATIO * n > _WARM_START_RATIO
        else torch.zeros_like(sources)
    )
    plans, potentials = np.empty(costs.shape, costs.numpy().dtype), np.empty((len(costs), n + m))
    arrays = [tensor.contiguous().numpy() for tensor in (sources, targets, costs, guesses)]
    for index, (a, b, matrix, guess) in enumerate(zip(*arrays, strict=True)):
        plans[index], potentials[index, :n], potentials[index, n:] = _solve(a, b, matrix, guess, max_iterations)
    plan, duals = torch.from_numpy(plans).to(cost).view(cost.shape), torch.from_numpy(potentials).split([n, m], 1)
    pairs = [
        (checked.to(cost.device), dual.reshape(checked.shape).to(cost.device))
        for weights, checked, dual in zip(given, (source, target), duals, strict=True)
        if weights is not None
    ]
    return Solution(envelope((plan * cost).sum((-2, -1)), *pairs).to(cost.dtype), plan)


def solve_on_device(cost: Tensor, target: Tensor | None = None) -> Solution:
    """Exact transport, except for a batch of problems on a GPU, which gets annealed Sinkhorn.

    The GPU would stand idle while the simplex solved the problems one by one on the CPU.
    """
    return exact(cost, target=target) if cost.is_cpu or cost.ndim == 2 else annealed(cost, target)


def _warm_start(costs: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Estimate the row potentials of all problems at once, by Sinkhorn's algorithm."""
    (unit_costs, _, spread), sources, targets = standardised(costs), sources.to(costs), targets.to(costs)
    potential = torch.zeros_like(sources)
    for epsilon in _WARM_START_EPSILONS:
        potential = sinkhorn_updates(potential, unit_costs, sources, targets, epsilon, _WARM_START_UPDATES)
    guess = (potential.double() * spread + costs.mean(-1, dtype=torch.float64)).nan_to_num(0, 0, 0)
    return guess - guess.amin(-1, keepdim=True)


def _solve(
    source: np.ndarray, target: np.ndarray, cost: np.ndarray, guess: np.ndarray, max_iterations: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    import ot  # slow to import, and most methods never need it

    # POT answers 0, with only a warning, to negative costs and to too few iterations.
    shifted = cost.astype(np.float64) - cost.min()
    reduced = shifted - guess[:, None]
    column_minima = reduced.min(0) if guess.any() else 0  # no constant of a row or a column changes the plan
    with warnings.catch_warnings(action="ignore"):
        plan, log = ot.emd(source, target, reduced - column_minima, numItermax=max_iterations, log=True)
    if log["warning"] is not None:
        raise TransportError(f"Exact transport failed: {log['warning']}")
    u, v, paid = log["u"] + guess, log["v"] + column_minima, shifted[plan > 0]
    if paid.any() and shifted.max() > _RESOLVABLE_RANGE * paid[paid > 0].min():
        _check_optimal(shifted, plan, u, v)
    return plan, u, v


def _check_optimal(cost: np.ndarray, plan: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    """Raise unless the potentials certify the plan. With huge costs, rounding can leave a plan that is not optimal."""
    slack = cost - u[:, None] - v
    tolerance = 1e-6 * (plan * cost).sum()
    if max(np.abs(u).max(), np.abs(v).max()) * 1e-15 > tolerance or ((plan * slack).sum() - slack.min() > tolerance):
        raise TransportError(f"Costs up to {cost.max():.3g} span too wide a range to solve exactly.")
