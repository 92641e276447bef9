"""Units for what has no column: hidden numbers, and the parameters of a user's mechanisms.

Every method works on standardised values, and takes steps of about 1. A column gives its node a centre and a scale.
A hidden one gets them from its frozen values, from the data of a user's mechanism that it feeds, or from its draws.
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
from otpdag.network.custom import Custom
from otpdag.network.dag import DAG
from otpdag.network.model import Network
from otpdag.network.proposal import in_range
from otpdag.network.ties import hidden_groups

_N_ROWS, _N_PROBES = 1000, 8
_REACH = 3.0  # standard deviations of a column
_PLAINLY = 10.0  # the ratio of two scales beyond which they are taken for different units


def with_hidden_units(dag: DAG, variables: Mapping[str, Variable], rows: Tensor) -> dict[str, Variable]:
    """The `variables`, with a centre and a scale for each hidden number that has units."""
    variables, graph, open_groups = dict(variables), dag.graph(), []
    for group in hidden_groups(dag):
        families = [dag.declared[name].family for name in group]
        if any(graph[name].observed for name in group) or not all(map(_has_units, families)):
            continue
        if frozen := next(filter(None, (_from_frozen(family, variables[group[0]]) for family in families)), None):
            variables |= dict.fromkeys(group, frozen)
        elif _fed(dag, group) or dag.declared[group[0]].mechanism is not None:
            open_groups.append(group)
    if not open_groups:
        return variables
    with seeded(0), suppress(NotImplementedError):  # a user's distribution may have only a density
        network, rows = Network(dag, variables), _some(rows)
        values = _completed(network, rows)[0]
        values |= {name: torch.zeros_like(values[name]) for name in graph.hidden if name in network.reals}
        draws = _sample(network, rows)
        for group in open_groups:
            if variable := _from_children(network, group, rows, values):
                values |= {name: torch.full_like(values[name], variable.centre) for name in group}
            elif dag.declared[group[0]].mechanism is not None:
                variable = _from_draws(draws[group[0]])
            variables |= dict.fromkeys(group, variable or variables[group[0]])
    return variables


def start_in_units(network: Network, rows: Tensor) -> None:
    """Fit each of the user's mechanisms that begins in plainly other units than its data, with hidden cells drawn.

    That shows in its draws or, where its parents are seen and so no start of the user's is lost, in their columns.
    """
    if not (own_parameters(network) and has_few_own_parameters(network)):
        return
    with seeded(0):
        values, draws = _completed(network, _some(rows))
    for names in network.ties():
        if not _is_differentiable(mechanism := network.mechanisms[names[0]]):
            continue
        sizes = [float(draws[name].square().mean().sqrt()) for name in names if name in network.reals]
        if mechanism.parents_shown:
            columns = [network.variables[names[0]], *(variable for _, variable in mechanism.parents)]
            sizes += [size for column in columns for size in (column.scale, 1 + abs(column.centre) / column.scale)]
        if not all(1 / _PLAINLY < size < _PLAINLY for size in sizes):
            _fit_to_values(network, names, values)
    with seeded(0):
        widen_noises(network, rows, below=_PLAINLY**-2, to=0.5)


@torch.no_grad()
def widen_noises(network: Network, rows: Tensor, below: float, to: float) -> None:
    """Raise the noise of a column with a hidden number among its parents, if it is `below` that share of its scale.

    No posterior could be sampled under such a noise. Any mechanism is widened alike: by a fit to its draws, blurred.
    """
    graph, hidden = network.graph, set(network.graph.hidden) & set(network.reals)
    values = _sample(network, rows)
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
    """Maximise the likelihood of these nodes, as if every cell of their families had been seen."""

    def posteriors() -> Iterator[tuple[float, Coupling]]:
        with seeded(0):  # a mechanism that draws has the same noise each time
            yield 1.0, Coupling({name: _atoms(network, name, values) for name in names})

    alone = Model(network.graph, {name: network.mechanisms[name] for name in names})
    maximise_likelihood(alone, posteriors, tolerance=1e-3, max_evaluations=300)


def reaches_of(network: Network, rows: Tensor) -> dict[str, Tensor]:
    """By name, how far each free parameter can go before it moves the draws off the data. Tables have no limit."""
    effects = dict(zip(map(id, own_parameters(network)), _effects(network, rows), strict=True))
    return {
        name: _REACH / effects.get(id(parameter), torch.zeros_like(parameter))
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }


def _effects(network: Network, rows: Tensor) -> list[Tensor]:
    """For each of `own_parameters`, how far a change of 1 moves its nodes' standardised draws, or their log-odds."""
    if not (parameters := own_parameters(network)):
        return []
    squares = [torch.zeros_like(parameter) for parameter in parameters]
    with seeded(0), torch.enable_grad(), suppress(NotImplementedError):
        values = _completed(network, rows := _some(rows))[0]
        for name, mechanism in network.mechanisms.items():
            if not _is_differentiable(mechanism):
                continue
            parents = network.parents(name, values)
            points = mechanism(*parents).logits if network.variables[name].size else mechanism.draw(parents, len(rows))
            points = network.standardised(name, points)
            for _ in range(_N_PROBES if points.requires_grad else 0):
                slopes = torch.autograd.grad(points, parameters, torch.randn_like(points), True, materialize_grads=True)
                squares = [
                    total + slope.square() / _N_PROBES / len(points)
                    for total, slope in zip(squares, slopes, strict=True)
                ]
    return [total.sqrt() for total in squares]


def step_units(network: Network, rows: Tensor) -> list[Tensor] | None:
    """A step that moves the draws by about 1, where that is plainly not 1; None if there is no such parameter.

    A parameter with little effect may merely be saturated, so it gets long steps only if it is large itself.
    """
    if not (own_parameters(network) and has_few_own_parameters(network)):
        return None
    units = []
    for parameter, effect in zip(own_parameters(network), _effects(network, rows), strict=True):
        large = (
            (effect < _PLAINLY**-2) & (effect * parameter.detach().abs() > _PLAINLY**-3) & (parameter.abs() > _PLAINLY)
        )
        units.append(effect.reciprocal().where(large | (effect > _PLAINLY), 1))
    return units if any((unit != 1).any() for unit in units) else None


def _is_differentiable(mechanism: Any) -> bool:
    """Whether it is a user's, and does not merely draw counts."""
    return isinstance(mechanism, Custom) and not (mechanism.simulates and mechanism.counts)


def _has_units(family: Family) -> bool:
    return family.support == "reals" or (family.support == "bounded" and family.limits == (0, math.inf))


def _from_frozen(family: Family, variable: Variable) -> Variable | None:
    """Of a family whose spread the user has frozen or, if it is a positive number, its mean."""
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


def _fed(dag: DAG, group: tuple[str, ...]) -> list[str]:
    """The children, with a column and a mechanism of the user's, that have the fewest parameters to absorb a unit."""
    sizes = {
        child: sum(parameter.numel() for parameter in own.mechanism.parameters() if parameter.requires_grad)
        for child, own in dag.declared.items()
        if own.mechanism is not None and own.node.observed and not own.carried and set(own.node.parents) & set(group)
    }
    return [child for child, size in sizes.items() if size == min(sizes.values())]


def _from_children(
    network: Network, group: tuple[str, ...], rows: Tensor, values: dict[str, Tensor]
) -> Variable | None:
    """The one value that suits all their cells best, and the spread of the Newton steps that each cell asks for.

    A positive number is sought by its logarithm. The other nodes have these `values`.
    """
    family, variable = network.dag.declared[group[0]].family, network.variables[group[0]]
    columns, children = network.columns(rows), _fed(network.dag, group)
    shape = len(children), len(rows)

    def cost(name: str, levels: Tensor) -> Tensor:
        given = values | dict.fromkeys(group, in_range(family, variable, levels)[0])
        mechanism, atoms = network.mechanisms[name], _atoms(network, name, given)
        if mechanism.simulates:  # its kernel is too narrow to be felt from afar
            with seeded(0):
                return (mechanism.draw(atoms.parents, len(rows))[:, -1] - atoms.value).square() / 2
        return -network.log_prob(name, atoms)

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
    if not 1 / _PLAINLY < rise / (curvature * spread**2 / 2) < _PLAINLY:
        return None  # the curve saturates or turns, so the parabola is no guide
    centre = float(in_range(family, variable, rows.new_tensor(best))[0])
    return replace(variable, centre=centre, scale=spread * (centre if family.support == "bounded" else 1))


def _from_draws(draws: Tensor) -> Variable | None:
    """Of a node's own mechanism, if they are plainly not standard."""
    scale, centre = map(float, torch.std_mean(draws))
    standard = 1 / _PLAINLY < scale < _PLAINLY and abs(centre) < scale
    return None if standard or not 0 < scale < math.inf else Variable(centre=centre, scale=scale)


def _sample(network: Network, rows: Tensor) -> dict[str, Tensor]:
    """Draws of the whole graph, under the inputs of these rows."""
    return network.sample(_N_ROWS, network.given(network.columns(rows[torch.arange(_N_ROWS) % len(rows)])))


def _derivative(terms: Tensor, levels: Tensor) -> Tensor:
    return torch.autograd.grad((terms + 0 * levels).sum(), levels, create_graph=True)[0]


def _some(rows: Tensor) -> Tensor:
    return rows[:: math.ceil(len(rows) / _N_ROWS)]


@torch.no_grad()
def _completed(network: Network, rows: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each node's column, with its gaps filled; and the model's draws of it, given its parents' filled columns."""
    columns = network.columns(rows)
    values, draws = network.given(columns), {}
    known = {name: network.known(name, column) for name, column in columns.items()}
    for name in (node.name for node in network.graph if not node.given):
        others = {other: column for other, column in known.items() if other != name} | values
        draws[name] = network.sample(len(rows), others)[name].clone()  # a view would keep a whole vector alive
        # A number keeps to its units, which its mechanism may not have found yet.
        has_units = name in network.reals and (network.graph[name].observed or _fed(network.dag, (name,)))
        drawn = torch.randn_like(draws[name]) if has_units else draws[name]
        values[name] = known[name].where(~columns[name].isnan(), drawn)
    return values, draws


def _atoms(network: Network, name: str, values: Mapping[str, Tensor]) -> Atoms:
    value = values[name]
    return Atoms(value, network.parents(name, values), torch.full_like(value, 1 / len(value), dtype=torch.float64))
