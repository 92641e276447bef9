"""Computes the log-likelihoods and posteriors of rows under a fitted graph. No row's answer depends on the others."""

import math
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.quasirandom import SobolEngine

from otpdag.core.families.base import Variable
from otpdag.core.families.table import tables_of
from otpdag.core.seeding import seeded
from otpdag.fit.curvature import Likelihood
from otpdag.network.answers.parameters import readings
from otpdag.network.answers.queries import summarised
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.model import Network
from otpdag.network.inference.coupling import Posterior, RowCoupling, on_grid
from otpdag.network.inference.multimodal import Unknowns, prior_moments, suits_particles

# For each row: the particles from a learned proposal or, without one, from annealing, and the moves at each of its
# stages. More lessen the Monte Carlo error of an answer, and cost time in proportion.
_PARTICLES, _ANNEALED_PARTICLES, _MOVES = 256, 128, 4
_ENTRIES_PER_BLOCK = 1_000_000  # in the tables of a block of rows; fewer save memory, and add each block's overhead


class FittedNetwork:
    """A copy on the CPU of what any method has learned, with the coupling of `otp` to answer questions."""

    def __init__(self, dag: DAG, variables: Mapping[str, Variable], state: Mapping[str, Tensor]) -> None:
        """`state` holds the mechanisms, and a coupling's proposal if the method has trained one."""
        self.learned = any(name.startswith("proposal.") for name in state)
        with seeded(0):
            self.model = Network(dag, variables).eval()
            self.coupling = RowCoupling(self.model).eval()
            if self.learned:
                self.coupling.make_proposal(self.model, len(state["proposal.linear.weight"]))
        self.model.load_state_dict({name: state[name] for name in self.model.state_dict()})
        self.coupling.load_state_dict(state, strict=False)

    def state(self) -> dict[str, Tensor]:
        coupling = {
            name: tensor
            for name, tensor in self.coupling.state_dict().items()
            if self.learned or "proposal." not in name
        }
        return {**self.model.state_dict(), **coupling}

    def is_exact(self, rows: Tensor) -> bool:
        return not self.coupling.plan(self.model, rows).sampled and not self.model.simulates

    @torch.no_grad()
    def log_likelihoods(self, rows: Tensor, seed: int = 0) -> Tensor:
        """The log-density of each row's observed values, in the user's units."""
        posteriors = self._posteriors(_unweighted(rows), seed, merged=True)
        parts = [row_log_likelihoods(self.model, posterior) for posterior in posteriors]
        return torch.cat(parts) - self.model.log_scales(rows)

    @torch.no_grad()
    def hidden_posteriors(self, rows: Tensor) -> dict[str, Tensor]:
        """For each hidden node, (rows, states) probabilities or (rows, 2) mean and standard deviation."""
        parts: dict[str, list[Tensor]] = {name: [] for name in self.model.graph.hidden}
        for posterior in self._posteriors(rows, merged=True):
            for name, blocks in parts.items():
                blocks.append(summarised(self.model, name, posterior.atoms[name]))
        return {name: torch.cat(blocks) for name, blocks in parts.items()}

    def monte_carlo_error(self, rows: Tensor) -> float:
        """The standard deviation of the first rows' mean log-likelihood, over five sets of particles."""
        if self.is_exact(rows):
            return 0.0
        return float(torch.stack([self.log_likelihoods(rows[:300], seed).mean() for seed in range(5)]).std())

    def likelihood(self, rows: Tensor, smoothing: float) -> Likelihood:
        """The likelihood of these rows, for standard errors. It belongs to a copy, whose parameters may be moved."""
        copied, n_rows = deepcopy(self), float(rows[:, -1].sum())
        if not self.is_exact(rows):
            with seeded(0):
                copied.coupling = on_grid(copied.model, rows) or copied.coupling
        for table in tables_of(copied.model):
            table.pseudo_count *= smoothing / n_rows

        def backward() -> None:
            for posterior in copied._posteriors(rows):
                loss = -sum(
                    (atoms.weight * copied.model.log_prob(name, atoms)).sum() for name, atoms in posterior.atoms.items()
                )
                if isinstance(loss, Tensor) and loss.requires_grad:
                    loss.backward()

        sample = rows[:: math.ceil(len(rows) / (20_000 if copied.is_exact(rows) else 500))]
        held = list(copied._posteriors(_unweighted(sample)))
        nodes: dict[int, list[str]] = {}
        for name, mechanism in copied.model.mechanisms.items():
            for parameter in mechanism.parameters():
                nodes.setdefault(id(parameter), []).append(name)

        @torch.no_grad()
        def terms(parameter: Tensor) -> Tensor:
            """By Fisher's identity, a parameter's score involves only its own nodes, under the fixed posterior."""
            return torch.cat([expected_terms(copied.model, posterior, nodes[id(parameter)]) for posterior in held])

        cliques = [[copied.model.mechanisms[name] for name in names] for names in linked_nodes(copied.model, rows)]
        return Likelihood(copied.model, readings(copied.model), backward, terms, n_rows, smoothing, cliques)

    def _posteriors(self, rows: Tensor, seed: int = 0, merged: bool = False) -> Iterator[Posterior]:
        """Block by block. All rows get the same quasi-random particles, and a simulator the same noise."""
        plan = self.coupling.plan(self.model, rows)
        sobol = SobolEngine(max(1, len(self.coupling.proposed)), scramble=True, seed=seed)
        uniform = sobol.draw(_PARTICLES, dtype=torch.float64).unsqueeze(0)
        # A user's vector mechanism computes all its columns for every particle.
        outputs = max(
            len(self.model.dag.declared[name].group) * self.model.is_joint(name) for name in self.model.variables
        )
        per_point = max(plan.largest, min(20, len(self.model.variables)), outputs // 4)
        per_row = per_point * (_PARTICLES if plan.sampled else plan.n_points)
        moments = (
            prior_moments(self.model, self.coupling.proposed)
            if not self.learned and suits_particles(self.model, plan)
            else None
        )
        for block in rows.split(1 if self.model.simulates else max(1, _ENTRIES_PER_BLOCK // per_row)):
            with seeded(seed), torch.no_grad():
                particles = None
                if moments is not None and self.coupling.plan(self.model, block).sampled:
                    unknowns = Unknowns(self.model, self.coupling, block, moments)
                    particles = unknowns.particles(*unknowns.annealed(_ANNEALED_PARTICLES, _MOVES))
                posterior = self.coupling.posterior(
                    self.model, block, uniform=uniform, merged=merged, particles=particles
                )
            yield posterior


def row_log_likelihoods(network: Network, posterior: Posterior) -> Tensor:
    """Each row's log-likelihood, in standardised units. The posterior must be that of rows of weight 1."""
    total = posterior.log_evidence
    for name in posterior.settled:
        atoms = posterior.atoms[name]
        total = total + (network.log_prob(name, atoms) * atoms.weight)[:, 0]
    return total


def expected_terms(network: Network, posterior: Posterior, names: Iterable[str]) -> Tensor:
    """Each row's expected log-likelihood of these nodes."""
    parts = ((atoms := posterior.atoms[name]).weight * network.log_prob(name, atoms) for name in names)
    return torch.stack([part.flatten(1).sum(1) for part in parts]).sum(0)


def linked_nodes(network: Network, rows: Tensor) -> list[list[str]]:
    """The distinct sets of nodes whose factors are connected through the unknowns of some row.

    Only the parameters within such a set interact in the likelihood's Hessian.
    """
    names, graph, gaps = list(network.variables), network.graph, rows[:, :-1].isnan().numpy()
    places, (n_rows, size) = {name: place for place, name in enumerate(names)}, gaps.shape
    # A vertex for each row's factor of each node. An unknown value joins its own factor to those of its children.
    arcs = np.array([(places[a], places[b]) for a, b in graph.arcs.edges], int).reshape(-1, 2)
    row, arc = gaps[:, arcs[:, 0]].nonzero()
    vertices, ends = np.unique(row[:, None] * size + arcs[arc], return_inverse=True)
    joins = sparse.coo_array((np.ones(len(arc)), ends.reshape(-1, 2).T), (len(vertices),) * 2)
    groups = (
        pd.Series(vertices % size).groupby(connected_components(joins)[1]).agg(tuple) if n_rows and len(arc) else ()
    )
    return [[names[place] for place in group] for group in set(groups)]


def _unweighted(rows: Tensor) -> Tensor:
    return F.pad(rows[:, :-1], (0, 1), value=1)
