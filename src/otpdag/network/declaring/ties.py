"""Finds the nodes that must be standardised alike, so that tied nodes can share one table in standardised units."""

import networkx as nx

from otpdag.errors import InputError
from otpdag.network.declaring.dag import DAG


def common_units(dag: DAG) -> list[list[str]]:
    """The groups of nodes that must have the same units or labels: tied nodes, and their corresponding parents."""
    graph, links = dag.graph(), nx.Graph()
    for name, leader in dag.scalar_ties().items():
        if len(graph[name].parents) != len(graph[leader].parents):
            raise InputError(f"{leader!r} and {name!r} are tied, but their parents have different numbers of columns.")
        for pair in zip((name, *graph[name].parents), (leader, *graph[leader].parents), strict=True):
            if len({dag.declared[member].family.support in ("bits", "labels") for member in pair}) > 1:
                raise InputError(
                    f"{leader!r} and {name!r} are tied, but only one of their parents {pair} holds labels."
                )
            if dag.declared[name].mechanism is None and pair[0] != pair[1]:
                links.add_edge(*pair)
    return [[node.name for node in graph if node.name in group] for group in nx.connected_components(links)]


def hidden_groups(dag: DAG) -> list[tuple[str, ...]]:
    """Each hidden node, in a group with any others that must have its units. Parents come first."""
    tied = {name: group for group in common_units(dag) for name in group}
    return list(dict.fromkeys(tuple(tied.get(name, [name])) for name in dag.graph().hidden))
