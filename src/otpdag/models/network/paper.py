"""`otp_paper` for any graph: Algorithm 1, with one backward map per observed node."""

from collections.abc import Mapping
from functools import partial

import networkx as nx
import torch
from torch import Tensor

from otpdag.core.amortised import perceptron
from otpdag.core.costs import Cost, concrete_cross_entropy, noisy_smooth_l1
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.divergences import wasserstein
from otpdag.core.model import Mechanisms, Weights
from otpdag.core.relaxations import continuous_draw, gaussian, gumbel_softmax
from otpdag.models.network.base import Network
from otpdag.models.network.dag import DAG
from otpdag.models.network.variables import Variable

_WIDTH = 64


class PaperNetwork(Network):
    """φᵢ sees only Xᵢ and draws its hidden parents. A node's cost skips rows where its family has a gap."""

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], n_rows: int, tau: float) -> None:
        discrete_cost = partial(concrete_cross_entropy, tau=tau)
        costs: dict[str, Cost] = {
            name: discrete_cost if each.size else noisy_smooth_l1 for name, each in variables.items()
        }
        super().__init__(dag, variables, n_rows, costs)
        graph, self.tau = self.graph, tau
        groups = {name: [p for p in graph[name].parents if not graph[p].observed] for name in graph.observed}
        self.groups = {name: hidden for name, hidden in groups.items() if hidden}
        self.maps = Mechanisms(
            {
                name: perceptron(self._width(name), _WIDTH, _WIDTH, sum(map(self._width, hidden))).double()
                for name, hidden in self.groups.items()
            }
        )
        needed = {each for hidden in self.groups.values() for h in hidden for each in (h, *nx.ancestors(graph.arcs, h))}
        self.drawn = [node.name for node in graph if node.name in needed]

    def _width(self, name: str) -> int:
        """One output per state, or a mean and a log-variance."""
        return self.variables[name].size or 2

    def backward_arcs(self) -> list[tuple[str, str]]:
        return [(name, parent) for name, hidden in self.groups.items() for parent in hidden]

    def backward_map(self, rows: Tensor, weights: Weights) -> Coupling:
        columns, atoms, marginals = self.columns(rows), {}, {}
        for name in self.graph.observed:
            shown = [name, *(parent for parent in self.graph[name].parents if self.graph[parent].observed)]
            values = {each: self.known(each, columns[each]) for each in shown}
            if name in self.groups:
                hidden = self.groups[name]
                outputs = self.maps[name](self.features(columns, [name])).split(list(map(self._width, hidden)), -1)
                for parent, output in zip(hidden, outputs, strict=True):
                    values[parent] = (
                        gumbel_softmax(output, self.tau)
                        if self.variables[parent].size
                        else gaussian(output[:, 0], output[:, 1].exp())
                    )
                marginals[name] = torch.column_stack([values[parent] for parent in hidden])
            whole = ~torch.stack([columns[each] for each in shown]).isnan().any(0)
            atoms[name] = Atoms(values[name], self.parents(name, values), whole / len(rows))
        return Coupling(atoms, marginals=marginals)

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        """Exact transport between each map's draws and relaxed ancestral draws of the same parents."""
        shape = coupling.atoms[self.graph.observed[0]].value.shape
        draws: dict[str, Tensor] = {}
        for name in self.drawn:
            law = self.mechanisms[name](*self.parents(name, draws))
            draws[name] = (
                gumbel_softmax(law.logits.expand(*shape, -1), self.tau)
                if self.variables[name].size
                else continuous_draw(law, shape)
            )
        return {
            name: wasserstein(coupling.marginals[name], torch.column_stack([draws[parent] for parent in hidden]))
            for name, hidden in self.groups.items()
        }
