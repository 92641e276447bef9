"""`DAG`, with which a user declares a Bayesian network (Pearl 1988): its nodes, their families and their parents."""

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
from otpdag.network.declaring.graph_files import read_bif, read_yaml


@dataclass(frozen=True)
class AsInData(Normal):
    """The placeholder for an input's family, until the data show whether it holds numbers or labels."""


@dataclass(frozen=True)
class Declaration:
    """A node as it was declared: its place in the graph, its family and any mechanism of the user's."""

    node: Node
    family: Family
    mechanism: nn.Module | None
    group: tuple[str, ...] = ()  # for a column of a vector node, all its columns

    @property
    def carried(self) -> bool:
        """Whether a later column bears this one's cost, because a user's mechanism gives the whole vector at once."""
        return self.mechanism is not None and self.node.name in self.group[:-1]


class DAG:
    """A directed acyclic graph of named nodes, which may be declared in any order.

    A node's discrete parents select a row of its table. Its continuous parents enter a generalised linear model.
    A node may instead have a mechanism of your own. See `docs/own-graph.md`.

    Attributes
    ----------
    given : dict
        The declaration of each node, by name.
    tied : dict
        For each tied node, the node whose parameters it shares.

    Examples
    --------
    >>> from otpdag import DAG, Bernoulli, Categorical, Normal
    >>> dag = DAG().hidden("disease", Categorical(2)).input("age")
    >>> dag.observed("fever", Normal(), ["disease", "age"]).observed("cough", Bernoulli(), ["disease"])
    DAG(disease, age, fever, cough)
    """

    def __init__(self) -> None:
        self.given: dict[str, Declaration] = {}
        self.tied: dict[str, str] = {}  # a node, and another whose parameters it shares

    @cached_property
    def declared(self) -> dict[str, Declaration]:
        """The nodes with every vector split into columns. Each column is a Normal child of the earlier ones."""
        columns = {
            name: tuple(getattr(declaration.family, "columns", [name])) for name, declaration in self.given.items()
        }
        declared = {}
        for name, declaration in self.given.items():
            parents = tuple(
                dict.fromkeys(
                    parent_column
                    for parent in declaration.node.parents
                    for parent_column in columns.get(parent, [parent])
                )
            )
            group = columns[name] if isinstance(declaration.family, MultivariateNormal) else ()
            for index, column in enumerate(columns[name]):
                if column in declared or (column != name and column in self.given):
                    raise InputError(f"The column {column!r} of a MultivariateNormal is also another node.")
                node = replace(declaration.node, name=column, parents=(*parents, *group[:index]))
                declared[column] = Declaration(
                    node, Normal() if group else declaration.family, declaration.mechanism, group
                )
        return declared

    def hidden(
        self, name: str, family: Family, parents: Sequence[str] = (), mechanism: nn.Module | None = None
    ) -> Self:
        """Add a node that the data never show, and return the graph, so that calls can be chained.

        Parameters
        ----------
        name : str
            A name that no other node has.
        family : Family
            The node's distribution, such as `Categorical(3)` or `Normal()`. A value given to it is held fixed.
        parents : sequence of str, default=()
            The nodes on which it depends.
        mechanism : torch.nn.Module, optional
            A module that takes the parents' values, and returns a `torch.distributions` object or a random draw.
            It replaces the built-in table or regression, and a copy of it is trained.
        """
        return self._add(name, family, parents, mechanism, observed=False)

    def observed(
        self, name: str, family: Family, parents: Sequence[str] = (), mechanism: nn.Module | None = None
    ) -> Self:
        """Add a node that is a column of the data, and return the graph.

        Parameters
        ----------
        name : str
            The name of the column. Some of its values may be missing.
        family, parents, mechanism
            As for `hidden`.
        """
        return self._add(name, family, parents, mechanism, observed=True)

    def input(self, name: str, family: Family | None = None) -> Self:
        """Add a column that is only conditioned on, and return the graph. It has no density and no parameters.

        Parameters
        ----------
        name : str
            The name of the column, which must have no missing values.
        family : Family, optional
            By default the data show whether it holds numbers or labels. `Categorical()` treats numbers as labels.
        """
        if not (family is None or isinstance(family, Bernoulli | Categorical) or type(family) in (Normal, AsInData)):
            raise InputError(f"The input {name!r} has no density. Its family is only Normal() or Categorical().")
        self._add(name, family or AsInData(), (), None, observed=True)
        self.given[name] = replace(self.given[name], node=Node(name, observed=True, given=True))
        return self

    def tie(self, *names: str) -> Self:
        """Give several nodes one set of parameters, in the data's units, and return the graph.

        Parameters
        ----------
        *names : str
            Two or more nodes, whose parents correspond in order. They must have the same family, or mechanisms of
            one class. Training then starts from the first node's mechanism.
        """
        if len(set(names)) < 2:
            raise InputError("tie needs two or more nodes, as in dag.tie('left', 'right').")
        for name in names:
            if name not in self.given:
                raise unknown("node", name, self.given)
            first, other = self.given[names[0]], self.given[name]
            if other.node.given:
                raise InputError(f"The input {name!r} has no parameters to tie.")
            if len({_kind(first), _kind(other)}) > 1:
                raise InputError(
                    f"{names[0]!r} and {name!r} cannot be tied. They need the same family, with the same frozen values "
                    "or mechanisms of one class, and as many parents."
                )
        leaders = list(dict.fromkeys(self.tied.get(name, name) for name in names))
        members = [name for name in self.given if self.tied.get(name, name) in leaders and name != leaders[0]]
        self.tied |= dict.fromkeys(members, leaders[0])
        return self

    def scalar_ties(self) -> dict[str, str]:
        """For each tied column, the column whose parameters it shares."""
        columns = {name: getattr(declaration.family, "columns", [name]) for name, declaration in self.given.items()}
        return {a: b for name, leader in self.tied.items() for a, b in zip(columns[name], columns[leader], strict=True)}

    def with_families(self, families: Mapping[str, Family]) -> "DAG":
        """A copy of the graph, in which the named nodes have other families."""
        dag = DAG()
        dag.given = {
            name: replace(declaration, family=families.get(name, declaration.family))
            for name, declaration in self.given.items()
        }
        dag.tied = dict(self.tied)
        return dag

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a graph from a YAML file.

        Parameters
        ----------
        path : str or path
            A file with the key `nodes:`, and under it each node's family, parents and arguments.
        """
        return cls.from_nodes(read_yaml(Path(path)))

    @classmethod
    def from_bif(
        cls, path: str | os.PathLike[str], hidden: Collection[str] = (), frozen: Collection[str] | bool = ()
    ) -> Self:
        """Read a graph's structure and labels from a file in the Bayesian Interchange Format (BIF).

        Parameters
        ----------
        path : str or path
            The file.
        hidden : collection of str, default=()
            The nodes that the data do not show.
        frozen : collection of str or bool, default=()
            The nodes whose tables are taken from the file and held fixed, or True for all. The others are learned.
        """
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
        """Draw the graph, and return the matplotlib figure.

        Parameters
        ----------
        path : str or path, optional
            A file to which the figure is also written.
        """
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
        if not (np.iterable(parents) and all(isinstance(parent, str) for parent in parents)):
            raise InputError(f"The parents of {name!r} must be a list of names, such as [a, b]; not {parents!r}.")
        if len(set(_names(parents))) < len(_names(parents)):
            raise InputError(f"Node {name!r} lists a parent twice.")
        if mechanism is not None and any(declaration.mechanism is mechanism for declaration in self.given.values()):
            message = (
                f"{name!r} gets its own copy of a mechanism that another node has, so their parameters are not tied"
            )
            warnings.warn(f"{message} unless you call dag.tie.", stacklevel=3)
        self.given[name] = Declaration(Node(name, _names(parents), observed), family, mechanism)
        for cached in ("declared", "_graph"):
            self.__dict__.pop(cached, None)
        return self

    def graph(self) -> Graph:
        """The graph of scalar nodes, parents first. It refuses a cycle, and a parent that is not a node."""
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        graph = Graph(declaration.node for declaration in self.declared.values())
        if not graph.modelled:
            raise InputError("The graph needs at least one observed node.")
        return graph

    def to_nodes(self) -> dict[str, dict[str, Any]]:
        """The declarations as plain data, in the layout of a graph file. Mechanisms are left out."""
        nodes: dict[str, dict[str, Any]] = {}
        for name, declaration in self.given.items():
            family = {} if isinstance(declaration.family, AsInData) else as_plain_data(declaration.family)
            nodes[name] = family | {"parents": list(declaration.node.parents), "hidden": not declaration.node.observed}
            nodes[name] |= (
                {"input": True} if declaration.node.given else {"tie": self.tied[name]} if name in self.tied else {}
            )
        return nodes

    @classmethod
    def from_nodes(
        cls, nodes: Mapping[str, Mapping[str, Any]], mechanisms: Mapping[str, nn.Module] | None = None
    ) -> Self:
        """Build a graph from the plain data of `to_nodes`, and from any mechanisms by the name of their node."""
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
    """Everything that two nodes must have in common to be tied."""
    family, mechanism = declared.family, declared.mechanism
    signature = len(family.columns) if isinstance(family, MultivariateNormal) else repr(family)
    shapes = (
        () if mechanism is None else tuple((name, parameter.shape) for name, parameter in mechanism.named_parameters())
    )
    return signature, type(mechanism), shapes, len(declared.node.parents)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
