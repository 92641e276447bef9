"""One or two hidden Normal nodes, integrated on an even grid, as in item response and random-effects models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from otpdag.core.families import Binomial, Normal
from otpdag.network.model import Network


@dataclass(frozen=True)
class Quadrature:
    """The grid is of each node's own noise. On a smooth bell, the trapezoid rule's error falls exponentially."""

    names: list[str]
    noise: Tensor  # (nodes, points)
    log_density: float  # of the points, if they were spread evenly over their cells

    @classmethod
    def find(
        cls, network: Network, unknown: list[str], discrete: Mapping[str, int], gap: float | None
    ) -> "Quadrature | None":
        """Discrete items set the gap between points. Other children can have one node above them, given a `gap`."""
        graph, declared = network.graph, network.dag.declared
        items = {child for name in unknown for child in graph.arcs[name]} - set(unknown)
        if not 0 < len(unknown) <= 2 or not all(
            isinstance(getattr(network.mechanisms[name], "family", 0), Normal)
            and not graph[name].observed
            and discrete.keys().isdisjoint(graph[name].parents)
            for name in unknown
        ):
            return None
        if not all(network.variables[name].size or isinstance(declared[name].family, Binomial) for name in items):
            return cls.even(unknown, gap) if gap and len(unknown) == 1 else None
        # A yes-or-no answer narrows the posterior by only so much.
        answers = sum(getattr(declared[name].family, "trials", network.variables[name].size - 1) for name in items)
        gap = min(0.25, 0.9 / (answers / len(unknown) + 1) ** 0.5) * (1.4 if len(unknown) == 2 else 1)
        return cls.even(unknown, gap)

    @classmethod
    def even(cls, unknown: list[str], gap: float) -> "Quadrature":
        reach = 6.5 if len(unknown) == 1 else 5.2
        line = gap * torch.arange(-(reach // gap), reach // gap + 1, dtype=torch.float64)
        points = torch.cartesian_prod(*[line] * len(unknown)).view(-1, len(unknown))
        points = points[points.norm(dim=1) <= reach]
        return cls(unknown, points.T, -math.log(len(points) * gap ** len(unknown)))

    @torch.no_grad()
    def particles(self, network: Network, columns: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Values (rows or 1, points), and their log-density."""
        first = columns[self.names[0]]
        values, log_density = dict[str, Tensor](), first.new_full((len(first), self.noise.shape[1]), self.log_density)
        for name, noise in zip(self.names, self.noise.to(first), strict=True):
            parents = network.graph[name].parents
            shown = {each: network.known(each, columns[each]).unsqueeze(-1) for each in parents}
            law = network.mechanisms[name](*network.parents(name, shown | values))
            values[name], log_density = torch.atleast_2d(law.loc + law.scale * noise), log_density - law.scale.log()
        return values, log_density
