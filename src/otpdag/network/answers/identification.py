"""Counts the parameters of a graph that no data could determine.

A model is locally identified where its Fisher information has full rank (Rothenberg 1971; Goodman 1974).
"""

from copy import deepcopy
from itertools import combinations

import torch

from otpdag.core.families.table import tables_of
from otpdag.core.seeding import seeded
from otpdag.fit.coordinates import count_parameters, free_masks
from otpdag.network.answers.posteriors import expected_terms
from otpdag.network.declaring.model import Network
from otpdag.network.inference.coupling import RowCoupling

# Every fit runs the rank test, so it is skipped beyond these many parameters, or arithmetic operations.
_MOST_PARAMETERS, _MOST_WORK = 120, 2.4e8


def n_symmetries(network: Network) -> int:
    """Count the linear changes of hidden Normal nodes that their children's slopes can undo, such as a rotation."""
    graph, tied = network.graph, {name for names in network.ties() if len(names) > 1 for name in names}
    factors = [name for name in network.absorbed if network.is_linear_normal(name)]
    children = {name: set(graph.arcs[name]) - set(factors) for name in factors}
    count = 0
    for first, second in combinations((name for name in factors if children[name] and not children[name] & tied), 2):
        # One can be mixed into another that has all its children. Without an arc, they must stay uncorrelated.
        ways = (children[first] <= children[second]) + (children[second] <= children[first])
        count += max(0, ways - (not graph.arcs.has_edge(first, second)))
    switched = [network.mechanisms[name] for name in network.absorbed if network.mechanisms[name].sizes]
    return count + sum(table.natural.requires_grad + table.log_scale.requires_grad for table in switched)


def n_unidentified(network: Network) -> int:
    """Count the unidentified parameters beyond the symmetries, by the rank of simulated scores at random parameters.

    It returns 0 where the graph is too large to tell, or has no exact likelihood.
    """
    graph = network.graph
    names = [node.name for node in graph if not all(graph[member].observed for member in (node.name, *node.parents))]
    size = count_parameters(network.mechanisms[name] for name in names)
    if not 0 < size <= _MOST_PARAMETERS or network.custom.intersection(names):
        return 0
    with seeded(0), torch.enable_grad():
        typical, n_rows = deepcopy(network), 100 + 8 * size
        for parameter in (
            parameter for table in tables_of(typical) for parameter in table.parameters() if parameter.requires_grad
        ):
            parameter.data.normal_(0, 0.8)
        inputs = {
            name: torch.randint(variable.size, (n_rows,)) if variable.size else torch.randn(n_rows).double()
            for name, variable in network.variables.items()
            if graph[name].given
        }
        values = typical.sample(n_rows, inputs)
        columns = [values[node.name].double() + (0 if node.observed else torch.nan) for node in graph]
        rows, coupling = torch.stack([*columns, torch.ones(n_rows)], 1), RowCoupling(typical).eval()
        plan = coupling.plan(typical, rows)
        if plan.sampled or plan.quadrature or n_rows**2 * plan.largest * plan.n_points * len(names) > _MOST_WORK:
            return 0
        terms = expected_terms(typical, coupling.posterior(typical, rows), names)
        free = {
            id(parameter): (parameter, mask)
            for name in names
            for parameter, mask, _ in free_masks(typical.mechanisms[name])
        }
        mixing = torch.randn(sum(int(mask.sum()) for _, mask in free.values()) + 5, n_rows).double()
        scores = torch.autograd.grad(
            terms, [parameter for parameter, _ in free.values()], mixing, is_grads_batched=True
        )
    matrix = torch.hstack([score[:, mask] for score, (_, mask) in zip(scores, free.values(), strict=True)])
    has_effect = matrix.norm(dim=0) > 1e-9  # these data may never reach some row of a table
    rank = (
        int(torch.linalg.matrix_rank(matrix[:, has_effect] / matrix[:, has_effect].norm(dim=0), rtol=1e-10))
        if has_effect.any()
        else 0
    )
    return max(0, int(has_effect.sum()) - rank - n_symmetries(network))
