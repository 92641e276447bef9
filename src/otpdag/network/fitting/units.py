"""Chooses units for what has no column in the data: hidden numbers, and the parameters of a user's mechanisms.

Every method works on standardised values, and takes steps of about 1. A column gives its node a centre and a scale. A
hidden node gets them from its frozen values, from the data of a user's mechanism that takes it as a parent, or from its
own draws. Scaling a parameter's steps by its effect on the draws is diagonal preconditioning.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.families.base import Family, Variable
from otpdag.core.model import Model
from otpdag.core.seeding import seeded
from otpdag.fit.quasi_newton import has_few_own_parameters, maximise_likelihood, own_parameters
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.ties import hidden_groups
from otpdag.network.declaring.user_mechanisms import Custom
from otpdag.network.inference.proposal import in_range

# The rows and the random projections from which units are estimated. Only their order of magnitude matters.
_N_ROWS, _N_PROBES = 1000, 8
_REACH = 3.0  # standard deviations by which a parameter may move the draws, before they have left the data
# Scales that differ by more than this factor are taken for different units. A smaller one would overrule more starts.
_UNIT_RATIO = 10.0


def with_hidden_units(dag: DAG, variables: Mapping[str, Variable], rows: Tensor) -> dict[str, Variable]:
    """The `variables`, with a centre and a scale for each hidden number that has units."""
    variables, graph, undecided = dict(variables), dag.graph(), []
    for group in hidden_groups(dag):
        families = [dag.declared[name].family for name in group]
        if any(graph[name].observed for name in group) or not all(map(_has_units, families)):
            continue
        if frozen := next(filter(None, (_from_frozen(family, variables[group[0]]) for family in families)), None):
            variables |= dict.fromkeys(group, frozen)
        elif _informative_children(dag, group) or dag.declared[group[0]].mechanism is not None:
            undecided.append(group)
    if not undecided:
        return variables
    with seeded(0), suppress(NotImplementedError):  # a user's distribution may have only a density
        network, rows = Network(dag, variables), _subsample(rows)
        values = _completed(network, rows)[0]
        values |= {name: torch.zeros_like(values[name]) for name in graph.hidden if name in network.reals}
        draws = network.sample_under(rows, _N_ROWS)
        for group in undecided:
            if variable := _from_children(network, group, rows, values):
                values |= {name: torch.full_like(values[name], variable.centre) for name in group}
            elif dag.declared[group[0]].mechanism is not None:
                variable = _from_draws(draws[group[0]])
            variables |= dict.fromkeys(group, variable or variables[group[0]])
    return variables


def start_in_units(network: Network, rows: Tensor) -> None:
    """Fit each user's mechanism that starts in very different units from its data, with the unknowns drawn at random.

    A mismatch shows in the mechanism's draws. Where all its parents are observed it can also show in their columns,
    since the fit then loses nothing that the user's start could have told.
    """
    if not (own_parameters(network) and has_few_own_parameters(network)):
        return
    with seeded(0):
        values, draws = _completed(network, _subsample(rows))
    for names in network.ties():
        if not _is_differentiable(mechanism := network.mechanisms[names[0]]):
            continue
        sizes = [float(draws[name].square().mean().sqrt()) for name in names if name in network.reals]
        if mechanism.parents_shown:
            columns = [network.variables[names[0]], *(variable for _, variable in mechanism.parents)]
            sizes += [size for column in columns for size in (column.scale, 1 + abs(column.centre) / column.scale)]
        if not all(1 / _UNIT_RATIO < size < _UNIT_RATIO for size in sizes):
            _fit_to_values(network, names, values)
    with seeded(0):
        widen_noises(network, rows, below=_UNIT_RATIO**-2, to=0.5)


@torch.no_grad()
def widen_noises(network: Network, rows: Tensor, below: float, to: float) -> None:
    """Raise the noise of each column that has a hidden number as a parent, if it is under `below`, to `to`.

    Both are shares of the column's scale. No posterior could be sampled under so little noise. The mechanism is fitted
    to its own draws with noise added, which works whatever its parameters mean.
    """
    graph, hidden = network.graph, set(network.graph.hidden) & set(network.reals)
    values = network.sample_under(rows, _N_ROWS)
    for name, *_ in network.ties() if not network.simulates else ():
        if (
            name not in network.reals
            or name in hidden
            or network.is_joint(name)
            or hidden.isdisjoint(graph[name].parents)
        ):
            continue
        again = network.sample(_N_ROWS, {other: value for other, value in values.items() if other != name})[name]
        if (variance := (again - values[name]).square().mean() / 2) < below**2:
            blurred = {other: value.repeat(2) for other, value in values.items()}
            blurred[name] += (to**2 - variance).sqrt() * torch.cat([blur := torch.randn_like(again), -blur])
            _fit_to_values(network, [name], blurred)


def _fit_to_values(network: Network, names: list[str], values: Mapping[str, Tensor]) -> None:
    """Maximise the likelihood of these nodes, as if they and their parents had been observed at these values."""

    def posteriors() -> Iterator[tuple[float, Coupling]]:
        with seeded(0):  # a mechanism that draws has the same noise each time
            yield 1.0, Coupling({name: Atoms(values[name], network.parents(name, values), weight) for name in names})

    weight = torch.full_like(first := values[names[0]], 1 / len(first), dtype=torch.float64)
    alone = Model(network.graph, {name: network.mechanisms[name] for name in names})
    maximise_likelihood(alone, posteriors, tolerance=1e-3, max_evaluations=300)


def parameter_ranges(network: Network, rows: Tensor) -> dict[str, Tensor]:
    """For each free parameter by name, how far it can move before the draws leave the data. Tables have no limit."""
    effects = dict(zip(map(id, own_parameters(network)), _effects(network, rows), strict=True))
    return {
        name: _REACH / effects.get(id(parameter), torch.zeros_like(parameter))
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }


def _effects(network: Network, rows: Tensor) -> list[Tensor]:
    """For each of `own_parameters`, how far a change of 1 moves the standardised draws of its nodes, or their log-odds.

    These norms of the Jacobian's columns are estimated from random projections.
    """
    if not (parameters := own_parameters(network)):
        return []
    squares = [torch.zeros_like(parameter) for parameter in parameters]
    with seeded(0), torch.enable_grad(), suppress(NotImplementedError):
        values = _completed(network, rows := _subsample(rows))[0]
        for name, mechanism in network.mechanisms.items():
            if not _is_differentiable(mechanism):
                continue
            parents = network.parents(name, values)
            points = mechanism(*parents).logits if network.sizes[name] else mechanism.draw(parents, len(rows))
            points = network.standardised(name, points)
            for _ in range(_N_PROBES if points.requires_grad else 0):
                slopes = torch.autograd.grad(points, parameters, torch.randn_like(points), True, materialize_grads=True)
                squares = [
                    total + slope.square() / _N_PROBES / len(points)
                    for total, slope in zip(squares, slopes, strict=True)
                ]
    return [total.sqrt() for total in squares]


def step_units(network: Network, rows: Tensor) -> list[Tensor] | None:
    """For each of `own_parameters`, a step that moves the draws by about 1. It is None if a step of 1 suits them all.

    A parameter with little effect may merely be saturated, so it gets long steps only if it is large itself.
    """
    if not (own_parameters(network) and has_few_own_parameters(network)):
        return None
    units = []
    for parameter, effect in zip(own_parameters(network), _effects(network, rows), strict=True):
        large = (
            (effect < _UNIT_RATIO**-2)
            & (effect * parameter.detach().abs() > _UNIT_RATIO**-3)
            & (parameter.abs() > _UNIT_RATIO)
        )
        units.append(effect.reciprocal().where(large | (effect > _UNIT_RATIO), 1))
    return units if any((unit != 1).any() for unit in units) else None


def _is_differentiable(mechanism: Any) -> bool:
    """Whether this is a user's mechanism with a gradient. One that only simulates counts has none."""
    return isinstance(mechanism, Custom) and not (mechanism.simulates and mechanism.counts)


def _has_units(family: Family) -> bool:
    return family.support == "reals" or (family.support == "bounded" and family.limits == (0, math.inf))


def _from_frozen(family: Family, variable: Variable) -> Variable | None:
    """The units that a family's frozen spread implies or, for a positive number, its frozen mean."""
    spread_name = "scale" if hasattr(family, "scale") else "sd"
    mean, spread = getattr(family, family.mean_name, None), getattr(family, spread_name, None)
    try:
        centre = float(np.mean(np.asarray(0 if mean is None else mean, float)))
        scale = float(np.mean(np.asarray(0 if spread is None else spread, float)))
    except (TypeError, ValueError):  # its table will say what is wrong
        return None
    if family.support == "bounded":
        scale = centre
    return replace(variable, centre=centre, scale=scale) if 0 < scale < math.inf and math.isfinite(centre) else None


def _informative_children(dag: DAG, group: tuple[str, ...]) -> list[str]:
    """The observed children with a user's mechanism, and among those the ones with the fewest parameters.

    They are the least able to absorb a change of the group's units.
    """
    sizes = {
        child: sum(parameter.numel() for parameter in declared.mechanism.parameters() if parameter.requires_grad)
        for child, declared in dag.declared.items()
        if declared.mechanism is not None
        and declared.node.observed
        and not declared.carried
        and set(declared.node.parents) & set(group)
    }
    return [child for child, size in sizes.items() if size == min(sizes.values())]


def _from_children(
    network: Network, group: tuple[str, ...], rows: Tensor, values: dict[str, Tensor]
) -> Variable | None:
    """Estimate the units of a group of hidden nodes from the data of their children.

    The centre is the one value that fits all the children's data best. The scale is the standard deviation of the
    Newton steps that single observations would take from there. A positive number is sought by its logarithm. All other
    nodes are held at their `values`.
    """
    family, variable = network.dag.declared[group[0]].family, network.variables[group[0]]
    columns, children = network.columns(rows), _informative_children(network.dag, group)
    shape = len(children), len(rows)

    def cost(name: str, levels: Tensor) -> Tensor:
        given = values | dict.fromkeys(group, in_range(family, variable, levels)[0])
        if (
            mechanism := network.mechanisms[name]
        ).simulates:  # its kernel is too narrow to give a gradient from far away
            with seeded(0):
                return (mechanism.draw(network.parents(name, given), len(rows))[:, -1] - given[name]).square() / 2
        return -network.log_prob_at(name, given)

    def costs(levels: Tensor) -> Tensor:
        pairs = zip(children, levels, strict=True)
        return torch.stack([cost(name, level).where(~columns[name].isnan(), 0) for name, level in pairs])

    def mean_cost(level: float) -> float:
        try:
            return float(costs(rows.new_full(shape, level)).detach().mean().nan_to_num(math.inf))
        except ValueError:  # outside the mechanism's range
            return math.inf

    if not children:
        return None
    with np.errstate(all="ignore"):
        best = optimize.minimize_scalar(mean_cost, options={"xtol": 1e-12}).x
    try:
        with torch.enable_grad():
            slopes = _derivative(costs(levels := rows.new_full(shape, best, requires_grad=True)), levels)
            curvature = _derivative(slopes, levels).detach().mean()
    except (ValueError, RuntimeError):  # it has no second derivative there
        return None
    spread = float(slopes.detach().std() / curvature if slopes.numel() > 1 else curvature.rsqrt())
    if not 0 < spread < math.inf:
        return None
    rise = min(mean_cost(best - spread), mean_cost(best + spread)) - mean_cost(best)
    if not 1 / _UNIT_RATIO < rise / (curvature * spread**2 / 2) < _UNIT_RATIO:
        return None  # the curve saturates or turns, so the parabola is no guide
    centre = float(in_range(family, variable, rows.new_tensor(best))[0])
    return replace(variable, centre=centre, scale=spread * (centre if family.support == "bounded" else 1))


def _from_draws(draws: Tensor) -> Variable | None:
    """The units of a node's own draws, or None if they are roughly standardised already."""
    scale, centre = map(float, torch.std_mean(draws))
    standard = 1 / _UNIT_RATIO < scale < _UNIT_RATIO and abs(centre) < scale
    return None if standard or not 0 < scale < math.inf else Variable(centre=centre, scale=scale)


def _derivative(terms: Tensor, levels: Tensor) -> Tensor:
    return torch.autograd.grad((terms + 0 * levels).sum(), levels, create_graph=True)[0]


def _subsample(rows: Tensor) -> Tensor:
    return rows[:: math.ceil(len(rows) / _N_ROWS)]


@torch.no_grad()
def _completed(network: Network, rows: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each node's column with its missing values filled in, and the model's draws of it, given such parents."""
    columns = network.columns(rows)
    values, draws = network.given(columns), {}
    known = {name: network.known(name, column) for name, column in columns.items()}
    for name in (node.name for node in network.graph if not node.given):
        others = {other: column for other, column in known.items() if other != name} | values
        draws[name] = network.sample(len(rows), others)[name].clone()  # a view would keep a whole vector alive
        # A number with units is drawn in them, since its mechanism may not have reached them yet.
        has_units = name in network.reals and (
            network.graph[name].observed or _informative_children(network.dag, (name,))
        )
        drawn = torch.randn_like(draws[name]) if has_units else draws[name]
        values[name] = known[name].where(~columns[name].isnan(), drawn)
    return values, draws
