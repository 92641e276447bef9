"""Handles many discrete leaves with the same hidden parents as one matrix product.

These are the items of a latent class model (Lazarsfeld & Henry 1968) or of an item response model. All rows share the
values that the parents can take: the classes, or the points of a quadrature grid. So the E-step needs only each item's
log-probabilities at those values, and the M-step only the expected count of each answer there (Bock & Aitkin 1981).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from otpdag.core.coupling import Atoms, barycentres
from otpdag.core.families.table import Table
from otpdag.network.declaring.model import Network

# Indicator columns save time for each further item, and cost memory for each further label.
_LEAST_ITEMS, _MOST_LABELS = 3, 8


@dataclass(frozen=True)
class Items:
    """Observed discrete leaves whose parents are one hidden class, or hidden traits that depend on no column."""

    parents: tuple[str, ...]
    sizes: dict[str, int]  # each item's number of labels
    of_class: bool

    def indicators(self, columns: Mapping[str, Tensor]) -> Tensor:
        """The answers in one-hot form, (labels of all items, rows). A missing answer is all zeros."""
        first = columns[self.parents[0]]
        labels = torch.arange(_MOST_LABELS, device=first.device).unsqueeze(-1)
        return torch.cat([columns[name] == labels[:size] for name, size in self.sizes.items()]).to(first)

    @torch.no_grad()
    def log_values(self, network: Network, indicators: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
        """The log-likelihood of each row's answers: (rows, 1, classes), or (rows, grid points) under traits."""
        if self.of_class:
            return (torch.cat([network.log_table(name) for name in self.sizes], 1) @ indicators).T.unsqueeze(1)
        tables = [network.mechanisms[name] for name in self.sizes]
        logits = torch.cat([table.slopes[0] for table in tables]) @ torch.stack(self._parent_values(network, draws))
        logits += torch.cat([table.natural for table in tables], 1).T
        return indicators.T @ torch.cat([item.log_softmax(0) for item in logits.split(list(self.sizes.values()))])

    def atoms(
        self, network: Network, indicators: Tensor, draws: Mapping[str, Tensor], marginal: Tensor
    ) -> dict[str, Atoms]:
        """For each item, one atom at each value of the parents. `marginal` is the posterior weight of those values."""
        counts = (indicators @ (marginal.sum(1) if self.of_class else marginal)).T
        parents = self._parent_values(network, draws)
        return {
            name: Atoms(barycentres(answers, mass.unsqueeze(-1)), parents, mass)
            for name, answers in zip(self.sizes, counts.split(list(self.sizes.values()), 1), strict=True)
            for mass in [answers.sum(-1)]
        }

    def _parent_values(self, network: Network, draws: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        if self.of_class:
            return network.mechanisms[next(iter(self.sizes))].row_parents()
        return tuple(draws[parent][0] for parent in self.parents)


def find_items(network: Network) -> dict[str, Items]:
    """Every group of items in the graph, by the name of its first item."""
    graph, variables = network.graph, network.variables
    groups: dict[tuple[str, ...], dict[str, int]] = {}
    for name in graph.modelled:
        size = variables[name].size
        if not graph.arcs[name] and isinstance(network.mechanisms[name], Table) and 0 < size <= _MOST_LABELS:
            groups.setdefault(graph[name].parents, {})[name] = size
    items = {}
    for parents, sizes in groups.items():
        if parents and len(sizes) >= _LEAST_ITEMS:
            of_class = len(parents) == 1 and variables[parents[0]].size > 0 and not graph[parents[0]].observed
            ancestors = network.with_ancestors(parents)
            if of_class or all(name in network.reals and not graph[name].observed for name in ancestors):
                items[next(iter(sizes))] = Items(parents, sizes, of_class)
    return items
