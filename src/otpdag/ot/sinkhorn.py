"""Entropic optimal transport by Sinkhorn's algorithm (Cuturi 2013), batched on the device of the cost.

POT's `solve_batch` is not used: at its defaults it gave 0.50 where the exact value is 0.05, and it cannot anneal ε.
"""

import numpy as np
import torch
from torch import Tensor

from otpdag.ot.problem import Solution, TransportError, checked_marginals, envelope

# The updates between two checks of convergence. More save checks, which wait for the device, but overshoot further.
_UPDATES = 40
# The values of ε in `annealed`, in standard deviations of the costs, and the updates at each. A smaller last ε comes
# closer to exact transport, but needs more updates.
_ANNEALED_EPSILONS, _ANNEALED_UPDATES = np.geomspace(0.3, 0.01, 10), 30


def sinkhorn_updates(
    potential: Tensor, cost: Tensor, source: Tensor, target: Tensor, epsilon: float, n_updates: int
) -> Tensor:
    """The row potential after `n_updates` Sinkhorn updates. Shapes: (..., n), (..., n, m), (..., n), (..., m).

    The given potential is absorbed into the kernel (Schmitzer 2019), so the updates are stable without logarithms.
    """
    kernel, floor = ((potential.unsqueeze(-1) - cost) / epsilon).softmax(-2), torch.finfo(cost.dtype).tiny ** (1 / 3)
    source, target = source.unsqueeze(-2), target.unsqueeze(-2)
    rows = torch.ones_like(source)
    for _ in range(n_updates):
        rows = (source / ((target / (rows @ kernel)) @ kernel.mT)).nan_to_num().clamp(floor, 1 / floor)
    return potential + epsilon * rows.squeeze(-2).log()


def sinkhorn(
    cost: Tensor,
    source: Tensor | None = None,
    target: Tensor | None = None,
    *,
    epsilon: float,
    tolerance: float = 1e-6,
    max_iterations: int = 1000,
) -> Solution:
    """min ⟨plan, cost⟩ + ε KL(plan ‖ source ⊗ target). Shapes: cost (..., n, m), source (..., n), target (..., m)."""
    if not epsilon > 0:
        raise TransportError(f"Sinkhorn needs a positive epsilon, not {epsilon}.")
    source, target = checked_marginals(cost, source, target)
    with torch.no_grad():
        costs = cost.double()
        potential = costs.amin(-1)
        for _ in range(max_iterations):
            potential = sinkhorn_updates(potential, costs, source, target, epsilon, _UPDATES)
            plan, g = _plan(potential, costs, target, epsilon)
            if (plan.sum(-1) - source).abs().sum(-1).max() < tolerance:
                break
        else:
            raise TransportError(f"Sinkhorn did not converge in {max_iterations} iterations; raise epsilon.")
        f = -epsilon * ((g.unsqueeze(-2) - costs) / epsilon + target.log().unsqueeze(-2)).logsumexp(-1)
        dual = (f * source).sum(-1) + (g * target).sum(-1)
    value = envelope(dual, (cost, plan), (source, f), (target, g))
    return Solution(value.to(cost.dtype), plan.to(cost.dtype))


def annealed(cost: Tensor, target: Tensor | None = None) -> Solution:
    """Nearly exact transport, by a fixed number of updates as ε falls, so that nothing waits for the device.

    The source is uniform; a NaN cost gives a NaN value. Shapes: cost (..., n, m), target (..., m).
    """
    target = cost.new_full(cost.mT.shape[:-1], 1 / cost.shape[-1]) if target is None else target
    with torch.no_grad():
        unit_costs, column_means, spread = standardised(cost)
        source = cost.new_full(cost.shape[:-1], 1 / cost.shape[-2])
        potential = torch.zeros_like(source)
        for epsilon in _ANNEALED_EPSILONS.tolist():
            potential = sinkhorn_updates(potential, unit_costs, source, target, epsilon, _ANNEALED_UPDATES)
        plan, g = _plan(potential, unit_costs, target, epsilon)
    return Solution(envelope((plan * cost).sum((-2, -1)), (target, g * spread + column_means)), plan)


def standardised(cost: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centre and scale the costs, which leaves the optimal plans unchanged.

    Returns the new costs, the column means (..., m) that were subtracted, and the standard deviation (..., 1).
    """
    centred = cost - cost.mean(-1, keepdim=True)
    column_means = centred.mean(-2)
    centred -= column_means.unsqueeze(-2)
    spread = centred.flatten(-2).norm(dim=-1, keepdim=True).clamp_min(1e-30) / cost.shape[-2:].numel() ** 0.5
    return centred.div_(spread.unsqueeze(-1)), column_means, spread


def _plan(potential: Tensor, cost: Tensor, target: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """The plan that meets `target` under the rows' potential, and the columns' potential."""
    logits = (potential.unsqueeze(-1) - cost) / epsilon
    return logits.softmax(-2) * target.unsqueeze(-2), -epsilon * logits.logsumexp(-2)


def scaling_step(potential: Tensor, usage: Tensor, target: Tensor, eta: float, epsilon: float) -> Tensor:
    """One Sinkhorn update of a potential whose marginal is held softly, by η KL(usage ‖ target).

    `usage` is the marginal of the plan that `potential` gave. The potential is in units of cost and is
    subtracted from it (Chizat et al. 2018). Shapes: all (K,).
    """
    shortfall = (target / usage.clamp_min(1e-3 * target)).log()
    return eta / (eta + epsilon) * (potential + epsilon * shortfall)
