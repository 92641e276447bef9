"""Computes the exact coupling of a large graph of Normal regressions whose rows all leave the same nodes unknown.

All its nodes together are one multivariate Normal, so one Cholesky factorisation gives every row's posterior, as in the
E-step of factor analysis (Rubin & Thayer 1982). The answer is that of `gaussian.py`, which visits the nodes in turn.
"""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.families.normal import simplex_points
from otpdag.network.declaring.model import Network

# Dense matrices cost the cube of the number of nodes, and a visit to each node about a millisecond. With fewer nodes
# than the first of these neither matters, and with more than the second the visits cost less.
_DENSE_NODES = range(32, 1500)


def is_large_and_normal(network: Network) -> bool:
    """Whether every node is a Normal regression or a numeric input, and there are enough of them to gain."""
    return len(network.variables) in _DENSE_NODES and all(
        not network.sizes[node.name] if node.given else network.is_linear_normal(node.name) for node in network.graph
    )


@torch.no_grad()
def normal_coupling(network: Network, rows: Tensor, unknown: Collection[str], epsilon: float) -> Coupling:
    """Each node has a few atoms with the mean and covariance that its family has over all rows and their posteriors."""
    places = {name: place for place, name in enumerate(network.variables)}
    by_size: dict[int, list[str]] = {}
    for node in network.graph:
        if not node.given:
            by_size.setdefault(len(node.parents), []).append(node.name)

    # A row's standardised residuals are `slopes @ values - intercepts`, and its log-density is minus half their square.
    slopes, intercepts, groups = rows.new_zeros(len(places), len(places)), rows.new_zeros(len(places), 1), []
    for size, names in by_size.items():
        tables = [network.mechanisms[name] for name in names]
        families = [[places[member] for member in (name, *network.arguments[name])] for name in names]
        groups.append((names, index := torch.tensor(families, device=rows.device)))
        tempering = rows.new_tensor([epsilon**0.5 if network.graph[name].observed else 1 for name in names])
        weight = ((-torch.cat([table.log_scale for table in tables])).exp() / tempering).unsqueeze(-1)
        links = [-torch.cat([table.slopes for table in tables])] if size else []
        slopes[index[:, :1], index] = weight * torch.cat([torch.ones_like(weight), *links], 1)
        intercepts[index[:, 0]] = weight * torch.cat([table.natural for table in tables]).unsqueeze(-1)

    gaps, values = torch.tensor([places[name] for name in unknown], device=rows.device), rows[:, :-1].T.nan_to_num(0)
    axes, root = torch.linalg.qr(slopes[:, gaps])  # the posterior's precision is rootᵀ root
    spread = torch.linalg.solve_triangular(root, torch.eye(len(gaps)).to(root), upper=True)
    values[gaps] = spread @ (axes.T @ intercepts - axes.T @ slopes @ values)
    mass, shares = rows[:, -1].mean(), rows[:, -1] / rows[:, -1].sum()
    means, within_rows = values @ shares, rows.new_zeros(len(places), len(gaps))
    within_rows[gaps] = spread
    deviations = torch.hstack([(values - means.unsqueeze(-1)) * shares.sqrt(), within_rows])

    atoms = {}
    for names, index in groups:
        points = moment_points(means[index], deviations[index])
        weight = mass.expand(points.shape[1]) / points.shape[1]
        for name, (value, *parents) in zip(names, points.mT, strict=True):
            atoms[name] = Atoms(value, tuple(parents), weight)
    entropy = len(gaps) * (1 + math.log(2 * math.pi)) / 2 - root.diagonal().abs().log().sum()
    return Coupling(atoms, log_density=-mass * entropy)


def moment_points(means: Tensor, deviations: Tensor) -> Tensor:
    """The fewest points of equal weight that have these means, and D Dᵀ as their covariance, for deviations D.

    A QR factor keeps the digits of a small residual variance, which the covariance itself would lose.
    Shapes: (families, members), (families, members, n) -> (families, at most members + 1, members).
    """
    root = torch.linalg.qr(deviations.mT, mode="r").R
    return means.unsqueeze(1) + simplex_points(root.shape[1], root) @ root
