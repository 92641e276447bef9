"""Resolves the signs of hidden numbers.

Where negating a hidden node leaves the likelihood unchanged, as in factor analysis, a convention chooses its sign.
Under a user's mechanisms the sign can matter, and this lists the changes that a search should try.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from otpdag.core.families.table import Table
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.ties import hidden_groups
from otpdag.network.declaring.user_mechanisms import Custom
from otpdag.network.inference.proposal import Proposal

_N_PROBES = 20  # draws on which a symmetry is tested; each parameter costs a pass over them


@torch.no_grad()
def fix_signs(network: Network, proposal: Proposal | None) -> None:
    """Negate hidden numbers where that changes no likelihood, so that each rises with the total of its children."""
    graph = network.graph
    for group in reversed(hidden_groups(network.dag)):
        if not all(_can_mirror(network, name) for name in group):
            continue
        arcs = [(name, child) for name in group for child in graph.arcs[name]]
        judged = [arc for arc in arcs if graph[arc[1]].observed] or [arc for arc in arcs if arc[1] not in group]
        if sum(_rise(_slopes(network, *arc)) for arc in judged) >= 0:
            continue
        # Tied nodes share tables, and each table must be negated only once.
        negate({(view := _slopes(network, *arc)).data_ptr(): view for arc in arcs}.values())
        for table in {network.mechanisms[name] for name in group}:
            negate([table.natural] if table.slopes is None else [table.natural, table.slopes])
        for name in group if proposal is not None else ():
            proposal.mirror(name)  # type: ignore[union-attr]


@torch.no_grad()
def sign_changes(network: Network, rows: Tensor) -> list[list[Tensor]]:
    """List the sets of a user's parameters that may have ended with the wrong sign. Each parameter is a scalar view.

    Negating such a parameter undoes the negation of a hidden parent, as does a gain on an odd function. Each one forms
    a set alone, and all those under one parent form another.
    """
    values = network.sample_under(rows, _N_PROBES)

    def log_density(name: str, given: dict[str, Tensor]) -> Tensor:
        try:
            return network.log_prob_at(name, given)
        except ValueError:  # outside the mechanism's range
            return torch.full_like(values[name], torch.nan, dtype=torch.float64)

    singles: dict[int, list[Tensor]] = {}
    together = []
    for parent in (name for name in network.graph.hidden if name in network.reals):
        odd = {}
        for child in (name for name in network.graph.arcs[parent] if isinstance(network.mechanisms[name], Custom)):
            plain = log_density(child, values)
            free = (parameter for parameter in network.mechanisms[child].parameters() if parameter.requires_grad)
            for number in (number for parameter in free for number in parameter.view(-1)):
                number.neg_()
                if log_density(child, values | {parent: -values[parent]}).allclose(plain, atol=1e-6):
                    odd[number.data_ptr()] = number
                number.neg_()
        singles |= {key: [number] for key, number in odd.items()}
        together += [list(odd.values())] * (len(odd) > 1)
    return [*singles.values(), *together]


def negate(numbers: Iterable[Tensor]) -> None:
    """Negate these tensors in place."""
    for number in numbers:
        number.neg_()


def _can_mirror(network: Network, name: str) -> bool:
    mechanism, children = network.mechanisms[name], network.graph.arcs[name]
    return (
        name in network.reals
        and not network.graph[name].observed
        and isinstance(mechanism, Table)
        and (mechanism.natural.requires_grad or not mechanism.natural.any())
        and all(isinstance(network.mechanisms[child], Table) for child in children)
    )


def _slopes(network: Network, parent: str, child: str) -> Tensor:
    """A view of the child's slopes on this parent, of shape (rows,) or (rows, labels)."""
    table = network.mechanisms[child]
    return table.slopes[..., network.arguments[child].index(parent) - len(table.sizes)]


def _rise(slopes: Tensor) -> float:
    """The mean slope. For labels, it is that of the last label's log-odds against the first's."""
    return float((slopes if slopes.ndim == 1 else slopes[:, -1] - slopes[:, 0]).mean())
