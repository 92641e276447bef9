"""Samples a posterior of any number of modes, without training, by sequential Monte Carlo (Del Moral et al. 2006).

Each row has a population of particles. They begin as Normal draws, and are tempered towards the row's posterior by
resampling and Metropolis moves. All rows share their random numbers, so no row's answer depends on the others.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LogJoint = Callable[[Tensor], Tensor]  # (nodes, rows, particles) -> (rows, particles)
# More stages track a sharp posterior more closely, and each costs a round of moves.
_INVERSE_TEMPERATURES = torch.logspace(-3.3, 0, 14).tolist()


def anneal(
    log_joint: LogJoint, centres: Tensor, spreads: Tensor, n_particles: int, n_moves: int
) -> tuple[Tensor, Tensor]:
    """Return particles from each row's posterior, and an estimate of its log-evidence.

    They start from Normal distributions with these `centres` and `spreads`, both (nodes, rows, 1). A known value has a
    spread of 0.
    """

    def log_start(points: Tensor) -> Tensor:
        terms = ((points - centres) / spreads).square() / -2 - (spreads * math.sqrt(2 * math.pi)).log()
        return terms.where(spreads > 0, 0).sum(0)

    points = centres + spreads * torch.randn(len(centres), 1, n_particles).to(centres)
    joint, evidence, before = log_joint(points), 0.0, 0.0
    for beta in _INVERSE_TEMPERATURES:
        log_weights, before = (beta - before) * (joint - log_start(points)), beta
        evidence = evidence + log_weights.logsumexp(1) - math.log(n_particles)
        positions = (torch.arange(n_particles) + torch.rand(())).to(joint) / n_particles
        chosen = torch.searchsorted(log_weights.softmax(1).cumsum(1), positions.expand_as(joint).contiguous())
        chosen = chosen.clamp_max(n_particles - 1)
        points, joint = points.gather(2, chosen.expand_as(points)), joint.gather(1, chosen)
        for _ in range(n_moves):
            proposed = _proposed(points, centres, spreads, 0.03 / beta**0.5, shared=True)
            proposed_joint = log_joint(proposed)
            gain = beta * (proposed_joint - joint) + (1 - beta) * (log_start(proposed) - log_start(points))
            taken = torch.rand(1, n_particles).to(joint).log() < gain
            points, joint = proposed.where(taken, points), proposed_joint.where(taken, joint)
    return points, torch.as_tensor(evidence)


def move(log_joint: LogJoint, points: Tensor, centres: Tensor, spreads: Tensor, n_moves: int) -> Tensor:
    """Take Metropolis steps, so that particles can follow a model that is being trained."""
    joint = log_joint(points)
    for _ in range(n_moves):
        proposed = _proposed(points, centres, spreads, 0.03, shared=False)
        taken = torch.rand_like(joint).log() < (proposed_joint := log_joint(proposed)) - joint
        points, joint = proposed.where(taken, points), proposed_joint.where(taken, joint)
    return points


def _proposed(points: Tensor, centres: Tensor, spreads: Tensor, least: float, shared: bool) -> Tensor:
    """Propose a move of some of the nodes: a random step of any scale from `least` up, or a reflection.

    A reflection about the centre is often where another mode lies. With `shared`, all rows use the same random numbers.
    """
    shape = len(points), 1 if shared else points.shape[1], points.shape[2]
    length, kind = torch.rand(2, *shape[1:], dtype=points.dtype, device=points.device)
    draws = torch.rand(shape, dtype=points.dtype, device=points.device)
    chosen = (draws < 0.3) | (draws == draws.amin(0))
    steps = spreads * torch.randn_like(draws) * 2 * (min(least, 0.5) / 2) ** length
    return torch.where(kind < 0.2, 2 * centres - points, points + steps).where(chosen, points)
