"""Sums over discrete nodes by variable elimination (Zhang & Poole 1994; Dechter 1999), for many rows at once.

It works with logarithms. Marginals are the gradients of the result (Darwiche 2003), so there is no second pass.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from itertools import combinations

import networkx as nx
from torch import Tensor

Scope = tuple[str, ...]


@dataclass(frozen=True)
class Factor:
    """`log_values` has two batch axes (rows, particles), then one axis for each name in `scope`."""

    scope: Scope
    log_values: Tensor

    def over(self, scope: Scope) -> Tensor:
        """The log-values with an axis for each name in a wider scope, ready to broadcast."""
        order = [2 + self.scope.index(name) for name in scope if name in self.scope]
        index = [slice(None) if name in self.scope else None for name in scope]
        return self.log_values.permute(0, 1, *order)[(..., *index)]


def elimination_order(scopes: Sequence[Scope], sizes: Mapping[str, int]) -> tuple[dict[str, Scope], int]:
    """Choose an order greedily, always taking the node whose table is smallest (the min-weight heuristic).

    Returns the nodes in that order, each with its neighbours when its turn comes, and the size of the largest table.
    """
    graph = nx.Graph()
    for scope in scopes:
        graph.add_nodes_from(scope)
        graph.add_edges_from(combinations(scope, 2))

    def entry(name: str) -> tuple[int, str]:
        return math.prod(sizes[member] for member in (name, *graph[name])), name

    order: dict[str, Scope] = {}
    largest, queue = 1, sorted(map(entry, graph))
    while graph:
        size, name = heappop(queue)
        if name in graph and (size, name) == entry(name):
            order[name], largest = tuple(graph[name]), max(largest, size)
            graph.add_edges_from(combinations(order[name], 2))
            graph.remove_node(name)
            for neighbour in order[name]:
                heappush(queue, entry(neighbour))
    return order, largest


def log_partition(factors: Sequence[Factor], order: Iterable[str]) -> Tensor:
    """Compute log Σ Π factors, of shape (rows, particles). Its gradient in a factor is that scope's marginal."""
    turns = {name: turn for turn, name in enumerate(order)}
    buckets: list[list[Factor]] = [[] for _ in range(len(turns) + 1)]

    def place(factor: Factor) -> None:
        buckets[min(map(turns.__getitem__, factor.scope), default=-1)].append(factor)

    for factor in factors:
        place(factor)
    for name, bucket in zip(turns, buckets, strict=False):
        scope = tuple(dict.fromkeys((name, *(member for factor in bucket for member in factor.scope))))
        place(Factor(scope[1:], reduce(Tensor.add, (factor.over(scope) for factor in bucket)).logsumexp(2)))
    return reduce(Tensor.add, (factor.log_values for factor in buckets[-1]))
