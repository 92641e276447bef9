"""The structure of a directed graphical model: its named nodes and their parents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import networkx as nx

from otpdag.errors import InputError, unknown


@dataclass(frozen=True)
class Node:
    """A random variable. A `lagged` node is also a child of its own value one step earlier.

    A `given` one is an input: observed, and only conditioned on.
    """

    name: str
    parents: tuple[str, ...] = ()
    observed: bool = False
    plate: str | None = None
    lagged: bool = False
    given: bool = False


class Graph:
    """An acyclic set of nodes. Iteration gives parents before their children."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        declared = {node.name: node for node in nodes}
        self.arcs = nx.DiGraph()
        self.arcs.add_nodes_from(declared)
        for node in declared.values():
            for parent in node.parents:
                if parent not in declared:
                    raise InputError(f"Node {node.name!r}: {unknown('parent', parent, declared)}")
                self.arcs.add_edge(parent, node.name)
        if not nx.is_directed_acyclic_graph(self.arcs):
            cycle = [parent for parent, _ in nx.find_cycle(self.arcs)]
            raise InputError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.")
        self._nodes = {name: declared[name] for name in nx.topological_sort(self.arcs)}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    @property
    def observed(self) -> list[str]:
        return [node.name for node in self if node.observed]

    @property
    def inputs(self) -> list[str]:
        return [node.name for node in self if node.given]

    @property
    def modelled(self) -> list[str]:
        """The observed nodes that have a distribution, which are all but the inputs."""
        return [node.name for node in self if node.observed and not node.given]

    @property
    def hidden(self) -> list[str]:
        return [node.name for node in self if not node.observed]
