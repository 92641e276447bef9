"""The user's description of a graph."""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from otpdag.core.families import (
    NODE_KEYS,
    Bernoulli,
    Categorical,
    Family,
    MultivariateNormal,
    Normal,
    as_plain_data,
    checked_family,
    from_plain_data,
)
from otpdag.core.graph import Graph, Node
from otpdag.errors import InputError, unknown
from otpdag.network.graph_files import read_bif, read_yaml


@dataclass(frozen=True)
class AsInData(Normal):
    """An input's family, until the data show whether it holds numbers or labels."""


@dataclass(frozen=True)
class Declaration:
    node: Node
    family: Family
    mechanism: nn.Module | None
    group: tuple[str, ...] = ()  # for a column of a vector node, all its columns

    @property
    def carried(self) -> bool:
        """A user's mechanism gives all its columns at once, and the last one bears their cost."""
        return self.mechanism is not None and self.node.name in self.group[:-1]


class DAG:
    """Named nodes, declared in any order.

    Discrete parents select a row of a table, and continuous ones enter a generalised linear model,
    unless `mechanism` is given: a module from the parents' values to a `torch.distributions` object or
    to a random draw. See `docs/own-graph.md`.
    """

    def __init__(self) -> None:
        self.given: dict[str, Declaration] = {}
        self.tied: dict[str, str] = {}  # a node, and another whose parameters it shares

    @cached_property
    def declared(self) -> dict[str, Declaration]:
        """Scalar nodes: each column of a vector node is a Normal child of the earlier ones."""
        columns = {name: tuple(getattr(each.family, "columns", [name])) for name, each in self.given.items()}
        declared = {}
        for name, each in self.given.items():
            parents = tuple(
                dict.fromkeys(cell for parent in each.node.parents for cell in columns.get(parent, [parent]))
            )
            group = columns[name] if isinstance(each.family, MultivariateNormal) else ()
            for index, column in enumerate(columns[name]):
                if column in declared or (column != name and column in self.given):
                    raise InputError(f"The column {column!r} of a MultivariateNormal is also another node.")
                node = replace(each.node, name=column, parents=(*parents, *group[:index]))
                declared[column] = Declaration(node, Normal() if group else each.family, each.mechanism, group)
        return declared

    def hidden(
        self, name: str, family: Family, parents: Sequence[str] = (), mechanism: nn.Module | None = None
    ) -> Self:
        """Add a node that the data never show. Returns the graph, so that calls chain."""
        return self._add(name, family, parents, mechanism, observed=False)

    def observed(
        self, name: str, family: Family, parents: Sequence[str] = (), mechanism: nn.Module | None = None
    ) -> Self:
        """Add a node that is a column of the data."""
        return self._add(name, family, parents, mechanism, observed=True)

    def input(self, name: str, family: Family | None = None) -> Self:
        """Add a column that is only conditioned on: it has no density and no parameters.

        It holds numbers or labels, as the data show. `Categorical()` makes labels of numbers.
        """
        if not (family is None or isinstance(family, Bernoulli | Categorical) or type(family) in (Normal, AsInData)):
            raise InputError(f"The input {name!r} has no density. Its family is only Normal() or Categorical().")
        self._add(name, family or AsInData(), (), None, observed=True)
        self.given[name] = replace(self.given[name], node=Node(name, observed=True, given=True))
        return self

    def tie(self, *names: str) -> Self:
        """Give nodes one set of parameters, in the data's units. Their parents correspond in order.

        They have the same family, or mechanisms of one class, of which the first node's is the start.
        """
        if len(set(names)) < 2:
            raise InputError("tie needs two or more nodes, as in dag.tie('left', 'right').")
        for name in names:
            if name not in self.given:
                raise unknown("node", name, self.given)
            first, own = self.given[names[0]], self.given[name]
            if own.node.given:
                raise InputError(f"The input {name!r} has no parameters to tie.")
            if len({_kind(first), _kind(own)}) > 1:
                raise InputError(
                    f"{names[0]!r} and {name!r} cannot be tied. They need the same family, with the same frozen values "
                    "or mechanisms of one class, and as many parents."
                )
        leaders = list(dict.fromkeys(self.tied.get(name, name) for name in names))
        members = [name for name in self.given if self.tied.get(name, name) in leaders and name != leaders[0]]
        self.tied |= dict.fromkeys(members, leaders[0])
        return self

    def scalar_ties(self) -> dict[str, str]:
        """`tied`, column by column."""
        columns = {name: getattr(each.family, "columns", [name]) for name, each in self.given.items()}
        return {a: b for name, leader in self.tied.items() for a, b in zip(columns[name], columns[leader], strict=True)}

    def with_families(self, families: Mapping[str, Family]) -> "DAG":
        """A copy in which these nodes have these families."""
        dag = DAG()
        dag.given = {name: replace(each, family=families.get(name, each.family)) for name, each in self.given.items()}
        dag.tied = dict(self.tied)
        return dag

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> Self:
        """A file with `nodes:`, and under it each node's family, parents and arguments."""
        return cls.from_nodes(read_yaml(Path(path)))

    @classmethod
    def from_bif(
        cls, path: str | os.PathLike[str], hidden: Collection[str] = (), frozen: Collection[str] | bool = ()
    ) -> Self:
        """The file's structure and labels. Its tables are used only for `frozen` nodes (True: all)."""
        nodes = read_bif(Path(path))
        kept = list(nodes) if frozen is True else _names(frozen or ())
        for name in (*_names(hidden), *kept):
            if name not in nodes:
                raise unknown("node", name, nodes)
        for name, node in nodes.items():
            if name in kept and node["probs"] is None:
                raise InputError(f"{path} gives no table for {name!r}, so it cannot be frozen.")
            node.update(hidden=name in _names(hidden), probs=node["probs"] if name in kept else None)
        return cls.from_nodes(nodes)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the graph, also written to `path` if that is given."""
        from otpdag.core.pictures import draw_graph

        figure = draw_graph([asdict(node) for node in self.graph()])
        if path is not None:
            figure.savefig(path)
        return figure

    def __repr__(self) -> str:
        return f"DAG({', '.join(self.given)})"

    def _add(self, name: str, family: Family, parents: Sequence[str], mechanism: Any, observed: bool) -> Self:
        if not isinstance(name, str) or name in self.given:
            raise InputError(f"A node's name must be a string, and be used once; {name!r} is not.")
        family = checked_family(name, family, observed)
        if not isinstance(mechanism, nn.Module | None):
            raise InputError(f"The mechanism of {name!r} must be a torch.nn.Module.")
        if not (np.iterable(parents) and all(isinstance(each, str) for each in parents)):
            raise InputError(f"The parents of {name!r} must be a list of names, such as [a, b]; not {parents!r}.")
        if len(set(_names(parents))) < len(_names(parents)):
            raise InputError(f"Node {name!r} lists a parent twice.")
        if mechanism is not None and any(each.mechanism is mechanism for each in self.given.values()):
            message = (
                f"{name!r} gets its own copy of a mechanism that another node has, so their parameters are not tied"
            )
            warnings.warn(f"{message} unless you call dag.tie.", stacklevel=3)
        self.given[name] = Declaration(Node(name, _names(parents), observed), family, mechanism)
        for cached in ("declared", "_graph"):
            self.__dict__.pop(cached, None)
        return self

    def graph(self) -> Graph:
        """The scalar nodes, parents first. Refuses a cycle, or a parent that is not a node."""
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        graph = Graph(each.node for each in self.declared.values())
        if not graph.modelled:
            raise InputError("The graph needs at least one observed node.")
        return graph

    def to_nodes(self) -> dict[str, dict[str, Any]]:
        """Plain data, in the layout of a graph file. Mechanisms are left out."""
        nodes: dict[str, dict[str, Any]] = {}
        for name, each in self.given.items():
            family = {} if isinstance(each.family, AsInData) else as_plain_data(each.family)
            nodes[name] = family | {"parents": list(each.node.parents), "hidden": not each.node.observed}
            nodes[name] |= {"input": True} if each.node.given else {"tie": self.tied[name]} if name in self.tied else {}
        return nodes

    @classmethod
    def from_nodes(
        cls, nodes: Mapping[str, Mapping[str, Any]], mechanisms: Mapping[str, nn.Module] | None = None
    ) -> Self:
        """The inverse of `to_nodes`."""
        dag = cls()
        for name, node in nodes.items():
            parents, mechanism = node.get("parents") or (), (mechanisms or {}).get(name)
            if not node.get("input"):
                dag._add(name, from_plain_data(name, node), parents, mechanism, not node.get("hidden"))
            elif parents or node.get("hidden"):
                raise InputError(f"The input {name!r} can be neither hidden nor a child.")
            else:
                dag.input(name, from_plain_data(name, node) if node.keys() - set(NODE_KEYS[1:]) else None)
        for name, node in nodes.items():
            if node.get("tie"):
                dag.tie(*_names(node["tie"]), name)
        dag.graph()
        return dag


def _kind(declared: Declaration) -> tuple[Any, ...]:
    """What tied nodes have in common."""
    family, mechanism = declared.family, declared.mechanism
    own = len(family.columns) if isinstance(family, MultivariateNormal) else repr(family)
    shapes = () if mechanism is None else tuple((name, each.shape) for name, each in mechanism.named_parameters())
    return own, type(mechanism), shapes, len(declared.node.parents)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
