"""A user's graph as a model of the engine."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.coupling import Atoms
from otpdag.core.families.base import Variable
from otpdag.core.families.table import IMPOSSIBLE, Table, with_exact_zeros
from otpdag.core.model import Model
from otpdag.core.relaxations import continuous_draw
from otpdag.network.custom import Carried, Custom
from otpdag.network.dag import DAG
from otpdag.network.tables import build_table, split_parents
from otpdag.network.ties import common_units

_UNUSED = torch.zeros(())


class Network(Model):
    """Batches are rows as `variables.encode` makes them. Terms are per row."""

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], prior_weight: float = 1.0) -> None:
        graph, declared = dag.graph(), dag.declared
        mechanisms: dict[str, Any] = {}
        self.arguments: dict[str, list[str]] = {}  # parents, in the order that the mechanism takes them
        for node in graph:
            own = declared[node.name]
            if own.carried or node.given:
                mechanisms[node.name], self.arguments[node.name] = Carried(), []
            elif own.mechanism is None:
                mechanisms[node.name] = build_table(own, variables, prior_weight)
                discrete, continuous = split_parents(own, variables)
                self.arguments[node.name] = discrete + continuous
            else:
                parents = [(declared[parent], variables[parent]) for parent in node.parents]
                mechanisms[node.name] = Custom(own, variables[node.name], parents)
                self.arguments[node.name] = list(node.parents)
        for name, leader in dag.scalar_ties().items():
            if isinstance(mechanisms[leader], Custom):  # each keeps its own units around the one module
                mechanisms[name].module = mechanisms[leader].module
            else:
                mechanisms[name] = mechanisms[leader]
        # Linear children can absorb any location and scale of a hidden node, so its own noise is standard normal.
        # Among nodes that ties put on one scale, that fixes the first, unless an observed one has fixed them all.
        groups = {name: group for group in common_units(dag) for name in group}
        self.absorbed = [
            name
            for name in graph.hidden
            for group in [groups.get(name, [name])]
            if name == group[0]
            and isinstance(mechanisms[name], Table)
            and declared[name].family.support == "reals"
            and not any(graph[each].observed for each in group)
            and all(declared[child].mechanism is None for each in group for child in graph.arcs[each])
        ]
        for name in self.absorbed:
            if not mechanisms[name].sizes:
                for each in (mechanisms[name].natural, mechanisms[name].log_scale):
                    each.requires_grad_(False)
        super().__init__(graph, mechanisms)
        self.dag, self.variables = dag, dict(variables)
        self.simulates = any(isinstance(each, Custom) and each.simulates for each in mechanisms.values())
        self.counts = {name for name in variables if declared[name].family.support == "counts"}
        self.raw = {name for name in variables if declared[name].family.support in ("counts", "bounded")}
        self.reals = [name for name in variables if declared[name].family.support == "reals" and not graph[name].given]

    def is_joint(self, name: str) -> bool:
        """Whether a user's mechanism gives it together with other columns."""
        return bool(self.dag.declared[name].group) and self.dag.declared[name].mechanism is not None

    def log_prob(self, name: str, atoms: Atoms) -> Tensor:
        table = self.mechanisms[name]
        if self.variables[name].size and isinstance(table, Table) and table.slopes is None:  # one look-up
            return self.log_table(name).take(table.row_index(atoms.parents) * table.natural.shape[1] + atoms.value)
        logs = table(*atoms.parents).log_prob(atoms.value)
        if name in self.counts and isinstance(table, Table) and not table.natural.requires_grad:
            certain = table.rows(with_exact_zeros(table.natural), atoms.parents).abs() == -IMPOSSIBLE
            return logs.where(~certain | (logs > -1), IMPOSSIBLE)
        return logs

    def log_table(self, name: str) -> Tensor:
        """Of a discrete node with discrete parents. A probability that was given as 0 is one."""
        natural = self.mechanisms[name].natural
        return (natural if natural.requires_grad else with_exact_zeros(natural)).log_softmax(-1)

    def columns(self, rows: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.variables, rows.T.contiguous(), strict=False))

    def log_scales(self, rows: Tensor) -> Tensor:
        """What each row's log-density gains by the standardising of its cells."""
        columns = self.columns(rows)
        shown = (~columns[name].isnan() * rows.new_tensor(self.variables[name].scale).log() for name in self.reals)
        return sum(shown, rows.new_zeros(len(rows)))

    def features(self, columns: Mapping[str, Tensor], names: list[str]) -> Tensor:
        """Columns as a neural network's inputs: one-hot, or the standardised value and whether it is present."""
        parts = []
        for name in names:
            column, size = columns[name], self.variables[name].size
            present = (~column.isnan()).to(column)
            if size:
                parts.append(F.one_hot(self.known(name, column), size) * present.unsqueeze(-1))
            else:
                parts.append(torch.stack([self.standardised(name, column).nan_to_num(0), present], -1))
        return torch.cat(parts, -1)

    def points(self, columns: Mapping[str, Tensor], names: list[str]) -> Tensor:
        """The `features`, but with an angle as its cosine and sine, so that no cut of the circle parts near ones."""
        parts = (
            torch.stack([columns[name].cos(), columns[name].sin()], -1).nan_to_num(0)
            if self.dag.declared[name].family.period
            else self.features(columns, [name])
            for name in names
        )
        return torch.cat(list(parts), -1)

    def width(self, name: str) -> int:
        """The number of a node's `features`."""
        return self.variables[name].size or 2

    def known(self, name: str, column: Tensor) -> Tensor:
        """A column as mechanisms take it, with a valid placeholder in its gaps."""
        if self.variables[name].size:
            return column.nan_to_num(0).long()
        return column.nan_to_num(0.5 if self.dag.declared[name].family.support == "bounded" else 0)

    def parents(self, name: str, values: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """The arguments of a node's mechanism."""
        return tuple(self.standardised(parent, values[parent]) for parent in self.arguments[name])

    def standardised(self, name: str, value: Tensor) -> Tensor:
        """As every continuous parent is."""
        return (value - self.variables[name].centre) / self.variables[name].scale if name in self.raw else value

    def grid(self, name: str, scope: Sequence[str], values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The values of a node and its parents, with a further axis of states for each of them in `scope`."""
        grid = {}
        for member in (*self.arguments[name], *scope, name):
            value = values[member]
            if member in scope:
                states = torch.arange(self.variables[member].size, device=value.device)
                grid[member] = states.view(*(1,) * value.ndim, *(-1 if each == member else 1 for each in scope))
            else:
                grid[member] = value.view(*value.shape, *(1,) * len(scope)) if scope else value
        return grid

    def with_ancestors(self, names: Iterable[str]) -> set[str]:
        return {each for name in names for each in (name, *nx.ancestors(self.graph.arcs, name))}

    def given(self, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.known(name, columns[name]) for name in self.graph.inputs}

    def traced_sample(self, columns: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Exact draws under each row's inputs, and the log-probability of those that carry no gradient themselves.

        Each node has its own random numbers, so that a change to one leaves the others' as they were.
        """
        values, first = self.given(columns), next(iter(columns.values()))
        log_probs, seeds = torch.zeros_like(first), torch.randint(2**31, (len(self.variables),)).tolist()
        for name, seed in zip(self.variables, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            if name in values or (
                self.dag.declared[name].mechanism is not None and self._draw_own(name, len(first), values)
            ):
                continue
            law = self.mechanisms[name](*self.parents(name, values))
            shape = () if law.batch_shape else first.shape
            values[name] = law.rsample(shape) if law.has_rsample else law.sample(shape)
            if not law.has_rsample and torch.is_grad_enabled():
                log_probs = log_probs + law.log_prob(values[name])
        return values, log_probs

    def relaxed_sample(
        self, names: Collection[str], columns: Mapping[str, Tensor], draw: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """Differentiable ancestral draws of `names`, which include their ancestors. `draw` takes a node's logits.

        There is one for each row of `columns`, under its inputs.
        """
        values, n_rows = self.given(columns), len(next(iter(columns.values())))
        for name in (node.name for node in self.graph if node.name in names and not node.given):
            if self.dag.declared[name].mechanism is not None and self._draw_own(name, n_rows, values):
                continue
            law = self.mechanisms[name](*self.parents(name, values))
            discrete = self.variables[name].size
            values[name] = (
                draw(law.logits.expand(n_rows, -1)) if discrete else continuous_draw(law, torch.Size([n_rows]))
            )
        return values

    @torch.no_grad()
    def sample(self, n_rows: int, fixed: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        values = {name: value.expand(n_rows) for name, value in (fixed or {}).items()}
        for name in (node.name for node in self.graph if node.name not in (fixed or {})):
            if self.dag.declared[name].mechanism is None or not self._draw_own(name, n_rows, values):
                law = self.mechanisms[name](*self.parents(name, values))
                values[name] = law.sample(() if law.batch_shape else (n_rows,))
        return values

    def _draw_own(self, name: str, n_rows: int, values: dict[str, Tensor]) -> bool:
        """Fill in what a user's mechanism must draw itself: a simulated node, or all the columns of a vector."""
        group = self.dag.declared[name].group or (name,)
        last = self.mechanisms[group[-1]]
        if not (last.simulates or len(group) > 1):
            return False
        if name not in values:
            draws = last.draw(self.parents(group[-1], dict.fromkeys(group, _UNUSED) | values), n_rows)
            values.update({each: values.get(each, column) for each, column in zip(group, draws.T, strict=True)})
        return True
