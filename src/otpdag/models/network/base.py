"""A user's graph as a model of the engine."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import networkx as nx
import torch
from torch import Tensor, nn

from otpdag.core.model import Model
from otpdag.core.relaxations import continuous_draw
from otpdag.families.base import Variable
from otpdag.families.table import Table
from otpdag.models.network.custom import Custom
from otpdag.models.network.dag import DAG
from otpdag.models.network.proposal import features
from otpdag.models.network.tables import build_table, split_parents


class Network(Model):
    """Batches are rows as `variables.encode` makes them. Terms are per row."""

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], n_rows: int) -> None:
        graph, declared = dag._graph(), dag._declared
        mechanisms: dict[str, nn.Module] = {}
        self.arguments: dict[str, list[str]] = {}  # parents, in the order that the mechanism takes them
        for node in graph:
            own = declared[node.name]
            if own.mechanism is None:
                mechanisms[node.name] = build_table(own, variables, n_rows)
                discrete, continuous = split_parents(own, variables)
                self.arguments[node.name] = discrete + continuous
            else:
                parents = [(declared[parent], variables[parent]) for parent in node.parents]
                mechanisms[node.name] = Custom(own, variables[node.name], parents)
                self.arguments[node.name] = list(node.parents)
        for name in graph.hidden:
            # Linear children can absorb any location and scale of a hidden root, so it is standard normal.
            linear = all(declared[child].mechanism is None for child in graph.arcs[name])
            real_root = declared[name].family.support == "reals" and not graph[name].parents
            if isinstance(mechanisms[name], Table) and real_root and linear:
                mechanisms[name].requires_grad_(False)
        super().__init__(graph, mechanisms)
        self.dag, self.variables = dag, dict(variables)
        self.simulates = any(isinstance(each, Custom) and each.simulates for each in mechanisms.values())
        self.counts = [name for name in variables if declared[name].family.support == "counts"]
        self.reals = [name for name in variables if declared[name].family.support == "reals"]

    def columns(self, rows: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.variables, rows.T.contiguous(), strict=True))

    def features(self, columns: Mapping[str, Tensor], names: list[str]) -> Tensor:
        return torch.cat([features(columns[name], self.variables[name], name in self.counts) for name in names], -1)

    def width(self, name: str) -> int:
        """The number of a node's `features`."""
        return self.variables[name].size or 2

    def known(self, name: str, column: Tensor) -> Tensor:
        """A column as mechanisms take it, with a valid placeholder in its gaps."""
        return column.nan_to_num(0).long() if self.variables[name].size else column.nan_to_num(0)

    def parents(self, name: str, values: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """The arguments of a node's mechanism. Counts are standardised, like every continuous parent."""
        return tuple(
            (values[parent] - self.variables[parent].centre) / self.variables[parent].scale
            if parent in self.counts
            else values[parent]
            for parent in self.arguments[name]
        )

    def grid(self, name: str, scope: Sequence[str], values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The values of a node and its parents, with a further axis of states for each of them in `scope`."""
        grid = {}
        for member in (*self.graph[name].parents, name):
            value = values[member]
            if member in scope:
                states = torch.arange(self.variables[member].size, device=value.device)
                grid[member] = states.view(*(1,) * value.ndim, *(-1 if each == member else 1 for each in scope))
            else:
                grid[member] = value.view(*value.shape, *(1,) * len(scope))
        return grid

    def with_ancestors(self, names: Iterable[str]) -> set[str]:
        return {each for name in names for each in (name, *nx.ancestors(self.graph.arcs, name))}

    def relaxed_sample(
        self, names: Collection[str], n_rows: int, draw: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """Differentiable ancestral draws of `names`, which include their ancestors. `draw` takes a node's logits."""
        values: dict[str, Tensor] = {}
        for name in (node.name for node in self.graph if node.name in names):
            law = self.mechanisms[name](*self.parents(name, values))
            discrete = self.variables[name].size
            values[name] = (
                draw(law.logits.expand(n_rows, -1)) if discrete else continuous_draw(law, torch.Size([n_rows]))
            )
        return values

    @torch.no_grad()
    def sample(self, n_rows: int) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for node in self.graph:
            law = self.mechanisms[node.name](*self.parents(node.name, values))
            values[node.name] = law.sample(() if law.batch_shape else (n_rows,))
        return values
