"""Scores and posteriors of a fitted network. A row's answer never depends on the other rows."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from otpdag.models.network.custom import Custom
from otpdag.models.network.otp import CoupledNetwork, Posterior

_PARTICLES = 256
_ENTRIES_PER_BLOCK = 1_000_000


def simulates(network: CoupledNetwork) -> bool:
    return any(isinstance(each, Custom) and each.simulates for _, each in network.mechanisms.items())


def is_exact(network: CoupledNetwork, rows: Tensor) -> bool:
    return not network.plan(rows).sampled and not simulates(network)


@torch.no_grad()
def log_likelihoods(network: CoupledNetwork, rows: Tensor) -> Tensor:
    """log p(observed cells) of each row, in the user's units."""
    parts = []
    for posterior in _posteriors(network, rows):
        total = posterior.log_evidence
        for name in posterior.settled:
            atoms = posterior.atoms[name]
            total = total + (network.mechanisms[name](*atoms.parents).log_prob(atoms.value) * atoms.weight)[:, 0]
        parts.append(total)
    columns = network.columns(rows)
    jacobian = sum(
        (~columns[name].isnan()).double() * math.log(network.variables[name].scale) for name in network.reals
    )
    return torch.cat(parts) - jacobian


@torch.no_grad()
def hidden_posteriors(network: CoupledNetwork, rows: Tensor) -> dict[str, Tensor]:
    """For each hidden node, (rows, states) probabilities or (rows, 2) mean and standard deviation."""
    parts: dict[str, list[Tensor]] = {name: [] for name in network.graph.hidden}
    for posterior in _posteriors(network, rows):
        for name, found in parts.items():
            atoms = posterior.atoms[name]
            if network.variables[name].size:
                found.append(atoms.weight.flatten(1, -2).sum(1))
            else:
                mean, square = ((atoms.weight * atoms.value**power).flatten(1).sum(1) for power in (1, 2))
                found.append(torch.stack([mean, (square - mean**2).clamp_min(0).sqrt()], -1))
    return {name: torch.cat(found) for name, found in parts.items()}


def _posteriors(network: CoupledNetwork, rows: Tensor) -> Iterator[Posterior]:
    """Every row gets the same quasi-random particles, and a simulator the same noise."""
    plan = network.plan(rows)
    sobol = SobolEngine(max(1, len(network.proposed)), scramble=True, seed=0)
    uniform = sobol.draw(_PARTICLES, dtype=torch.float64).unsqueeze(0)
    per_row = max(plan.largest, len(network.variables)) * (_PARTICLES if plan.sampled else 1)
    for block in rows.split(1 if simulates(network) else max(1, _ENTRIES_PER_BLOCK // per_row)):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield network.posterior(block, uniform=uniform)
