"""The backward map of `otp` for any graph: the entropic coupling between a row and all that is unknown in it.

At ε = 1 and η = 0 this coupling is the posterior. Where it cannot be computed exactly, it is approximated by
self-normalised importance sampling, from a proposal trained by reweighted wake-sleep (Bornschein & Bengio 2015).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from otpdag.core.balance import Balance
from otpdag.core.coupling import Atoms, Coupling, barycentres
from otpdag.core.families.table import Table
from otpdag.core.model import BackwardMap, ByNode, Weights
from otpdag.errors import NotApplicableError
from otpdag.network.declaring.model import Network
from otpdag.network.inference.elimination import Factor, Scope, elimination_order, log_partition
from otpdag.network.inference.gaussian import GaussianBlock
from otpdag.network.inference.items import Items, find_items
from otpdag.network.inference.joint_normal import is_large_and_normal, normal_coupling
from otpdag.network.inference.proposal import Proposal
from otpdag.network.inference.quadrature import Quadrature

N_PARTICLES = 16  # for a row in a training step; more lessen the bias of the weights, and cost time in proportion
MAX_JOINT_STATES = 100_000  # in one row's largest table; a graph that needs more is refused
_MOST_ENTRIES = 30_000_000  # in all the tables of a block of rows; fewer save memory, and add each block's overhead
_SPACINGS = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)  # of the grids to try, in standard deviations of the prior
# Two grids agree within this many nats a row. Halving the spacing raises the error to about its fourth power.
_GRID_ERROR = 1e-3
_MOST_GRID_POINTS = 1_200_000  # over all rows; a finer grid would make the last steps cost more than the fit
Particles = tuple[dict[str, Tensor], Tensor]  # values (rows, particles) of the sampled nodes, and their log-density


@dataclass(frozen=True)
class Plan:
    """How to sum or integrate over what some rows leave unknown. A missing leaf is left out: its factor sums to 1."""

    scopes: dict[str, Scope]  # the enumerated members of each node's family
    order: dict[str, Scope]  # of elimination
    largest: int  # entries per row and particle in the largest table
    sampled: list[str]  # by the learned proposal
    gaussian: GaussianBlock | None = None  # integrated exactly
    quadrature: Quadrature | None = None
    most_gaps: int = 0  # the most continuous unknowns that any one row has
    uniform: bool = False  # whether all rows miss the same values

    @property
    def n_points(self) -> int:
        """The number of points at which a row's continuous unknowns are integrated. It is 1 if they are sampled."""
        if self.gaussian:
            return self.gaussian.n_cases * (self.gaussian.size(self.most_gaps) + 1)
        return self.quadrature.noise.shape[1] if self.quadrature else 1


@dataclass(frozen=True)
class Posterior:
    """The coupling of some rows, as weighted values of each node and its parents."""

    atoms: dict[str, Atoms]  # axes: rows, particles, then the node's scope; a row's weights sum to its own
    marginals: dict[str, Tensor]  # the atoms' weights, before those of missing leaves are set to 0
    log_evidence: Tensor  # (rows,), of the factors that involve an unknown
    log_density: Tensor  # E log φ, summed over rows by their weights
    settled: list[str]  # nodes that are known along with their parents, and so are not in `log_evidence`


@dataclass(frozen=True)
class _Rows:
    """Some rows, and what is derived from them without the parameters."""

    rows: Tensor
    plan: Plan
    columns: dict[str, Tensor]
    indicators: dict[str, Tensor]  # of each group of items, once they are needed


class RowCoupling(BackwardMap):
    """φ(unknowns | row) ∝ P(hidden) exp(−(cost − potentials) / ε).

    Discrete unknowns are enumerated and linear-Gaussian ones are integrated, both exactly. One or two hidden traits
    above discrete items are integrated on a grid. Any others are sampled: a learned proposal gives a few particles,
    which are then weighted.
    """

    proposable: Tensor

    def __init__(self, network: Network, spacing: float | None = None) -> None:
        """With a `spacing`, a single hidden Normal is put on a grid that fine, whatever its children are."""
        super().__init__()
        self.spacing = spacing
        self.graph, self.variables = graph, variables = network.graph, network.variables
        self.sizes = network.sizes
        self.leaves = network.leaves()
        self.proposed = [name for name, variable in variables.items() if not variable.size and name not in self.leaves]
        self.balances = ByNode(
            {name: Balance(self.sizes[name], torch.float64) for name in graph.hidden if self.sizes[name]}
        )
        self.proposal: Proposal | None = None  # made once a plan needs it, since it grows with the cube of the graph
        places = [index for index, name in enumerate(variables) if name in self.proposed]
        self.register_buffer("proposable", torch.tensor(places, dtype=torch.long), persistent=False)
        self.items, self.dense = find_items(network), is_large_and_normal(network)
        self._last_rows: _Rows | None = None
        self._plans: dict[tuple[str, ...], Plan] = {}

    def plan(self, network: Network, rows: Tensor) -> Plan:
        gaps = rows[:, : len(self.variables)].isnan()
        unknowable = gaps[:, self.proposable].sum(1).amax(0, True)
        *counts, most_gaps = torch.cat([gaps.sum(0), unknowable]).tolist()
        unknown = tuple(name for name, n in zip(self.variables, counts, strict=True) if n and name not in self.leaves)
        if unknown not in self._plans:
            self._plans[unknown] = self._new_plan(network, unknown)
        return replace(self._plans[unknown], most_gaps=most_gaps, uniform=set(counts) <= {0, len(rows)})

    def rows_per_block(self, network: Network, rows: Tensor) -> int:
        """The number of rows that memory allows at once."""
        plan = self.plan(network, rows)
        items = {name: size for group in self._item_groups(plan).values() for name, size in group.sizes.items()}
        scopes = (scope for name, scope in plan.scopes.items() if name not in items or name in self.items)
        tables = sum(math.prod(self.sizes[name] for name in scope) for scope in scopes)
        return max(16, _MOST_ENTRIES // (plan.n_points * (plan.largest + tables) + sum(items.values())))

    def _item_groups(self, plan: Plan) -> dict[str, Items]:
        """The groups whose parents take the same values in every row, under this plan."""
        return {
            name: group
            for name, group in self.items.items()
            if (plan.scopes[name] if group.of_class else plan.quadrature)
        }

    def _read(self, network: Network, rows: Tensor) -> _Rows:
        """Training keeps the last answer, since a step on all the data sees the same rows as the step before."""
        if (read := self._last_rows) is None or read.rows is not rows:
            read = _Rows(rows, self.plan(network, rows), network.columns(rows), {})
        self._last_rows = read if self.training else None
        return read

    def _new_plan(self, network: Network, unknown: tuple[str, ...]) -> Plan:
        sizes = {name: self.sizes[name] for name in unknown if self.sizes[name]}
        continuous = [name for name in unknown if name not in sizes]
        if gaussian := GaussianBlock.find(network, continuous, sizes):
            sizes = {name: size for name, size in sizes.items() if name not in gaussian.switches}
        quadrature = None if gaussian else Quadrature.find(network, continuous, sizes, self.spacing)
        scopes = {
            node.name: tuple(member for member in (*node.parents, node.name) if member in sizes) for node in self.graph
        }
        order, largest = elimination_order(list(scopes.values()), sizes)
        if largest > MAX_JOINT_STATES:
            raise NotApplicableError(
                f"The hidden or missing nodes {', '.join(sizes)} cannot be enumerated: they need a table "
                f"of {largest:,} joint states per row, and the limit is {MAX_JOINT_STATES:,}."
            )
        if sampled := [] if gaussian or quadrature else continuous:
            self.make_proposal(network)
        return Plan(scopes, order, largest, sampled, gaussian, quadrature)

    def make_proposal(self, network: Network, n_outputs: int | None = None) -> None:
        """`n_outputs` is that of a stored proposal, whose shape this one must have."""
        if self.proposal is None:
            self.proposal = Proposal(network, self.proposed, n_outputs).to(self.proposable.device)

    def posterior(
        self,
        network: Network,
        rows: Tensor,
        epsilon: float = 1.0,
        uniform: Tensor | None = None,
        merged: bool = False,
        particles: Particles | None = None,
    ) -> Posterior:
        """Couple the rows with their unknowns.

        `uniform`, of shape (1, particles, proposed nodes), replaces the proposal's noise, so that the answer repeats.
        `particles` replace the proposal altogether. With `merged`, a group of items has atoms for all rows together,
        which is much quicker.
        """
        read = self._read(network, rows)
        plan, columns, indicators = read.plan, read.columns, read.indicators
        groups = self._item_groups(plan) if merged and particles is None else {}
        indicators |= {name: group.indicators(columns) for name, group in groups.items() if name not in indicators}
        grouped = {name for group in groups.values() for name in group.sizes}
        single = [node for node in self.graph if node.name not in grouped]
        values = {node.name: network.known(node.name, columns[node.name]).unsqueeze(-1) for node in single}
        log_proposal, draws = rows.new_zeros(len(rows), 1), dict[str, Tensor]()
        if particles is not None:
            draws, log_proposal = particles
        elif plan.quadrature:
            draws, log_proposal = plan.quadrature.particles(network, columns)
        elif plan.gaussian:
            draws, log_proposal = plan.gaussian.particles(network, columns, plan.most_gaps, plan.uniform, epsilon)
        elif plan.sampled and self.proposal is not None:
            if uniform is None:
                uniform = _stratified(len(rows), len(self.proposed), rows)
            inputs = network.features(columns, self.graph.observed)
            draws, log_proposal = self.proposal(inputs, columns, uniform, set(plan.sampled))
        values.update(draws)

        atoms: dict[str, Atoms] = {}
        factors = {
            name: Factor(plan.scopes[name], group.log_values(network, indicators[name], draws) / epsilon)
            for name, group in groups.items()
        }
        for node in single:
            name, scope = node.name, plan.scopes[node.name]
            atoms[name] = self._grid(network, name, scope, values, columns[name])
            if scope or _depends_on(network, name, draws):
                factors[name] = self._factor(network, name, scope, atoms[name], columns[name], epsilon)

        with torch.enable_grad():
            logs = [-log_proposal.detach(), *(factor.log_values for factor in factors.values())]
            logs = [term.expand(*log_proposal.shape, *term.shape[2:]).requires_grad_() for term in logs]
            scopes = [(), *(factor.scope for factor in factors.values())]
            log_weights = log_partition([Factor(*pair) for pair in zip(scopes, logs, strict=True)], plan.order)
            log_evidence = log_weights.logsumexp(1) - math.log(log_weights.shape[1])
            shares, *gradients = torch.autograd.grad(log_evidence @ rows[:, -1], logs)
        marginals = dict(zip(factors, gradients, strict=True))
        log_density = -log_evidence.detach() @ rows[:, -1]
        for name, family in atoms.items():
            weight = marginals[name] if name in factors else rows[:, -1:]
            atoms[name] = Atoms(family.value, family.parents, weight * family.weight if name in self.leaves else weight)
        log_density += sum((marginals[name] * factor.log_values).sum() for name, factor in factors.items())
        # This term is 0, but its gradient fits the proposal to the weighted particles (reweighted wake-sleep).
        log_density = log_density - (shares * (log_proposal - log_proposal.detach())).sum()
        settled = [name for name in atoms if name not in factors]
        for name, items in groups.items():
            atoms.update(items.atoms(network, indicators[name], draws, marginals[name]))
        return Posterior(atoms, marginals, log_evidence.detach(), log_density, settled)

    @torch.no_grad()
    def log_joint(
        self, network: Network, plan: Plan, columns: Mapping[str, Tensor], draws: Mapping[str, Tensor]
    ) -> Tensor:
        """The log-density (rows, particles) of the factors with an unknown, summed over the discrete unknowns."""
        values = {name: network.known(name, column).unsqueeze(-1) for name, column in columns.items()} | dict(draws)
        factors = [
            self._factor(
                network, name, scope, self._grid(network, name, scope, values, columns[name]), columns[name], 1
            )
            for name, scope in plan.scopes.items()
            if scope or _depends_on(network, name, draws)
        ]
        return log_partition(factors, plan.order).nan_to_num(-1e300)

    def _grid(self, network: Network, name: str, scope: Scope, values: Mapping[str, Tensor], column: Tensor) -> Atoms:
        """The values of a node and its parents, with an axis for each enumerated one. A missing leaf has weight 0."""
        extra, grid = (1,) * len(scope), network.grid(name, scope, values)
        weight = (~column.isnan()).to(column) if name in self.leaves else torch.ones_like(column)
        return Atoms(grid[name], network.parents(name, grid), weight.view(-1, 1, *extra))

    @torch.no_grad()
    def _factor(
        self, network: Network, name: str, scope: Scope, atoms: Atoms, column: Tensor, epsilon: float
    ) -> Factor:
        """A node's factor in the coupling: its log-probability, tempered by ε if it is observed."""
        log_values = network.log_prob(name, atoms)
        if self.graph[name].observed:
            log_values = log_values * (atoms.weight / epsilon)
        else:
            balanced = self.training and self.sizes[name]
            tilt = self.balances[name].potential[atoms.value] / epsilon if balanced else 0
            log_values = (log_values + tilt) * atoms.weight
        if name in scope:  # the node is enumerated for the batch, but some rows do show it
            shown = column.view_as(atoms.weight)
            log_values = torch.where(shown.isnan() | (shown == atoms.value), log_values, -1e100)
        return Factor(scope, log_values)

    def forward(self, network: Network, rows: Tensor, weights: Weights) -> Coupling:
        plan = self._read(network, rows).plan if self.dense else None
        if plan and plan.gaussian and plan.uniform and rows[0].isnan().sum() == len(plan.gaussian.later):
            return normal_coupling(network, rows, plan.gaussian.later, weights.epsilon)
        posterior = self.posterior(network, rows, weights.epsilon, merged=True)
        atoms = {name: _merged(network, name, family, len(rows)) for name, family in posterior.atoms.items()}
        constraints = [
            balance(state_weights(posterior.atoms[name], self.sizes[name]).sum(0) / len(rows))
            for name, balance in self.balances.items()
        ]
        return Coupling(atoms, constraints, posterior.log_density / len(rows))

    def advance(self, network: Network, coupling: Coupling, weights: Weights, rate: float) -> None:
        for (_, balance), constraint in zip(self.balances.items(), coupling.constraints, strict=True):
            balance.update(constraint, weights, damping=0.5)


@torch.no_grad()
def on_grid(network: Network, rows: Tensor) -> RowCoupling | None:
    """Find a quadrature grid for rows that would otherwise be sampled.

    The spacing is halved until two grids agree. Returns the coupling on the finer one, or None if none do.
    """
    coarser = None
    for spacing in _SPACINGS:
        coupling = RowCoupling(network, spacing).to(rows.device).eval()
        plan = coupling.plan(network, rows)
        if plan.sampled or len(rows) * plan.n_points > _MOST_GRID_POINTS:
            break
        evidence = coupling.posterior(network, rows).log_evidence
        if coarser is not None and (evidence - coarser).abs().mean() < _GRID_ERROR:
            return coupling
        coarser = evidence
    return None


def _depends_on(network: Network, name: str, draws: Mapping[str, Tensor]) -> bool:
    """Whether a node's log-probability changes with these draws."""
    return name in draws or not draws.keys().isdisjoint(network.arguments[name])


def state_weights(atoms: Atoms, size: int) -> Tensor:
    """The weight of each state of a discrete node, (rows, states), whether it is enumerated or among the particles."""
    value, weight = (field.flatten(1) for field in torch.broadcast_tensors(atoms.value, atoms.weight))
    return weight.new_zeros(len(weight), size).scatter_add_(1, value, weight)


def _merged(network: Network, name: str, atoms: Atoms, n_rows: int) -> Atoms:
    """Divide the weights by the number of rows, and merge a discrete node's atoms that have the same parents."""
    table, size = network.mechanisms[name], network.sizes[name]
    mergeable = size and atoms.weight.ndim > 1  # those of items are merged already
    if mergeable and isinstance(table, Table) and table.slopes is None:
        parents, index = table.row_parents(), table.row_index(atoms.parents)
        n_atoms = len(table.natural)
    elif mergeable and atoms.value.shape[1:] == (1,) and {parent.shape[:-1] for parent in atoms.parents} == {(1,)}:
        n_atoms = atoms.weight.shape[1]  # the points of a grid that all rows share
        parents, index = tuple(parent[0] for parent in atoms.parents), torch.arange(n_atoms, device=atoms.value.device)
    else:
        return replace(atoms, weight=atoms.weight / n_rows)
    entries, weight = torch.broadcast_tensors(index * size + atoms.value, atoms.weight)
    totals = weight.new_zeros(n_atoms * size).index_add_(0, entries.flatten(), weight.flatten()).view(-1, size) / n_rows
    mass = totals.sum(-1)
    return Atoms(barycentres(totals, mass.unsqueeze(-1)), parents, mass)


def _stratified(n_rows: int, n_nodes: int, like: Tensor) -> Tensor:
    """Uniform numbers (rows, particles, nodes) by Latin hypercube sampling (McKay, Beckman & Conover 1979)."""
    shape = (n_rows, N_PARTICLES, n_nodes)
    return (like.new_empty(shape).uniform_().argsort(1) + like.new_empty(shape).uniform_()) / N_PARTICLES
