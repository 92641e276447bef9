"""Integrates linear-Gaussian unknowns in closed form, by Gaussian variable elimination (Koller & Friedman 2009).

Their posterior is Gaussian, and every cost that involves them is quadratic in one node and its parents. So a few points
give each expectation exactly, if they have the posterior's mean, and its covariance within each such family. These are
sigma points (Julier & Uhlmann 1997), and they take the place of sampled particles. The unknowns are eliminated one by
one, so a sparse graph costs little.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from otpdag.core.families.normal import simplex_points
from otpdag.network.declaring.model import Network
from otpdag.network.inference.elimination import Scope, elimination_order

_MOST_CASES = 64  # joint states of the switches, each of which costs an elimination; with more, the block is sampled


@dataclass(frozen=True)
class GaussianBlock:
    """The continuous unknowns of some rows, where they and all their children are Normal regressions."""

    later: dict[str, Scope]  # each unknown in the order of elimination, with the later ones that it then depends on
    members: list[str]  # the unknowns and their children
    switches: list[str]  # unknown discrete parents of the members; each of their joint states is a case
    n_cases: int

    @classmethod
    def find(cls, network: Network, unknown: list[str], discrete: Mapping[str, int]) -> "GaussianBlock | None":
        """The block of these unknowns, or None if they are not linear-Gaussian. `discrete` sizes the others."""
        graph, names = network.graph, set(unknown)
        members = list(dict.fromkeys(member for name in unknown for member in (name, *graph.arcs[name])))
        if not (unknown and all(network.is_linear_normal(name) for name in members)):
            return None
        switches = [name for name in discrete if not set(graph.arcs[name]).isdisjoint(members)]
        if (n_cases := math.prod(discrete[name] for name in switches)) > _MOST_CASES:
            return None
        families = [tuple(member for member in (name, *graph[name].parents) if member in names) for name in members]
        order = elimination_order(families, dict.fromkeys(unknown, 2))[0]
        turns = {name: turn for turn, name in enumerate(order)}
        return cls(
            {name: tuple(sorted(neighbours, key=turns.__getitem__)) for name, neighbours in order.items()},
            members,
            switches,
            n_cases,
        )

    def size(self, most_gaps: int) -> int:
        """The number of dimensions that the points span, if no row has more than `most_gaps` of the unknowns."""
        return min(most_gaps, 1 + max(map(len, self.later.values())))

    @torch.no_grad()
    def particles(
        self, network: Network, columns: Mapping[str, Tensor], most_gaps: int, uniform: bool, epsilon: float
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Values (rows, cases × (size + 1)) of the unknowns and switches, and their log-density.

        With `uniform`, all rows have the same gaps in every member, and share one factorisation.
        """
        cases, log_density = self._cases(network, columns)
        gaps = {name: columns[name][: 1 if uniform else None].isnan().unsqueeze(-1) for name in self.members}
        precision, linear = self._eliminated(self._equations(network, columns, cases, gaps, epsilon), gaps, log_density)
        size = self.size(most_gaps)
        simplex, axes = simplex_points(size, log_density), log_density.new_ones(size).diag()
        means: dict[str, Tensor] = {}
        spreads: dict[str, Tensor] = {}  # (rows or 1, cases, size): a row of the covariance's root
        values, n_drawn, log_density = {}, log_density.new_zeros((), dtype=torch.long), log_density.unsqueeze(-1)
        for name, later in reversed(self.later.items()):
            (diagonal, *links), gap = precision[name], gaps[name]
            n_drawn = n_drawn + gap.long()
            # A node's noise must be independent of the nodes that it depends on. It may reuse any other direction.
            noise = axes[n_drawn - 1] if size == most_gaps else _orthogonal([spreads[other] for other in later], axes)
            noise = noise * gap.unsqueeze(-1)
            means[name], spreads[name] = linear[name] / diagonal, noise / diagonal.sqrt().unsqueeze(-1)
            for other, link in zip(later, links, strict=True):
                means[name] = means[name] - link / diagonal * means[other]
                spreads[name] = spreads[name] - (link / diagonal).unsqueeze(-1) * spreads[other]
            points = (means[name].unsqueeze(-1) + spreads[name] @ simplex.T).flatten(1)
            values[name] = points.where(gap, columns[name].unsqueeze(-1))
            constant = gap * (diagonal / (2 * math.pi)).log()
            log_density = log_density + (constant.unsqueeze(-1) - (noise @ simplex.T).square()) / 2
        values.update({name: states.repeat_interleave(size + 1, 1) for name, states in cases.items()})
        return values, log_density.flatten(1)

    def _cases(self, network: Network, columns: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """The state of each switch in each case, and the cases' log-density.

        A case that contradicts its row gets an infinite density, and so no weight.
        """
        first = columns[self.members[0]]
        code, cases = torch.arange(self.n_cases, device=first.device).unsqueeze(0), {}
        log_density = first.new_full((len(first), self.n_cases), -math.log(self.n_cases))
        for name in self.switches:
            code, cases[name] = code // network.sizes[name], code % network.sizes[name]
            shown = columns[name].unsqueeze(-1)
            log_density = log_density.masked_fill(~shown.isnan() & (shown != cases[name]), 1e100)
        return cases, log_density

    def _equations(
        self,
        network: Network,
        columns: Mapping[str, Tensor],
        cases: Mapping[str, Tensor],
        gaps: Mapping[str, Tensor],
        epsilon: float,
    ) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        """Each member's standardised residual with every unknown at 0, and its slope in each unknown.

        Every tensor has the shape (rows or 1, cases).
        """
        graph = network.graph
        for name in self.members:
            table, family = network.mechanisms[name], (*graph[name].parents, name)
            values = {
                member: cases.get(member, network.known(member, columns[member]).unsqueeze(-1)) for member in family
            }
            parents = network.parents(name, values)
            weight = (-table.rows(table.log_scale, parents)).exp() / (epsilon**0.5 if graph[name].observed else 1)
            slopes = {name: weight * gaps[name]} if name in self.later else {}
            weight = weight if name in self.later else weight * ~gaps[name]  # a missing leaf says nothing
            for index, parent in enumerate(network.arguments[name][len(table.sizes) :]):
                if parent in self.later:
                    slopes[parent] = -table.rows(table.slopes[:, index], parents) * weight * gaps[parent]
            yield (values[name] - table.predictor(parents)) * weight, slopes

    def _eliminated(
        self, equations: Iterator[tuple[Tensor, dict[str, Tensor]]], gaps: Mapping[str, Tensor], like: Tensor
    ) -> tuple[dict[str, list[Tensor]], dict[str, Tensor]]:
        """Run Gaussian elimination on the posterior's precision matrix, and on its linear term, precision × mean.

        An unknown's row of the matrix holds its diagonal entry, and then one entry for each node in `later`.
        """
        zero = like.new_zeros(1, self.n_cases)
        rows = {name: {name: zero + ~gaps[name], **dict.fromkeys(later, zero)} for name, later in self.later.items()}
        linear = dict.fromkeys(self.later, zero)
        for residual, slopes in equations:
            for name, slope in slopes.items():
                linear[name] = linear[name] - slope * residual
                for other in slopes.keys() & rows[name].keys():
                    rows[name][other] = rows[name][other].addcmul(slope, slopes[other])
        for name, later in self.later.items():
            for index, first in enumerate(later):
                share = rows[name][first] / rows[name][name]
                linear[first] = linear[first] - share * linear[name]
                for other in later[index:]:
                    rows[first][other] = rows[first][other].addcmul(share, rows[name][other], value=-1)
        return {name: list(row.values()) for name, row in rows.items()}, linear


def _orthogonal(vectors: list[Tensor], axes: Tensor) -> Tensor:
    """A unit vector at right angles to the `vectors`, of which there are fewer than `axes`."""
    if len(axes) == 2 and vectors:  # as in a chain, where a quarter turn is much quicker
        first, second = vectors[0].unbind(-1)
        angle = torch.atan2(first, -second)
        return torch.stack([angle.cos(), angle.sin()], -1)
    projector = axes
    for vector in vectors:
        rest = (projector * vector.unsqueeze(-2)).sum(-1)
        squared = rest.square().sum(-1, keepdim=True)
        rest = rest * (squared > 1e-20 * vector.square().sum(-1, keepdim=True)) / squared.clamp_min(1e-300).sqrt()
        projector = projector - rest.unsqueeze(-1) * rest.unsqueeze(-2)
    length, best = projector.diagonal(0, -2, -1).max(-1, keepdim=True)
    return projector.take_along_dim(best.unsqueeze(-1), -2).squeeze(-2) / length.sqrt()
