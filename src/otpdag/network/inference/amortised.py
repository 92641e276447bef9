"""The backward map of `otp_amortised` for any graph: one neural network, from a row to all that is unknown in it.

This is amortised inference with a mean-field family, as in the variational autoencoder (Kingma & Welling 2014).
"""

import math
from copy import deepcopy
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.model import BackwardMap, ByNode, Weights
from otpdag.core.networks import MakeNetwork, build_network
from otpdag.core.relaxations import gaussian, one_hot_draw
from otpdag.errors import NotApplicableError
from otpdag.network.declaring.model import Network
from otpdag.network.inference.coupling import MAX_JOINT_STATES
from otpdag.network.inference.proposal import in_range

_UNIT_GAUSSIAN_ENTROPY = (1 + math.log(2 * math.pi)) / 2
# The least log-probability that the initial clusters give a state. A lower one would take longer to correct.
_UNLIKELIEST = -25.0


class JointMap(BackwardMap):
    """Given the row, the unknowns are independent. Each is categorical, Gaussian or, for a count, log-normal.

    A node's cost is summed over the states of its discrete unknowns, and uses one draw of the continuous ones. The
    push-forward constraint applies to all hidden nodes together. Every term is a mean over rows.
    """

    def __init__(self, network: Network, rows: Tensor, backward: MakeNetwork) -> None:
        super().__init__()
        graph, gaps = network.graph, dict(zip(network.variables, rows.isnan().any(0).tolist(), strict=False))
        leaves = network.leaves()
        self.unknown = [name for name in network.variables if gaps[name] and name not in leaves]
        self.ancestry = network.with_ancestors(graph.hidden)
        n_inputs, n_outputs = (sum(map(network.width, names)) for names in (graph.observed, self.unknown))
        self.network = build_network(backward, n_inputs, n_outputs).double() if self.unknown else None
        self.scopes = {
            node.name: [
                member for member in (*node.parents, node.name) if member in self.unknown and network.sizes[member]
            ]
            for node in graph
        }
        for name, scope in self.scopes.items():
            if math.prod(network.sizes[scoped] for scoped in scope) > MAX_JOINT_STATES:
                raise NotApplicableError(
                    f"The unknown parents of {name!r} have over {MAX_JOINT_STATES:,} joint states."
                )
        # The network only corrects the logits that the initial clusters give a hidden class, so it starts from those.
        self.shown_by = {
            name: [child for child in graph.arcs[name] if _is_plain_child(network, child, name, gaps)]
            for name in self.unknown
            if network.sizes[name] and not graph[name].observed
        }
        starts = {
            child: deepcopy(network.mechanisms[child]) for children in self.shown_by.values() for child in children
        }
        self.clusters = ByNode(starts).requires_grad_(False)

    def _hint(self, name: str, network: Network, columns: dict[str, Tensor], values: dict[str, Tensor]) -> Tensor:
        """A hidden class's log-probabilities under the initial clusters, which the network then corrects."""
        logits = columns[name].new_zeros(len(columns[name]), network.sizes[name])
        for child in self.shown_by.get(name, ()):
            grid = network.grid(child, [name], values)
            logs = self.clusters[child](*network.parents(child, grid)).log_prob(grid[child])
            logits = logits + logs * ~columns[child].isnan().unsqueeze(-1)
        return logits.log_softmax(-1).clamp_min(_UNLIKELIEST)

    def forward(self, network: Network, rows: Tensor, weights: Weights) -> Coupling:
        graph, columns = network.graph, network.columns(rows)
        values = {name: network.known(name, column) for name, column in columns.items()}
        probabilities, draws, log_density = {}, {}, rows.new_zeros(len(rows))
        outputs = rows[:, :0] if self.network is None else self.network(network.points(columns, graph.observed))
        for name, output in zip(self.unknown, outputs.split([*map(network.width, self.unknown)], -1), strict=False):
            gap, size = columns[name].isnan(), network.sizes[name]
            if size:
                logits = (output + self._hint(name, network, columns, values)).log_softmax(-1)
                probabilities[name] = torch.where(gap.unsqueeze(-1), logits.exp(), F.one_hot(values[name], size))
                draws[name], own_density = one_hot_draw(logits), (logits.exp() * logits).sum(-1)
            else:
                draws[name], own_density = _continuous(network, name, *output.unbind(-1))
                values[name] = torch.where(gap, draws[name], values[name])
            log_density = log_density + own_density * gap

        atoms = {}
        for name, scope in self.scopes.items():
            grid = network.grid(name, scope, values)
            counted = ~columns[name].isnan() | (name in self.unknown)  # a missing leaf costs nothing
            shares = (probabilities[member].view(len(rows), *grid[member].shape[1:]) for member in scope)
            weight = reduce(torch.mul, shares, counted.to(rows).view(-1, *(1,) * len(scope)) / len(rows))
            atoms[name] = Atoms(grid[name], network.parents(name, grid), weight)
        prior = network.relaxed_sample(self.ancestry, columns, one_hot_draw)
        pair = [
            torch.column_stack([sample[name] for name in graph.hidden]) for sample in (draws, prior) if graph.hidden
        ]
        return Coupling(atoms, [Constraint(pair[0], pair[1])] if pair else [], log_density.mean())


def _is_plain_child(network: Network, child: str, parent: str, gaps: dict[str, bool]) -> bool:
    """Whether the child is an observed number with a built-in distribution, whose other parents are never missing."""
    others = set(network.graph[child].parents) - {parent}
    numeric = network.graph[child].observed and not network.sizes[child]
    return numeric and child not in network.custom and not any(gaps[other] for other in others)


def _continuous(network: Network, name: str, location: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a continuous unknown from the network's two outputs. Also returns the draw's expected log-density."""
    log_scale = spread.clamp(-8, 4) - 1
    draw, log_density = gaussian(location, (2 * log_scale).exp()), -log_scale - _UNIT_GAUSSIAN_ENTROPY
    if name not in network.counts:
        draw, log_slope = in_range(network.families[name], network.variables[name], draw)
        return draw, log_density - log_slope
    typical = math.log(network.variables[name].centre + 1)  # the count is exp(·) − ½, so that 0 has its share
    count = (draw + typical).clamp_max(30).exp() - 0.5
    return count.clamp_max(network.families[name].limits[1]), log_density - location - typical
