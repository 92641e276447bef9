"""A user's graph as a torch model: a mechanism ψ for each node, its log-probabilities and ancestral sampling."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.coupling import Atoms
from otpdag.core.families import Normal
from otpdag.core.families.base import Variable
from otpdag.core.families.table import IMPOSSIBLE, Table, with_exact_zeros
from otpdag.core.model import Model
from otpdag.core.relaxations import continuous_draw
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.tables import build_table, split_parents
from otpdag.network.declaring.ties import common_units
from otpdag.network.declaring.user_mechanisms import Carried, Custom

_UNUSED = torch.zeros(())  # a placeholder for an argument that nothing reads


class Network(Model):
    """The mechanisms of a declared graph. Its data are rows as `variables.encode` makes them.

    `prior_weight` is the smoothing divided by the number of rows.
    """

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], prior_weight: float = 1.0) -> None:
        graph, declared = dag.graph(), dag.declared
        mechanisms: dict[str, Any] = {}
        self.arguments: dict[str, list[str]] = {}  # parents, in the order that the mechanism takes them
        for node in graph:
            declaration = declared[node.name]
            if declaration.carried or node.given:
                mechanisms[node.name], self.arguments[node.name] = Carried(), []
            elif declaration.mechanism is None:
                mechanisms[node.name] = build_table(declaration, variables, prior_weight)
                discrete, continuous = split_parents(declaration, variables)
                self.arguments[node.name] = discrete + continuous
            else:
                parents = [(declared[parent], variables[parent]) for parent in node.parents]
                mechanisms[node.name] = Custom(declaration, variables[node.name], parents)
                self.arguments[node.name] = list(node.parents)
        for name, leader in dag.scalar_ties().items():
            if isinstance(mechanisms[leader], Custom):  # each keeps its own units around the one module
                mechanisms[name].module = mechanisms[leader].module
            else:
                mechanisms[name] = mechanisms[leader]
        # Linear children can absorb any location and scale of a hidden node, so its noise is held at a standard Normal.
        # Where ties put several nodes on one scale, only the first is held, and none if one of them is observed.
        groups = {name: group for group in common_units(dag) for name in group}
        self.absorbed = [
            name
            for name in graph.hidden
            for group in [groups.get(name, [name])]
            if name == group[0]
            and isinstance(mechanisms[name], Table)
            and declared[name].family.support == "reals"
            and not any(graph[member].observed for member in group)
            and all(declared[child].mechanism is None for member in group for child in graph.arcs[member])
        ]
        for name in self.absorbed:
            if not mechanisms[name].sizes:
                for parameter in (mechanisms[name].natural, mechanisms[name].log_scale):
                    parameter.requires_grad_(False)
        super().__init__(graph, mechanisms)
        self.dag, self.variables = dag, dict(variables)
        self.families = {name: declared[name].family for name in variables}
        self.sizes = {name: variable.size for name, variable in variables.items()}  # 0 for a number
        self.custom = {name for name in variables if declared[name].mechanism is not None}
        self.simulates = any(isinstance(mechanism, Custom) and mechanism.simulates for mechanism in mechanisms.values())
        supports = {name: family.support for name, family in self.families.items()}
        self.counts = {name for name in variables if supports[name] == "counts"}
        self.raw = {name for name in variables if supports[name] in ("counts", "bounded")}  # not standardised in a row
        self.reals = [name for name in variables if supports[name] == "reals" and not graph[name].given]

    def is_linear_normal(self, name: str) -> bool:
        """Whether a node is a built-in Normal, whose mean is linear in its continuous parents."""
        return isinstance(getattr(self.mechanisms[name], "family", None), Normal)

    def leaves(self) -> set[str]:
        """The observed nodes on which nothing depends, so that a missing value of one can be ignored."""
        return {name for name in self.graph.observed if not self.graph.arcs[name] and not self.is_joint(name)}

    def is_joint(self, name: str) -> bool:
        """Whether a user's mechanism gives this column together with others."""
        return name in self.custom and bool(self.dag.declared[name].group)

    def log_prob(self, name: str, atoms: Atoms) -> Tensor:
        """A node's log-probability at each atom. A probability or rate that was given as 0 is exactly 0."""
        table = self.mechanisms[name]
        if self.sizes[name] and isinstance(table, Table) and table.slopes is None:  # one look-up
            return self.log_table(name).take(table.row_index(atoms.parents) * table.natural.shape[1] + atoms.value)
        logs = table(*atoms.parents).log_prob(atoms.value)
        if name in self.counts and isinstance(table, Table) and not table.natural.requires_grad:
            certain = table.rows(with_exact_zeros(table.natural), atoms.parents).abs() == -IMPOSSIBLE
            return logs.where(~certain | (logs > -1), IMPOSSIBLE)
        return logs

    def log_prob_at(self, name: str, values: Mapping[str, Tensor]) -> Tensor:
        """A node's log-probability, where it and its parents have these values."""
        return self.log_prob(name, Atoms(values[name], self.parents(name, values), _UNUSED))

    def distribution(self, name: str, values: Mapping[str, Tensor]) -> Any:
        """A node's distribution, given these values of its parents."""
        return self.mechanisms[name](*self.parents(name, values))

    def log_table(self, name: str) -> Tensor:
        """The log-probabilities of a discrete node with discrete parents. One that was given as 0 is `IMPOSSIBLE`."""
        natural = self.mechanisms[name].natural
        return (natural if natural.requires_grad else with_exact_zeros(natural)).log_softmax(-1)

    def columns(self, rows: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.variables, rows.T.contiguous(), strict=False))

    def log_scales(self, rows: Tensor) -> Tensor:
        """By how much standardising its values has raised each row's log-density."""
        columns = self.columns(rows)
        shown = (~columns[name].isnan() * rows.new_tensor(self.variables[name].scale).log() for name in self.reals)
        return sum(shown, rows.new_zeros(len(rows)))

    def features(self, columns: Mapping[str, Tensor], names: list[str]) -> Tensor:
        """Columns as a neural network's inputs: one-hot, or the standardised value and whether it is present."""
        parts = []
        for name in names:
            column, size = columns[name], self.sizes[name]
            present = (~column.isnan()).to(column)
            if size:
                parts.append(F.one_hot(self.known(name, column), size) * present.unsqueeze(-1))
            else:
                parts.append(torch.stack([self.standardised(name, column).nan_to_num(0), present], -1))
        return torch.cat(parts, -1)

    def points(self, columns: Mapping[str, Tensor], names: list[str]) -> Tensor:
        """The `features`, but with an angle as its cosine and sine, so that near angles are always near points."""
        parts = (
            torch.stack([columns[name].cos(), columns[name].sin()], -1).nan_to_num(0)
            if self.families[name].period
            else self.features(columns, [name])
            for name in names
        )
        return torch.cat(list(parts), -1)

    def width(self, name: str) -> int:
        """The number of a node's `features`."""
        return self.sizes[name] or 2

    def known(self, name: str, column: Tensor) -> Tensor:
        """A column as mechanisms take it, with a valid placeholder for each missing value."""
        if self.sizes[name]:
            return column.nan_to_num(0).long()
        return column.nan_to_num(0.5 if self.families[name].support == "bounded" else 0)

    def parents(self, name: str, values: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """The arguments of a node's mechanism."""
        return tuple(self.standardised(parent, values[parent]) for parent in self.arguments[name])

    def standardised(self, name: str, value: Tensor) -> Tensor:
        """A value as a mechanism takes its continuous parents. Real columns are already standardised in the rows."""
        return (value - self.variables[name].centre) / self.variables[name].scale if name in self.raw else value

    def grid(self, name: str, scope: Sequence[str], values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The values of a node and its parents, with a further axis of states for each of them in `scope`."""
        grid = {}
        for member in (*self.arguments[name], *scope, name):
            value = values[member]
            if member in scope:
                states = torch.arange(self.sizes[member], device=value.device)
                grid[member] = states.view(*(1,) * value.ndim, *(-1 if axis == member else 1 for axis in scope))
            else:
                grid[member] = value.view(*value.shape, *(1,) * len(scope)) if scope else value
        return grid

    def with_ancestors(self, names: Iterable[str]) -> set[str]:
        return {ancestor for name in names for ancestor in (name, *nx.ancestors(self.graph.arcs, name))}

    def given(self, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The values of the graph's inputs."""
        return {name: self.known(name, columns[name]) for name in self.graph.inputs}

    def traced_sample(self, columns: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Draw the graph under each row's inputs, for a gradient of its draws.

        A draw is reparameterised where it can be. The others add their log-probability to the second result, for the
        score-function estimator (Williams 1992). Each node has its own random numbers, so that a change to one node
        leaves those of the others as they were.
        """
        values, first = self.given(columns), next(iter(columns.values()))
        log_probs, seeds = torch.zeros_like(first), torch.randint(2**31, (len(self.variables),)).tolist()
        for name, seed in zip(self.variables, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            if name in values or self._draw_own(name, len(first), values):
                continue
            distribution = self.distribution(name, values)
            shape = () if distribution.batch_shape else first.shape
            values[name] = distribution.rsample(shape) if distribution.has_rsample else distribution.sample(shape)
            if not distribution.has_rsample and torch.is_grad_enabled():
                log_probs = log_probs + distribution.log_prob(values[name])
        return values, log_probs

    def relaxed_sample(
        self, names: Collection[str], columns: Mapping[str, Tensor], draw: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """Differentiable draws of `names`, one for each row of `columns` and under its inputs.

        `names` must include their own ancestors. `draw` makes a relaxed draw from a discrete node's logits.
        """
        values, n_rows = self.given(columns), len(next(iter(columns.values())))
        for name in (node.name for node in self.graph if node.name in names and not node.given):
            if self._draw_own(name, n_rows, values):
                continue
            distribution = self.distribution(name, values)
            discrete = self.sizes[name]
            values[name] = (
                draw(distribution.logits.expand(n_rows, -1))
                if discrete
                else continuous_draw(distribution, torch.Size([n_rows]))
            )
        return values

    @torch.no_grad()
    def sample(self, n_rows: int, fixed: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """Draw every node, parents first, with the `fixed` nodes held at their values."""
        values = {name: value.expand(n_rows) for name, value in (fixed or {}).items()}
        for name in (node.name for node in self.graph if node.name not in (fixed or {})):
            if not self._draw_own(name, n_rows, values):
                distribution = self.distribution(name, values)
                values[name] = distribution.sample(() if distribution.batch_shape else (n_rows,))
        return values

    def sample_under(self, rows: Tensor, n_rows: int) -> dict[str, Tensor]:
        """Draws of the whole graph under the inputs of these rows, which are repeated as often as needed."""
        return self.sample(n_rows, self.given(self.columns(rows[torch.arange(n_rows) % len(rows)])))

    def _draw_own(self, name: str, n_rows: int, values: dict[str, Tensor]) -> bool:
        """Add a node's draws to `values` if a user's mechanism must make them, and return whether it must.

        That is so for a mechanism that only simulates, and for one that gives all the columns of a vector.
        """
        group = self.dag.declared[name].group or (name,)
        if name not in self.custom or not ((last := self.mechanisms[group[-1]]).simulates or len(group) > 1):
            return False
        if name not in values:
            draws = last.draw(self.parents(group[-1], dict.fromkeys(group, _UNUSED) | values), n_rows)
            values.update({member: values.get(member, column) for member, column in zip(group, draws.T, strict=True)})
        return True
