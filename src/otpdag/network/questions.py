"""The law of one node, given evidence and interventions."""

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
from otpdag.network.custom import Carried
from otpdag.network.model import Network
from otpdag.network.otp import RowCoupling, state_weights

_N_DRAWS, _N_SIMULATED_DRAWS = 400_000, 40_000


@torch.no_grad()
def answer(network: Network, target: str, given: Mapping[str, float], do: Mapping[str, float]) -> Tensor:
    """Probabilities of the states, or the mean and standard deviation. Values are as `variables.encoded` gives them."""
    do = {**do, **{name: value for name, value in given.items() if network.graph[name].given}}
    given = {name: value for name, value in given.items() if name not in do}
    cut = _relevant(network, target, given, do)
    if absent := [name for name in cut.graph.inputs if name not in do]:
        raise InputError(f"The answer depends on the inputs {', '.join(absent)}, which have no law. Give their values.")
    row = torch.tensor([[*({**given, **do}.get(name, torch.nan) for name in cut.variables), 1]], dtype=torch.float64)
    with seeded(0):
        coupling = RowCoupling(cut).eval()
        try:
            exact = not coupling.plan(cut, row).sampled and all(
                isinstance(cut.mechanisms[name], Table) or name in do for name in cut.variables
            )
        except NotApplicableError:
            exact = False
        return _exactly(cut, coupling, row, target, given) if exact else _by_weighting(cut, row, target, given, do)


def _relevant(network: Network, target: str, given: Mapping[str, float], do: Mapping[str, float]) -> Network:
    """The ancestors of the question, in a graph where nothing points at an intervention."""
    arcs = network.graph.arcs.copy()
    arcs.remove_edges_from(list(arcs.in_edges(list(do))))
    asked = [target, *given]
    asked += [each for name in asked if network.is_joint(name) for each in network.dag.declared[name].group]
    kept = {each for name in asked for each in (name, *nx.ancestors(arcs, name))}
    kept |= {each for name in kept if network.is_joint(name) for each in network.dag.declared[name].group}
    cut = copy(network)
    cut._modules = dict(network._modules)
    nodes = (replace(node, parents=tuple(arcs.pred[node.name]), observed=True) for node in network.graph)
    cut.graph = Graph(node for node in nodes if node.name in kept)
    cut.variables = {node.name: network.variables[node.name] for node in cut.graph}
    mechanisms: dict[str, nn.Module] = {
        name: Carried() if name in do else network.mechanisms[name] for name in cut.variables
    }
    cut.mechanisms, cut.arguments = ByNode(mechanisms), network.arguments | {name: [] for name in do}
    return cut


def _exactly(cut: Network, coupling: RowCoupling, row: Tensor, target: str, given: Mapping[str, float]) -> Tensor:
    posterior = coupling.posterior(cut, row)
    for name, atoms in posterior.atoms.items():
        if given and name not in cut.reals and (atoms.weight * cut.log_prob(name, atoms)).sum() < IMPOSSIBLE / 1e3:
            raise _impossible(name if name in given else ", ".join(given))
    atoms, size = posterior.atoms[target], cut.variables[target].size
    if target not in coupling.leaves:
        return summarised(cut, target, atoms)[0]
    law, weight = cut.mechanisms[target](*atoms.parents), posterior.marginals.get(target, row.new_ones(1, 1))
    if size:
        probs = law.probs if cut.mechanisms[target].natural.requires_grad else law.probs * (law.probs > 1.01e-12)
        return (weight.unsqueeze(-1) * probs).flatten(0, -2).sum(0)
    if (family := cut.dag.declared[target].family).period:
        shares, centres, widths = (
            each.flatten() for each in torch.broadcast_tensors(weight, law.loc, law.concentration)
        )
        return torch.stack(family.moments(shares, family.law(centres, widths.log())))
    mean, spread = moments(Atoms(law.mean, (), weight))[0]
    return torch.stack([mean, (spread**2 + (weight * law.variance).sum()).sqrt()])


def _by_weighting(
    cut: Network, row: Tensor, target: str, given: Mapping[str, float], do: Mapping[str, float]
) -> Tensor:
    """Likelihood weighting: draw with the evidence held, and weigh each draw by the evidence's probability."""
    columns, n_draws = cut.columns(row), _N_SIMULATED_DRAWS if cut.simulates else _N_DRAWS
    values = cut.sample(n_draws, {name: cut.known(name, columns[name]) for name in (*given, *do) if name in columns})
    log_weights = row.new_zeros(n_draws)
    for name in given:
        if cut.is_joint(name) and not set(cut.dag.declared[name].group) <= set(given):
            raise InputError(f"Evidence on {name!r} must cover all its mechanism's columns.")
        log_weights += cut.log_prob(name, Atoms(values[name], cut.parents(name, values), log_weights))
    if log_weights.max() < IMPOSSIBLE / 2:
        raise _impossible(", ".join(given))
    atoms, size = Atoms(values[target][None], (), log_weights.softmax(0)[None]), cut.variables[target].size
    found, effective = summarised(cut, target, atoms)[0], 1 / atoms.weight.square().sum()
    error = f"{0.5 / effective**0.5:.2g} in a probability" if size else f"{effective**-0.5:.2g} standard deviations"
    warnings.warn(f"This answer is sampled, with a Monte Carlo error of about {error}.", stacklevel=4)
    return found


def _impossible(evidence: str) -> InputError:
    return InputError(f"The evidence on {evidence!r} is impossible under the model, given the rest.")


def summarised(network: Network, name: str, atoms: Atoms) -> Tensor:
    """Each row's probabilities of a node's states, or its mean and standard deviation."""
    size = network.variables[name].size
    return state_weights(atoms, size) if size else moments(atoms, bool(network.dag.declared[name].family.period))


def moments(atoms: Atoms, circular: bool = False) -> Tensor:
    """Each row's mean and standard deviation."""
    value, weight = (each.flatten(1) for each in torch.broadcast_tensors(atoms.value, atoms.weight))
    if circular:
        arrow = torch.polar(weight, value.to(weight)).sum(1, True)
        return torch.cat([arrow.angle(), (-2 * arrow.abs().log()).clamp_min(0).sqrt()], 1)
    mean = (weight * value).sum(1, True)
    return torch.cat([mean, (weight * (value - mean).square()).sum(1, True).sqrt()], 1)
