"""Stacks many tables of one shape into a single table, so that a step costs about as much for all as for one.

A table has a row for each value of its discrete parents, and takes a natural step in all rows at once. So a stack is a
table with one more discrete parent, which says to which node a row belongs. Its step is that of its members.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, barycentres
from otpdag.core.families import Normal
from otpdag.core.families.table import Table
from otpdag.core.graph import Graph
from otpdag.core.model import Model
from otpdag.network.declaring.model import Network
from otpdag.network.inference.items import find_items
from otpdag.network.inference.joint_normal import moment_points

# Stacking costs a few operations on every step, and saves a few dozen for each member. Small groups gain little.
_LEAST_MEMBERS = 16


class StackedModel(Model):
    """A network's mechanisms, with each large group of like tables as one node that has its first member's name.

    The members' parameters become views of the stack's. So the network follows every step, and is saved as ever.
    """

    def __init__(self, network: Network) -> None:
        self.groups = {names[0]: names for names in _like_tables(network) if len(names) >= _LEAST_MEMBERS}
        absorbed = {name for names in self.groups.values() for name in names[1:]}
        mechanisms = {name: mechanism for name, mechanism in network.mechanisms.items() if name not in absorbed}
        for first, names in self.groups.items():
            mechanisms[first] = _stacked_table([network.mechanisms[name] for name in names])
        super().__init__(Graph(replace(network.graph[name], parents=()) for name in mechanisms), mechanisms)

    def stacked_atoms(self, atoms: Mapping[str, Atoms]) -> dict[str, Atoms]:
        """The atoms of this model's nodes, from the merged atoms of the network's."""
        stacked = {name: atoms[name] for name in self.mechanisms.position if name in atoms}
        for first, names in self.groups.items():
            fields = zip(
                *((atoms[name].weight, atoms[name].value, *atoms[name].parents) for name in names), strict=True
            )
            weight, value, *parents = (torch.stack(torch.broadcast_tensors(*field)) for field in fields)
            if isinstance(self.mechanisms[first].family, Normal):
                # A family with no unknown has one atom a row, which broadcasting has repeated.
                repeats = weight.new_tensor([weight[0].numel() / atoms[name].weight.numel() for name in names])
                weight = weight / repeats.view(-1, *(1,) * (weight.ndim - 1))
                weight, value, *parents = _with_same_moments(weight, value, *parents)
            member = torch.arange(len(names), device=weight.device).unsqueeze(-1)
            stacked[first] = Atoms(value, (member, *parents), weight)
        return stacked


def _like_tables(network: Network) -> list[list[str]]:
    """Groups of untied tables whose atoms merge into a few: tables of probabilities, items and Normal regressions."""
    items = {name: group.parents for group in find_items(network).values() for name in group.sizes}
    groups: dict[tuple[object, ...], list[str]] = {}
    for name, *tied in network.ties():
        if tied or not isinstance(table := network.mechanisms[name], Table):
            continue
        discrete = network.sizes[name] and (table.slopes is None or name in items)
        if discrete or (type(table.family) is Normal and not table.sizes):
            shapes = ((parameter.shape, parameter.requires_grad) for parameter in table.parameters())
            grid = None if table.slopes is None else items.get(name)
            groups.setdefault((network.graph[name].observed, table.sizes, grid, *shapes), []).append(name)
    return list(groups.values())


@torch.no_grad()
def _stacked_table(members: Sequence[Table]) -> Table:
    stack = deepcopy(members[0])
    stack.sizes = (len(members), *stack.sizes)
    for name, first in (*members[0].named_parameters(), ("mass", members[0].mass)):
        whole = torch.cat([getattr(member, name) for member in members])
        setattr(stack, name, whole if name == "mass" else nn.Parameter(whole, first.requires_grad))
        for member, rows in zip(members, whole.chunk(len(members)), strict=True):
            getattr(member, name).set_(rows)
    floors = stack.mass.new_tensor([member.least_log_scale for member in members])
    stack.least_log_scale = floors  # type: ignore[assignment]  # one for each row, which broadcasts as a number does
    return stack


def _with_same_moments(weight: Tensor, *coordinates: Tensor) -> list[Tensor]:
    """The weights and coordinates of a few points for each member, with the mean and covariance of its atoms.

    A Normal regression's cost is quadratic, so it cannot tell the two apart.
    """
    weight, *columns = (field.flatten(1) for field in torch.broadcast_tensors(weight, *coordinates))
    mass, points = weight.sum(1, keepdim=True), torch.stack(columns, 1)
    shares = barycentres(weight, mass).unsqueeze(1)
    means = points @ shares.mT
    merged = moment_points(means[..., 0], points.sub_(means).mul_(shares.sqrt()))
    return [mass.expand(merged.shape[:2]) / merged.shape[1], *merged.unbind(-1)]
