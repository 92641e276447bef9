"""Integrates one or two hidden Normal nodes on an even grid, as in item response and random-effects models.

This is the trapezoid rule. For a smooth, bell-shaped integrand its error falls exponentially with the number of points
(Trefethen & Weideman 2014).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from otpdag.core.families import Binomial
from otpdag.network.declaring.model import Network


@dataclass(frozen=True)
class Quadrature:
    """A grid over the standardised noise of each hidden node."""

    names: list[str]
    noise: Tensor  # (nodes, points)
    log_density: float  # of the points, if they were spread evenly over the area that the grid covers

    @classmethod
    def find(
        cls, network: Network, unknown: list[str], discrete: Mapping[str, int], spacing: float | None
    ) -> "Quadrature | None":
        """The grid for these unknowns, or None if there is none.

        If all their children are discrete items, those determine the spacing. Otherwise there must be a single unknown,
        and the caller must give a `spacing`.
        """
        graph, families = network.graph, network.families
        items = {child for name in unknown for child in graph.arcs[name]} - set(unknown)
        if not 0 < len(unknown) <= 2 or not all(
            network.is_linear_normal(name)
            and not graph[name].observed
            and discrete.keys().isdisjoint(graph[name].parents)
            for name in unknown
        ):
            return None
        if not all(network.sizes[name] or isinstance(families[name], Binomial) for name in items):
            return cls.even(unknown, spacing) if spacing and len(unknown) == 1 else None
        # A yes-or-no answer narrows the posterior by only so much.
        answers = sum(getattr(families[name], "trials", network.sizes[name] - 1) for name in items)
        spacing = min(0.25, 0.9 / (answers / len(unknown) + 1) ** 0.5) * (1.4 if len(unknown) == 2 else 1)
        return cls.even(unknown, spacing)

    @classmethod
    def even(cls, unknown: list[str], spacing: float) -> "Quadrature":
        """A square grid, cut to a disc outside which the prior has next to no mass."""
        reach = 6.5 if len(unknown) == 1 else 5.2
        line = spacing * torch.arange(-(reach // spacing), reach // spacing + 1, dtype=torch.float64)
        points = torch.cartesian_prod(*[line] * len(unknown)).view(-1, len(unknown))
        points = points[points.norm(dim=1) <= reach]
        return cls(unknown, points.T, -math.log(len(points) * spacing ** len(unknown)))

    @torch.no_grad()
    def particles(self, network: Network, columns: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """The nodes' values at the grid's points, (rows or 1, points), and their log-density."""
        first = columns[self.names[0]]
        values, log_density = dict[str, Tensor](), first.new_full((len(first), self.noise.shape[1]), self.log_density)
        for name, noise in zip(self.names, self.noise.to(first), strict=True):
            parents = network.graph[name].parents
            shown = {parent: network.known(parent, columns[parent]).unsqueeze(-1) for parent in parents}
            prior = network.distribution(name, shown | values)
            values[name], log_density = (
                torch.atleast_2d(prior.loc + prior.scale * noise),
                log_density - prior.scale.log(),
            )
        return values, log_density
