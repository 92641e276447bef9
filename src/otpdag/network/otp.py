"""`otp` for any graph: one joint backward map from a row to all that is hidden or missing in it."""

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
from otpdag.network.elimination import Factor, Scope, elimination_order, log_partition
from otpdag.network.gaussian import GaussianBlock
from otpdag.network.items import Items, find_items
from otpdag.network.joint_normal import is_large_and_normal, normal_coupling
from otpdag.network.model import Network
from otpdag.network.proposal import Proposal
from otpdag.network.quadrature import Quadrature

N_PARTICLES = 16
MAX_JOINT_STATES = 100_000
_MOST_ENTRIES = 30_000_000  # in all the tables of a step
_GAPS = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)  # in standard deviations of the prior
_GRID_ERROR, _MOST_GRID_POINTS = 1e-3, 1_200_000  # nats a row, which halving the gap about raises to the 4th power
Particles = tuple[dict[str, Tensor], Tensor]  # values (rows, particles) of the sampled nodes, and their log-density


@dataclass(frozen=True)
class Plan:
    """What a set of rows leaves unknown. A missing leaf is not in it: its factor sums to 1."""

    scopes: dict[str, Scope]  # the enumerated members of each node's family
    order: dict[str, Scope]
    largest: int  # entries per row and particle in the largest table
    sampled: list[str]  # by the learned proposal
    gaussian: GaussianBlock | None = None  # integrated exactly
    quadrature: Quadrature | None = None
    most_gaps: int = 0  # that a row has among the block's unknowns
    uniform: bool = False  # whether all rows have the same gaps

    @property
    def n_points(self) -> int:
        if self.gaussian:
            return self.gaussian.n_cases * (self.gaussian.size(self.most_gaps) + 1)
        return self.quadrature.noise.shape[1] if self.quadrature else 1


@dataclass(frozen=True)
class Posterior:
    atoms: dict[str, Atoms]  # axes: rows, particles, then the node's scope; a row's sum to its weight
    marginals: dict[str, Tensor]  # those weights, for a leaf that is missing too
    log_evidence: Tensor  # (rows,), of the factors that involve an unknown
    log_density: Tensor  # E log φ, summed over rows by their weights
    settled: list[str]  # nodes whose families are known, and so are left out of `log_evidence`


@dataclass(frozen=True)
class _Rows:
    """Some rows, and what is derived from them without the parameters."""

    rows: Tensor
    plan: Plan
    columns: dict[str, Tensor]
    indicators: dict[str, Tensor]  # of each group of items, once they are needed


class RowCoupling(BackwardMap):
    """φ(unknowns | row) ∝ P(hidden) exp(−(cost − potentials) / ε).

    Discrete unknowns are enumerated, and linear-Gaussian ones integrated, both exactly; so are one or two traits above
    discrete items, on a grid. Others take the values of a few weighted particles from a learned proposal.
    """

    proposable: Tensor

    def __init__(self, network: Network, gap: float | None = None) -> None:
        """With a `gap`, a single hidden Normal is put on a grid that fine, whatever its children."""
        super().__init__()
        self.gap = gap
        self.graph, self.variables = graph, variables = network.graph, network.variables
        self.leaves = {name for name in graph.observed if not graph.arcs[name] and not network.is_joint(name)}
        self.proposed = [name for name, each in variables.items() if not each.size and name not in self.leaves]
        self.balances = ByNode(
            {name: Balance(variables[name].size, torch.float64) for name in graph.hidden if variables[name].size}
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
        """How many rows memory allows a step."""
        plan = self.plan(network, rows)
        items = {name: size for group in self._item_groups(plan).values() for name, size in group.sizes.items()}
        scopes = (scope for name, scope in plan.scopes.items() if name not in items or name in self.items)
        tables = sum(math.prod(self.variables[name].size for name in scope) for scope in scopes)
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
        sizes = {name: self.variables[name].size for name in unknown if self.variables[name].size}
        continuous = [name for name in unknown if name not in sizes]
        if gaussian := GaussianBlock.find(network, continuous, sizes):
            sizes = {name: size for name, size in sizes.items() if name not in gaussian.switches}
        quadrature = None if gaussian else Quadrature.find(network, continuous, sizes, self.gap)
        scopes = {node.name: tuple(each for each in (*node.parents, node.name) if each in sizes) for node in self.graph}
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
        """`uniform` (1, particles, proposed nodes) replaces random noise, to make the answer repeatable.
        `particles` replace the proposal.

        With `merged`, the items of a hidden class have atoms for all rows together, which is much quicker.
        """
        read = self._read(network, rows)
        plan, columns, indicators = read.plan, read.columns, read.indicators
        groups = self._item_groups(plan) if merged and particles is None else {}
        indicators |= {name: group.indicators(columns) for name, group in groups.items() if name not in indicators}
        grouped = {name for each in groups.values() for name in each.sizes}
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
            logs = [each.expand(*log_proposal.shape, *each.shape[2:]).requires_grad_() for each in logs]
            scopes = [(), *(factor.scope for factor in factors.values())]
            log_weights = log_partition([Factor(*pair) for pair in zip(scopes, logs, strict=True)], plan.order)
            log_evidence = log_weights.logsumexp(1) - math.log(log_weights.shape[1])
            shares, *found = torch.autograd.grad(log_evidence @ rows[:, -1], logs)
        marginals = dict(zip(factors, found, strict=True))
        log_density = -log_evidence.detach() @ rows[:, -1]
        for name, each in atoms.items():
            weight = marginals[name] if name in factors else rows[:, -1:]
            atoms[name] = Atoms(each.value, each.parents, weight * each.weight if name in self.leaves else weight)
        log_density += sum((marginals[name] * each.log_values).sum() for name, each in factors.items())
        # Zero in value; its gradient fits the proposal to the weighted particles (reweighted wake-sleep).
        log_density = log_density - (shares * (log_proposal - log_proposal.detach())).sum()
        settled = [name for name in atoms if name not in factors]
        for name, items in groups.items():
            atoms.update(items.atoms(network, indicators[name], draws, marginals[name]))
        return Posterior(atoms, marginals, log_evidence.detach(), log_density, settled)

    @torch.no_grad()
    def log_joint(
        self, network: Network, plan: Plan, columns: Mapping[str, Tensor], draws: Mapping[str, Tensor]
    ) -> Tensor:
        """(rows, particles), of the factors that involve an unknown, with the discrete ones summed over."""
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
        """The family's values, with an axis for each enumerated member; missing leaves weigh nothing."""
        extra, grid = (1,) * len(scope), network.grid(name, scope, values)
        weight = (~column.isnan()).to(column) if name in self.leaves else torch.ones_like(column)
        return Atoms(grid[name], network.parents(name, grid), weight.view(-1, 1, *extra))

    @torch.no_grad()
    def _factor(
        self, network: Network, name: str, scope: Scope, atoms: Atoms, column: Tensor, epsilon: float
    ) -> Factor:
        log_values = network.log_prob(name, atoms)
        if self.graph[name].observed:
            log_values = log_values * (atoms.weight / epsilon)
        else:
            balanced = self.training and self.variables[name].size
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
        atoms = {name: _merged(network, name, each, len(rows)) for name, each in posterior.atoms.items()}
        constraints = [
            balance(state_weights(posterior.atoms[name], self.variables[name].size).sum(0) / len(rows))
            for name, balance in self.balances.items()
        ]
        return Coupling(atoms, constraints, posterior.log_density / len(rows))

    def advance(self, network: Network, coupling: Coupling, weights: Weights, rate: float) -> None:
        for (_, balance), constraint in zip(self.balances.items(), coupling.constraints, strict=True):
            balance.update(constraint, weights, damping=0.5)


@torch.no_grad()
def on_grid(network: Network, rows: Tensor) -> RowCoupling | None:
    """For rows that would be sampled, the first coupling on a grid to agree with one half as fine, if there is any."""
    coarser = None
    for gap in _GAPS:
        coupling = RowCoupling(network, gap).to(rows.device).eval()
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
    """(rows, states), whether a discrete node has an axis of its own or lies along the particles."""
    value, weight = (each.flatten(1) for each in torch.broadcast_tensors(atoms.value, atoms.weight))
    return weight.new_zeros(len(weight), size).scatter_add_(1, value, weight)


def _merged(network: Network, name: str, atoms: Atoms, n_rows: int) -> Atoms:
    """Weights per row; a discrete table's atoms become one per row of the table."""
    table, size = network.mechanisms[name], network.variables[name].size
    if size and atoms.value.shape[1:] == (1,) and {each.shape[:-1] for each in atoms.parents} == {(1,)}:
        # The rows share a grid of parents, at each point of which their labels make one atom.
        totals = atoms.weight.new_zeros(size, atoms.weight.shape[1]).index_add_(0, atoms.value[:, 0], atoms.weight).T
        return Atoms(
            barycentres(totals, totals.sum(-1, True)), tuple(each[0] for each in atoms.parents), totals.sum(-1) / n_rows
        )
    if not (size and isinstance(table, Table) and table.slopes is None) or atoms.weight.ndim == 1:
        return Atoms(atoms.value, atoms.parents, atoms.weight / n_rows)
    cells = table.row_index(atoms.parents) * table.natural.shape[1] + atoms.value
    cells, weight = torch.broadcast_tensors(cells, atoms.weight)
    totals = weight.new_zeros(table.natural.numel()).index_add_(0, cells.flatten(), weight.flatten())
    totals = totals.view_as(table.natural) / n_rows
    mass = totals.sum(-1)
    return Atoms(barycentres(totals, mass.unsqueeze(-1)), table.row_parents(), mass)


def _stratified(n_rows: int, n_nodes: int, like: Tensor) -> Tensor:
    """Latin hypercube uniforms (rows, particles, nodes)."""
    shape = (n_rows, N_PARTICLES, n_nodes)
    return (like.new_empty(shape).uniform_().argsort(1) + like.new_empty(shape).uniform_()) / N_PARTICLES
