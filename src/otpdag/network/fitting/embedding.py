"""A graph's rows as points, and the directions along which to compare them."""

from functools import cached_property
from itertools import combinations

import networkx as nx
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.forward.gaps import Gaps
from otpdag.network.declaring.model import Network

_MOST_PAIRS, _MOST_TRIPLES = (
    150,
    40,
)  # their number grows as a power of the columns, and each costs a pass over the rows


class Embedding:
    """How rows become points: a number is itself, an angle its cosine and sine, and labels are one-hot.

    A gap takes its column's typical value, in the data and in the draws, which get the data's gaps.
    """

    def __init__(self, network: Network, rows: Tensor) -> None:
        self.names, columns = network.graph.observed, network.columns(rows)
        self.sizes = {name: network.variables[name].size for name in self.names}
        self.angles = {name for name in self.names if network.dag.declared[name].family.period}
        widths = [self._points(name, columns[name].nan_to_num(0)).shape[1] for name in self.names]
        self.owners = np.array(self.names, object).repeat(widths)
        self.gaps = Gaps(self._with_gaps(columns), np.isin(self.owners, list(network.graph.inputs)))
        # Columns are related if they are a parent and its child, have a child in common, or meet at a hidden node.
        graph = network.graph
        self.links = nx.moral_graph(graph.arcs.subgraph(self.names))
        for name in graph.hidden:
            unseen = {name} | nx.descendants(graph.arcs.subgraph(graph.hidden), name)
            around = {other for node in unseen for other in nx.all_neighbors(graph.arcs, node) if graph[other].observed}
            self.links.add_edges_from(combinations(sorted(around), 2))

    def points(self, values: dict[str, Tensor], columns: dict[str, Tensor]) -> Tensor:
        """Of draws, one for each row of `columns`."""
        points = torch.hstack([self._points(name, values[name].double()) for name in self.names])
        return self.gaps.imposed(points, self._missing(columns)) if self.gaps.missing.any() else points

    def of_rows(self, network: Network, rows: Tensor) -> Tensor:
        return self.gaps.filled(self._with_gaps(network.columns(rows)))

    def _with_gaps(self, columns: dict[str, Tensor]) -> Tensor:
        points = torch.hstack([self._points(name, columns[name].double().nan_to_num(0)) for name in self.names])
        return points.masked_fill(self._missing(columns), torch.nan)

    def _missing(self, columns: dict[str, Tensor]) -> Tensor:
        return torch.stack([columns[name].isnan() for name in self.owners], 1)

    def _points(self, name: str, column: Tensor) -> Tensor:
        if size := self.sizes[name]:
            return F.one_hot(column.long(), size)[:, int(size == 2) :].double()
        return torch.stack([column.cos(), column.sin()] if name in self.angles else [column], 1)

    def mixtures(self, every_pair: bool = False) -> tuple[np.ndarray, list[tuple[str, str]]]:
        """Directions (features, n): the sum and the difference of related pairs, and mixtures of related triples.

        Few columns at a time keep a dependence in view, which a mixture of many would blur into a bell. With
        `every_pair`, unrelated ones come too. Also returns the columns of each direction that is a pair's.
        """
        rng, owners, axes = np.random.default_rng(0), self.owners, np.eye(len(self.owners))
        places = {name: np.flatnonzero(owners == name) for name in self.names}
        pairs = [(a, b) for first, second in self.links.edges for a in places[first] for b in places[second]]
        pairs = rng.permutation(np.array(pairs, int).reshape(-1, 2)).tolist()
        if every_pair:
            others = [(a, b) for a, b in combinations(range(len(owners)), 2) if owners[a] != owners[b]]
            pairs += [
                others[i] for i in rng.permutation(len(others)) if not self.links.has_edge(*owners[list(others[i])])
            ]
        pairs = [(min(pair), max(pair)) for pair in pairs[:_MOST_PAIRS]]
        directions = [axes[a] + sign * axes[b] for a, b in pairs for sign in (1, -1)]
        for a, b in pairs[:_MOST_TRIPLES]:
            if thirds := sorted(nx.common_neighbors(self.links, owners[a], owners[b])):
                directions.append(rng.choice([-1, 1], 3) @ axes[[a, b, rng.choice(places[rng.choice(thirds)])]])
        return np.reshape(directions, (-1, len(owners))).T, [(owners[a], owners[b]) for a, b in pairs for _ in range(2)]

    @cached_property
    def neighbourhoods(self) -> Tensor:
        """(features, features): 1 where two are of one column, or of related ones."""
        near = nx.to_numpy_array(self.links, self.names) + np.eye(len(self.names))
        places = [self.names.index(name) for name in self.owners]
        return torch.tensor(near[places][:, places])
