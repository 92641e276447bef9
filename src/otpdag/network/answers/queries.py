"""Computes the distribution of one node, given evidence and interventions (the do-operator of Pearl 2009).

The answer is exact where the coupling is. Otherwise it comes from likelihood weighting (Fung & Chang 1989).
"""

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import networkx as nx
import torch
from torch import Tensor, nn

from otpdag.core.coupling import Atoms
from otpdag.core.families.table import IMPOSSIBLE, Table
from otpdag.core.graph import Graph
from otpdag.core.model import ByNode
from otpdag.core.seeding import seeded
from otpdag.errors import InputError, NotApplicableError
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.user_mechanisms import Carried
from otpdag.network.inference.coupling import RowCoupling, state_weights

# The error of a sampled answer falls with the root of the draws. A simulator's cost more each, so it gets fewer.
_N_DRAWS, _N_SIMULATED_DRAWS = 400_000, 40_000


@torch.no_grad()
def answer(network: Network, target: str, given: Mapping[str, float], do: Mapping[str, float]) -> Tensor:
    """The probabilities of the target's states, or its mean and standard deviation.

    The values in `given` and `do` are encoded as in a row.
    """
    do = {**do, **{name: value for name, value in given.items() if network.graph[name].given}}
    given = {name: value for name, value in given.items() if name not in do}
    subgraph = _relevant(network, target, given, do)
    if absent := [name for name in subgraph.graph.inputs if name not in do]:
        raise InputError(f"The answer depends on the inputs {', '.join(absent)}. Give their values.")
    row = torch.tensor(
        [[*({**given, **do}.get(name, torch.nan) for name in subgraph.variables), 1]], dtype=torch.float64
    )
    with seeded(0):
        coupling = RowCoupling(subgraph).eval()
        try:
            exact = not coupling.plan(subgraph, row).sampled and all(
                isinstance(subgraph.mechanisms[name], Table) or name in do for name in subgraph.variables
            )
        except NotApplicableError:
            exact = False
        return (
            _exactly(subgraph, coupling, row, target, given)
            if exact
            else _by_weighting(subgraph, row, target, given, do)
        )


def _relevant(network: Network, target: str, given: Mapping[str, float], do: Mapping[str, float]) -> Network:
    """The subgraph of the question's ancestors, after removing every arc into a node that is intervened on."""
    arcs = network.graph.arcs.copy()
    arcs.remove_edges_from(list(arcs.in_edges(list(do))))
    asked = [target, *given]
    asked += [column for name in asked if network.is_joint(name) for column in network.dag.declared[name].group]
    kept = {ancestor for name in asked for ancestor in (name, *nx.ancestors(arcs, name))}
    kept |= {column for name in kept if network.is_joint(name) for column in network.dag.declared[name].group}
    subgraph = copy(network)
    subgraph._modules = dict(network._modules)
    nodes = (replace(node, parents=tuple(arcs.pred[node.name]), observed=True) for node in network.graph)
    subgraph.graph = Graph(node for node in nodes if node.name in kept)
    subgraph.variables = {node.name: network.variables[node.name] for node in subgraph.graph}
    mechanisms: dict[str, nn.Module] = {
        name: Carried() if name in do else network.mechanisms[name] for name in subgraph.variables
    }
    subgraph.mechanisms, subgraph.arguments = ByNode(mechanisms), network.arguments | {name: [] for name in do}
    return subgraph


def _exactly(subgraph: Network, coupling: RowCoupling, row: Tensor, target: str, given: Mapping[str, float]) -> Tensor:
    posterior = coupling.posterior(subgraph, row)
    for name, atoms in posterior.atoms.items():
        if (
            given
            and name not in subgraph.reals
            and (atoms.weight * subgraph.log_prob(name, atoms)).sum() < IMPOSSIBLE / 1e3
        ):
            raise _impossible(name if name in given else ", ".join(given))
    atoms, size = posterior.atoms[target], subgraph.sizes[target]
    if target not in coupling.leaves:
        return summarised(subgraph, target, atoms)[0]
    distribution, weight = (
        subgraph.mechanisms[target](*atoms.parents),
        posterior.marginals.get(target, row.new_ones(1, 1)),
    )
    if size:
        probs = (
            distribution.probs
            if subgraph.mechanisms[target].natural.requires_grad
            else distribution.probs * (distribution.probs > 1.01e-12)
        )
        return (weight.unsqueeze(-1) * probs).flatten(0, -2).sum(0)
    if (family := subgraph.families[target]).period:
        shares, centres, widths = (
            field.flatten() for field in torch.broadcast_tensors(weight, distribution.loc, distribution.concentration)
        )
        return torch.stack(family.moments(shares, family.law(centres, widths.log())))
    mean, spread = moments(Atoms(distribution.mean, (), weight))[0]
    return torch.stack([mean, (spread**2 + (weight * distribution.variance).sum()).sqrt()])


def _by_weighting(
    subgraph: Network, row: Tensor, target: str, given: Mapping[str, float], do: Mapping[str, float]
) -> Tensor:
    """Draw the graph with the evidence held fixed, and weigh each draw by the probability of the evidence."""
    columns, n_draws = subgraph.columns(row), _N_SIMULATED_DRAWS if subgraph.simulates else _N_DRAWS
    values = subgraph.sample(
        n_draws, {name: subgraph.known(name, columns[name]) for name in (*given, *do) if name in columns}
    )
    log_weights = row.new_zeros(n_draws)
    for name in given:
        if subgraph.is_joint(name) and not set(subgraph.dag.declared[name].group) <= set(given):
            raise InputError(f"Evidence on {name!r} must cover all its mechanism's columns.")
        log_weights += subgraph.log_prob_at(name, values)
    if log_weights.max() < IMPOSSIBLE / 2:
        raise _impossible(", ".join(given))
    atoms, size = Atoms(values[target][None], (), log_weights.softmax(0)[None]), subgraph.sizes[target]
    result, effective = summarised(subgraph, target, atoms)[0], 1 / atoms.weight.square().sum()
    error = f"{0.5 / effective**0.5:.2g} in a probability" if size else f"{effective**-0.5:.2g} standard deviations"
    warnings.warn(f"This answer is sampled, with a Monte Carlo error of about {error}.", stacklevel=4)
    return result


def _impossible(evidence: str) -> InputError:
    return InputError(f"The evidence on {evidence!r} is impossible under the model, given the rest.")


def summarised(network: Network, name: str, atoms: Atoms) -> Tensor:
    """Each row's probabilities of a node's states, or its mean and standard deviation."""
    size = network.sizes[name]
    return state_weights(atoms, size) if size else moments(atoms, bool(network.families[name].period))


def moments(atoms: Atoms, circular: bool = False) -> Tensor:
    """Each row's mean and standard deviation."""
    value, weight = (field.flatten(1) for field in torch.broadcast_tensors(atoms.value, atoms.weight))
    if circular:
        arrow = torch.polar(weight, value.to(weight)).sum(1, True)
        return torch.cat([arrow.angle(), (-2 * arrow.abs().log()).clamp_min(0).sqrt()], 1)
    mean = (weight * value).sum(1, True)
    return torch.cat([mean, (weight * (value - mean).square()).sum(1, True).sqrt()], 1)
