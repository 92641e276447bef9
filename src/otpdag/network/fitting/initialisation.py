"""Chooses a graph's starting parameters, for every method.

Hidden classes start from k-means or from short runs of EM (Biernacki, Celeux & Govaert 2003). Hidden numbers start from
principal axis factoring.
"""

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from otpdag.core.families.scored import ScoredFamily
from otpdag.core.families.table import Table
from otpdag.core.families.von_mises import best_line
from otpdag.core.model import EXACT
from otpdag.fit.clustering import cluster
from otpdag.fit.em import maximise_all
from otpdag.fit.short_runs import MOST_CLASSES, short_run_em
from otpdag.fit.surrogate import SurrogateColumn, SurrogateMixture
from otpdag.network.declaring.model import Network
from otpdag.network.inference.coupling import RowCoupling

# The rows from which a start is made, and those for each line of angles. More cost time, and find rarer classes.
START_ROWS, _LINE_ROWS = 3000, 500
_FACTORING_ROUNDS = 15  # each costs an eigendecomposition, and a start need not converge


@torch.no_grad()
def initialise(network: Network, rows: Tensor, from_data: bool) -> None:
    """Start each table at its column's mean, and move the states of each hidden parent apart.

    With `from_data`, a state starts as a k-means cluster of the node's nearest observed descendants, and a hidden
    number as the common factor of its Normal children.
    """
    rows, graph = rows[torch.randperm(len(rows))[:START_ROWS]], network.graph
    columns, clusters = network.columns(rows), {}
    for name in graph.hidden:
        if from_data and network.sizes[name] and _nearest(network, name):
            clusters[name] = _classes(network, name, rows, by_mixture=False)
    for name, table in network.mechanisms.items():
        if not isinstance(table, Table):
            continue
        arguments = network.arguments[name]
        if table.slopes is not None:
            hidden = torch.tensor([not graph[parent].observed for parent in arguments[len(table.sizes) :]])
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
        if any(not graph[parent].observed for parent in arguments):
            clustered = graph[name].observed and any(parent in clusters for parent in arguments)
            table.natural.add_(torch.randn_like(table.natural), alpha=0.05 if clustered else 0.7)
        if from_data and table.family.period and graph[name].observed:
            _start_angles(network, name, columns)
    if from_data:
        _start_factors(network, columns)


def start_from_classes(
    network: Network, coupling: RowCoupling, rows: Tensor, by_mixture: bool, hard: bool = False
) -> None:
    """Guess each row's hidden classes, and fit every table as if they had been observed."""
    names = [name for name in network.graph.hidden if network.sizes[name] and _nearest(network, name)]
    tables = {name: mechanism for name, mechanism in network.mechanisms.items() if isinstance(mechanism, Table)}
    if (
        not names
        or network.sizes[names[0]] > MOST_CLASSES  # the rows are copied once for each class
        or any(not network.mechanisms[name].natural.requires_grad for name in names if name in tables)
    ):
        return  # a frozen table gives the states a meaning, which a guess would not follow
    rows = rows[torch.randperm(len(rows))[:START_ROWS]]
    classes = {name: _classes(network, name, rows, by_mixture, hard) for name in names}
    n_copies = network.sizes[names[0]]
    completed, places = rows.repeat(n_copies, 1), {name: index for index, name in enumerate(network.variables)}
    completed[:, places[names[0]]] = torch.arange(n_copies).repeat_interleave(len(rows))
    completed[:, -1] *= classes[names[0]].T.flatten() * n_copies * len(rows) / rows[:, -1].sum()
    for name in names[1:]:
        completed[:, places[name]] = classes[name].multinomial(n_copies, replacement=True).T.flatten()
    one_step_suffices = not (network.reals or any(table.slopes is not None for table in tables.values()))
    for _ in range(
        8 if any(isinstance(table.family, ScoredFamily) for table in tables.values()) else 1 if one_step_suffices else 3
    ):
        with torch.no_grad():
            atoms = coupling(network, completed, EXACT).atoms
        maximise_all(network, atoms, tables_only=True)
        network.zero_grad()
    for name, table in tables.items():  # natural steps are slow to leave a probability of 0
        if network.sizes[name] and table.slopes is None and table.natural.requires_grad:
            floor = 1e-3 if by_mixture and not (hard and network.graph[name].observed) else 0.1
            table.natural.data.copy_((table.natural.softmax(-1) + floor).log())


def _nearest(network: Network, name: str) -> list[str]:
    """A node's nearest observed descendants."""
    graph = network.graph
    layers = ([node for node in layer if graph[node].observed] for layer in nx.bfs_layers(graph.arcs, name))
    return next(filter(None, layers), [])


def _classes(network: Network, name: str, rows: Tensor, by_mixture: bool, hard: bool = False) -> Tensor:
    """Each row's share in a hidden node's classes, by k-means or by a mixture from short runs of EM."""
    columns, nearest, size = network.columns(rows), _nearest(network, name), network.sizes[name]
    seed, weights = int(torch.randint(2**31, ())), rows[:, -1].numpy()
    if not by_mixture or size == 1 or (hard and all(network.sizes[child] for child in nearest)):
        points = network.points(columns, nearest).numpy()
        return torch.from_numpy(cluster(points, size, seed, weights=None if (weights == 1).all() else weights))
    parts = [
        SurrogateColumn(network.families[child], *_values_and_inputs(network, columns, child)) for child in nearest
    ]
    rng = np.random.default_rng(seed)
    return torch.from_numpy(short_run_em(SurrogateMixture(parts, weights, rng, None), size, rng, hard)[0].copy())


def _values_and_inputs(network: Network, columns: dict[str, Tensor], name: str) -> tuple[np.ndarray, np.ndarray]:
    """A node's values and its observed continuous parents, as arrays for that mixture."""
    column, size = columns[name].unsqueeze(-1), network.sizes[name]
    if network.families[name].support == "labels":
        column = (column == torch.arange(size)).double().where(~column.isnan(), torch.nan)
    linear = name not in network.custom and not size
    parents = [parent for parent in network.graph[name].parents if network.graph[parent].observed and linear]
    inputs = [network.standardised(parent, columns[parent]) for parent in parents if not network.sizes[parent]]
    return column.numpy(), torch.column_stack([column[:, :0], *inputs]).numpy()


def _start_angles(network: Network, name: str, columns: dict[str, Tensor]) -> None:
    """Start each row of an angle's table at the best line through its data.

    The rows of hidden classes are fitted in turn, and each gives most weight to the data that earlier lines missed.
    """
    table, graph = network.mechanisms[name], network.graph
    discrete, continuous = network.arguments[name][: len(table.sizes)], network.arguments[name][len(table.sizes) :]
    if not (shown := [parent for parent in continuous if graph[parent].observed]):
        return
    inputs = torch.stack([network.standardised(parent, columns[parent]) for parent in shown], 1)
    weights = (~(columns[name] + inputs.sum(1)).isnan()).double()
    angles, inputs, variables = columns[name].nan_to_num(0), inputs.nan_to_num(0), network.variables
    for row in range(len(table.natural)):
        members = weights > 0
        for parent, states in zip(discrete, table.row_parents(), strict=True):
            members &= columns[parent] == states[row] if graph[parent].observed else True
        if len(chosen := members.nonzero()[:_LINE_ROWS, 0]):
            intercept, slopes = best_line(
                angles[chosen], inputs[chosen], weights[chosen], [variables[parent] for parent in shown]
            )
            table.natural[row], table.slopes[row, [continuous.index(parent) for parent in shown]] = intercept, slopes
            weights[members] *= (1 - (angles - intercept - inputs @ slopes).cos()[members]) / 2


def _start_factors(network: Network, columns: dict[str, Tensor]) -> None:
    """Start the loadings on each hidden number from the covariance that the earlier ones leave unexplained."""
    graph = network.graph
    names = [name for name in graph.observed if network.is_linear_normal(name)]
    if len(names) < 2:
        return
    unexplained = torch.stack([columns[name].nan_to_num(0) for name in names]).cov(correction=0)
    for name in graph.hidden:
        children = torch.tensor([index for index, child in enumerate(names) if child in graph.arcs[name]])
        if name not in network.reals or len(children) < 2:
            continue
        block = children.unsqueeze(-1), children
        loadings = _principal_axis(unexplained[block])
        unexplained[block] -= loadings.outer(loadings)
        for index, loading in zip(children, loadings, strict=True):
            table = network.mechanisms[names[index]]
            table.slopes[:, network.arguments[names[index]].index(name) - len(table.sizes)] = loading
            if not table.sizes and table.natural.requires_grad:
                table.natural.zero_()  # there are no states to move apart
            if table.log_scale.requires_grad:
                table.log_scale.copy_((1 - table.slopes.square().sum(-1)).clamp_min(0.1).log() / 2)


def _principal_axis(covariance: Tensor) -> Tensor:
    """One factor's loadings, by principal axis factoring. Unlike a principal component, it leaves out the noise."""
    reduced = covariance.clone()
    for _ in range(_FACTORING_ROUNDS):
        variances, directions = torch.linalg.eigh(reduced)
        loadings = directions[:, -1] * variances[-1].clamp_min(0.01).sqrt()
        reduced.diagonal().copy_(loadings.square().minimum(0.9 * covariance.diagonal()))
    return loadings


def _natural_by_group(network: Network, name: str, column: Tensor, members: Tensor) -> Tensor:
    """The natural parameters that fit a column within each group. `members` is (rows, groups)."""
    table, variable = network.mechanisms[name], network.variables[name]
    members = members * ~column.isnan().unsqueeze(-1)
    sizes = members.sum(0)
    if isinstance(table.family, ScoredFamily):
        shares = (members.T + 1e-9) / (sizes.unsqueeze(-1) + 1e-9 * len(members))
        return table.family.to_natural(table.family.centres(shares, column.nan_to_num(variable.centre)))
    if not variable.size:
        return table.family.to_natural((members.T @ column.nan_to_num(0) + table.prior_mean) / (sizes + 1))
    counted = members.new_zeros(variable.size, members.shape[1]).index_add_(0, network.known(name, column), members)
    frequencies = counted.T / sizes.clamp_min(1).unsqueeze(-1)
    return table.family.to_natural(0.7 * frequencies + 0.3 / variable.size)  # clusters are sharper than the truth
