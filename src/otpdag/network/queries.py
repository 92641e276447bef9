"""Scores and posteriors of a fitted network. A row's answer never depends on the other rows."""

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
from otpdag.network.curved import Unknowns, rough_laws, suits_particles
from otpdag.network.dag import DAG
from otpdag.network.model import Network
from otpdag.network.otp import Posterior, RowCoupling, on_grid
from otpdag.network.questions import summarised
from otpdag.network.readings import readings

_PARTICLES, _ANNEALED, _MOVES = 256, 128, 4
_ENTRIES_PER_BLOCK = 1_000_000


class FittedNetwork:
    """A copy on the CPU of what any method has learned, with the exact coupling to answer questions."""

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
            name: each for name, each in self.coupling.state_dict().items() if self.learned or "proposal." not in name
        }
        return {**self.model.state_dict(), **coupling}

    def is_exact(self, rows: Tensor) -> bool:
        return not self.coupling.plan(self.model, rows).sampled and not self.model.simulates

    @torch.no_grad()
    def log_likelihoods(self, rows: Tensor, seed: int = 0) -> Tensor:
        """log p(observed cells) of each row, in the user's units."""
        posteriors = self._posteriors(_unweighted(rows), seed, merged=True)
        parts = [row_log_likelihoods(self.model, posterior) for posterior in posteriors]
        return torch.cat(parts) - self.model.log_scales(rows)

    @torch.no_grad()
    def hidden_posteriors(self, rows: Tensor) -> dict[str, Tensor]:
        """For each hidden node, (rows, states) probabilities or (rows, 2) mean and standard deviation."""
        parts: dict[str, list[Tensor]] = {name: [] for name in self.model.graph.hidden}
        for posterior in self._posteriors(rows, merged=True):
            for name, found in parts.items():
                found.append(summarised(self.model, name, posterior.atoms[name]))
        return {name: torch.cat(found) for name, found in parts.items()}

    def monte_carlo_error(self, rows: Tensor) -> float:
        """Of the mean log-likelihood: its spread over five sets of particles, on the first rows."""
        if self.is_exact(rows):
            return 0.0
        return float(torch.stack([self.log_likelihoods(rows[:300], seed).mean() for seed in range(5)]).std())

    def likelihood(self, rows: Tensor, smoothing: float) -> Likelihood:
        """Of a copy, whose parameters may be moved."""
        own, n_rows = deepcopy(self), float(rows[:, -1].sum())
        if not self.is_exact(rows):
            with seeded(0):
                own.coupling = on_grid(own.model, rows) or own.coupling
        for table in tables_of(own.model):
            table.pseudo_count *= smoothing / n_rows

        def backward() -> None:
            for posterior in own._posteriors(rows):
                loss = -sum(
                    (each.weight * own.model.log_prob(name, each)).sum() for name, each in posterior.atoms.items()
                )
                if isinstance(loss, Tensor) and loss.requires_grad:
                    loss.backward()

        sample = rows[:: math.ceil(len(rows) / (20_000 if own.is_exact(rows) else 500))]
        held = list(own._posteriors(_unweighted(sample)))
        nodes: dict[int, list[str]] = {}
        for name, mechanism in own.model.mechanisms.items():
            for each in mechanism.parameters():
                nodes.setdefault(id(each), []).append(name)

        @torch.no_grad()
        def terms(parameter: Tensor) -> Tensor:
            """By Fisher's identity, only its own nodes count, under the posterior as it is."""
            return torch.cat([expected_terms(own.model, each, nodes[id(parameter)]) for each in held])

        cliques = [[own.model.mechanisms[name] for name in each] for each in linked_nodes(own.model, rows)]
        return Likelihood(own.model, readings(own.model), backward, terms, n_rows, smoothing, cliques)

    def _posteriors(self, rows: Tensor, seed: int = 0, merged: bool = False) -> Iterator[Posterior]:
        """Every row gets the same quasi-random particles, and a simulator the same noise."""
        plan = self.coupling.plan(self.model, rows)
        sobol = SobolEngine(max(1, len(self.coupling.proposed)), scramble=True, seed=seed)
        uniform = sobol.draw(_PARTICLES, dtype=torch.float64).unsqueeze(0)
        # A user's vector mechanism computes all its columns for every particle.
        outputs = max(
            len(self.model.dag.declared[name].group) * self.model.is_joint(name) for name in self.model.variables
        )
        per_point = max(plan.largest, min(20, len(self.model.variables)), outputs // 4)
        per_row = per_point * (_PARTICLES if plan.sampled else plan.n_points)
        laws = (
            rough_laws(self.model, self.coupling.proposed)
            if not self.learned and suits_particles(self.model, plan)
            else None
        )
        for block in rows.split(1 if self.model.simulates else max(1, _ENTRIES_PER_BLOCK // per_row)):
            with seeded(seed), torch.no_grad():
                particles = None
                if laws is not None and self.coupling.plan(self.model, block).sampled:
                    unknowns = Unknowns(self.model, self.coupling, block, laws)
                    particles = unknowns.particles(*unknowns.annealed(_ANNEALED, _MOVES))
                posterior = self.coupling.posterior(
                    self.model, block, uniform=uniform, merged=merged, particles=particles
                )
            yield posterior


def row_log_likelihoods(network: Network, posterior: Posterior) -> Tensor:
    """Of rows of weight 1, in standardised units."""
    total = posterior.log_evidence
    for name in posterior.settled:
        atoms = posterior.atoms[name]
        total = total + (network.log_prob(name, atoms) * atoms.weight)[:, 0]
    return total


def expected_terms(network: Network, posterior: Posterior, names: Iterable[str]) -> Tensor:
    """Each row's expected log-likelihood of these nodes."""
    parts = ((atoms := posterior.atoms[name]).weight * network.log_prob(name, atoms) for name in names)
    return torch.stack([each.flatten(1).sum(1) for each in parts]).sum(0)


def linked_nodes(network: Network, rows: Tensor) -> list[list[str]]:
    """The distinct sets of nodes whose families some row joins through its unknown cells."""
    names, graph, gaps = list(network.variables), network.graph, rows[:, :-1].isnan().numpy()
    places, (n_rows, size) = {name: place for place, name in enumerate(names)}, gaps.shape
    # A vertex for each row's factor of each node. An unknown cell joins its own factor to those of its children.
    arcs = np.array([(places[a], places[b]) for a, b in graph.arcs.edges], int).reshape(-1, 2)
    row, arc = gaps[:, arcs[:, 0]].nonzero()
    vertices, ends = np.unique(row[:, None] * size + arcs[arc], return_inverse=True)
    joins = sparse.coo_array((np.ones(len(arc)), ends.reshape(-1, 2).T), (len(vertices),) * 2)
    groups = (
        pd.Series(vertices % size).groupby(connected_components(joins)[1]).agg(tuple) if n_rows and len(arc) else ()
    )
    return [[names[place] for place in each] for each in set(groups)]


def _unweighted(rows: Tensor) -> Tensor:
    return F.pad(rows[:, :-1], (0, 1), value=1)
