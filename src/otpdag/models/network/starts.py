"""Starting parameters for a network, shared by every method."""

import networkx as nx
import torch
from torch import Tensor

from otpdag.families import Normal
from otpdag.families.table import Table
from otpdag.models.clustering import cluster
from otpdag.models.network.base import Network

_MAX_ROWS = 3000
_FACTORING_ROUNDS = 15


@torch.no_grad()
def initialise(network: Network, rows: Tensor, from_data: bool) -> None:
    """Start each table at its column's mean, and part the states of each hidden parent.

    From the data, a state starts as a k-means cluster of the node's nearest observed descendants, and a
    real node as the common factor of its real children.
    """
    rows, graph = rows[torch.randperm(len(rows))[:_MAX_ROWS]], network.graph
    columns, clusters = network.columns(rows), {}
    for name in graph.hidden:
        layers = ([each for each in layer if graph[each].observed] for layer in nx.bfs_layers(graph.arcs, name))
        nearest = next(filter(None, layers), [])
        if from_data and nearest and network.variables[name].size:
            points, seed = network.features(columns, nearest).numpy(), int(torch.randint(2**31, ()))
            clusters[name] = torch.from_numpy(cluster(points, network.variables[name].size, seed))
    for name, table in network.mechanisms.items():
        if not isinstance(table, Table):
            continue
        arguments = network.arguments[name]
        if table.slopes is not None:
            hidden = torch.tensor([not graph[each].observed for each in arguments[len(table.sizes) :]])
            table.slopes.normal_(0, 0.3).mul_(hidden)
        if not table.natural.requires_grad:
            continue
        overall = _natural_by_group(network, name, columns[name], rows.new_ones(len(rows), 1))
        table.natural.copy_(overall.expand_as(table.natural))
        for parent, states in zip(arguments, table.row_parents(), strict=False):
            if parent in clusters and graph[name].observed:
                table.natural.add_(
                    (_natural_by_group(network, name, columns[name], clusters[parent]) - overall)[states]
                )
        if any(not graph[each].observed for each in arguments):
            clustered = graph[name].observed and any(each in clusters for each in arguments)
            table.natural.add_(torch.randn_like(table.natural), alpha=0.05 if clustered else 0.7)
    if from_data:
        _start_factors(network, columns)


def _start_factors(network: Network, columns: dict[str, Tensor]) -> None:
    graph = network.graph
    names = [name for name in graph.observed if isinstance(getattr(network.mechanisms[name], "family", None), Normal)]
    if len(names) < 2:
        return
    unexplained = torch.stack([columns[name].nan_to_num(0) for name in names]).cov(correction=0)
    for name in graph.hidden:
        children = torch.tensor([index for index, each in enumerate(names) if each in graph.arcs[name]])
        if name not in network.reals or len(children) < 2:
            continue
        block = children.unsqueeze(-1), children
        loadings = _principal_axis(unexplained[block])
        unexplained[block] -= loadings.outer(loadings)
        for index, loading in zip(children, loadings, strict=True):
            table = network.mechanisms[names[index]]
            table.slopes[:, network.arguments[names[index]].index(name) - len(table.sizes)] = loading
            if not table.sizes:
                table.natural.zero_()  # no states to part
            if table.log_scale.requires_grad:
                table.log_scale.copy_((1 - table.slopes.square().sum(-1)).clamp_min(0.1).log() / 2)


def _principal_axis(covariance: Tensor) -> Tensor:
    """Loadings whose products fit the covariances. Unlike a principal component, they leave out the noise."""
    reduced = covariance.clone()
    for _ in range(_FACTORING_ROUNDS):
        variances, directions = torch.linalg.eigh(reduced)
        loadings = directions[:, -1] * variances[-1].clamp_min(0.01).sqrt()
        reduced.diagonal().copy_(loadings.square().minimum(0.9 * covariance.diagonal()))
    return loadings


def _natural_by_group(network: Network, name: str, column: Tensor, members: Tensor) -> Tensor:
    table, variable = network.mechanisms[name], network.variables[name]
    members = members * ~column.isnan().unsqueeze(-1)
    sizes = members.sum(0)
    if not variable.size:
        return table.family.to_natural((members.T @ column.nan_to_num(0) + table.prior_mean) / (sizes + 1))
    frequencies = members.T @ network.features({name: column}, [name]) / sizes.clamp_min(1).unsqueeze(-1)
    return table.family.to_natural(0.7 * frequencies + 0.3 / variable.size)  # clusters are sharper than the truth
