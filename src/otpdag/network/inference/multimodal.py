"""Hidden numbers that reach a user's own mechanisms, and so may have a posterior of several modes."""

from collections.abc import Callable

import networkx as nx
import torch
from torch import Tensor

from otpdag.core.seeding import seeded
from otpdag.fit.coordinates import count_parameters
from otpdag.forward.refinement import MOST_PARAMETERS
from otpdag.network.declaring.model import Network
from otpdag.network.inference import smc
from otpdag.network.inference.coupling import Particles, Plan, RowCoupling


def is_curved(network: Network, plan: Plan) -> bool:
    graph, declared = network.graph, network.dag.declared
    hidden = [name for name in plan.sampled if not graph[name].observed]
    return any(declared[child].mechanism is not None for name in hidden for child in nx.descendants(graph.arcs, name))


def begins_forward(network: Network, plan: Plan) -> bool:
    """Whether the default fit should: where a posterior may have several modes, or there is no likelihood."""
    drawing = [name for name, mechanism in network.mechanisms.items() if getattr(mechanism, "simulates", False)]
    if set(network.graph.hidden) & network.with_ancestors(drawing):
        return True
    return is_curved(network, plan) and count_parameters(network.mechanisms.members) <= MOST_PARAMETERS


def suits_particles(network: Network, plan: Plan) -> bool:
    """They need a likelihood, and take steps on the real line."""
    return is_curved(network, plan) and not network.simulates and set(plan.sampled) <= set(network.reals)


class Unknowns:
    """The sampled nodes of some rows, as the points (nodes, rows, particles) of `smc`."""

    def __init__(self, network: Network, coupling: RowCoupling, rows: Tensor, laws: Tensor) -> None:
        """`laws` are from `prior_moments`."""
        plan, columns = coupling.plan(network, rows), network.columns(rows)
        self.names = coupling.proposed
        known = torch.stack([columns[name] for name in self.names]).unsqueeze(-1)
        self.centres, self.spreads = laws[0].where(known.isnan(), known), laws[1] * known.isnan()
        self.log_joint: Callable[[Tensor], Tensor] = lambda points: coupling.log_joint(
            network, plan, columns, self._named(points, plan)
        )
        self.plan = plan

    def annealed(self, n_particles: int, n_moves: int) -> tuple[Tensor, Tensor]:
        return smc.anneal(self.log_joint, self.centres, self.spreads, n_particles, n_moves)

    def moved(self, points: Tensor, n_moves: int) -> Tensor:
        return smc.move(self.log_joint, points, self.centres, self.spreads, n_moves)

    def particles(self, points: Tensor, log_evidence: Tensor | float = 0.0) -> Particles:
        """They follow the posterior itself, and so have equal weights."""
        return self._named(points, self.plan), (self.log_joint(points).T - log_evidence).T

    def _named(self, points: Tensor, plan: Plan) -> dict[str, Tensor]:
        return {name: values for name, values in zip(self.names, points, strict=True) if name in plan.sampled}


def prior_moments(network: Network, names: list[str]) -> Tensor:
    """Each node's mean and standard deviation, (2, nodes, 1, 1), with any inputs at their centres."""
    like = next(network.buffers())
    with seeded(0):
        inputs = {name: network.known(name, like.new_zeros(1, dtype=torch.float64)) for name in network.graph.inputs}
        draws = network.sample(4000, inputs)
    spreads, means = torch.std_mean(torch.stack([draws[name].double() for name in names]), 1)
    return torch.stack([means * (means.abs() > 0.06 * spreads), spreads * (1 + bool(inputs))])[..., None, None]
