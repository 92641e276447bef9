"""The backward maps of `otp_paper` for any graph: one for each observed node, as in the paper's Algorithm 1.

Discrete parents are drawn by the Gumbel-softmax relaxation (Jang et al. 2017; Maddison et al. 2017).
"""

from functools import partial

import torch
from torch import Tensor

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.graph import Graph
from otpdag.core.model import BackwardMap, ByNode, Weights
from otpdag.core.networks import MakeNetwork, build_network
from otpdag.core.relaxations import gaussian, gumbel_softmax
from otpdag.network.declaring.model import Network


class NodeMaps(BackwardMap):
    """Each φᵢ sees only Xᵢ, and draws its hidden parents.

    Its neural network has an output for each state of a discrete parent, and a mean and a log-variance for a continuous
    one. A node's cost skips the rows in which it or an observed parent is missing.
    """

    def __init__(self, network: Network, backward: MakeNetwork, tau: float) -> None:
        super().__init__()
        graph, self.tau = network.graph, tau
        groups = {name: [p for p in graph[name].parents if not graph[p].observed] for name in graph.observed}
        self.groups = {name: hidden for name, hidden in groups.items() if hidden}
        self.maps = ByNode(
            {
                name: build_network(backward, network.width(name), sum(map(network.width, hidden))).double()
                for name, hidden in self.groups.items()
            }
        )
        self.drawn = network.with_ancestors(parent for hidden in groups.values() for parent in hidden)

    def arcs(self, graph: Graph) -> list[tuple[str, str]]:
        return [(name, parent) for name, hidden in self.groups.items() for parent in hidden]

    def forward(self, network: Network, rows: Tensor, weights: Weights) -> Coupling:
        graph, columns, atoms, pushed = network.graph, network.columns(rows), {}, {}
        for name in graph.modelled:
            shown = [name, *(parent for parent in graph[name].parents if graph[parent].observed)]
            values = {member: network.known(member, columns[member]) for member in shown}
            if hidden := self.groups.get(name):
                outputs = self.maps[name](network.features(columns, [name])).split([*map(network.width, hidden)], -1)
                for parent, output in zip(hidden, outputs, strict=True):
                    values[parent] = (
                        gumbel_softmax(output, self.tau)
                        if network.sizes[parent]
                        else gaussian(output[:, 0], output[:, 1].exp())
                    )
                pushed[name] = torch.column_stack([values[parent] for parent in hidden])
            whole = ~torch.stack([columns[member] for member in shown]).isnan().any(0)
            atoms[name] = Atoms(values[name], network.parents(name, values), whole / len(rows))
        draws = network.relaxed_sample(self.drawn, columns, partial(gumbel_softmax, tau=self.tau))
        constraints = [
            Constraint(pushed[name], torch.column_stack([draws[parent] for parent in hidden]))
            for name, hidden in self.groups.items()
        ]
        return Coupling(atoms, constraints)
