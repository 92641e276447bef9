"""Holds the encoded rows of a fit with their graph, and makes the starting models for them."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.families.base import Variable
from otpdag.core.families.table import tables_of
from otpdag.memory import check_memory
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.initialisation import START_ROWS, initialise, start_from_classes
from otpdag.network.fitting.units import start_in_units
from otpdag.network.inference.coupling import RowCoupling


@dataclass
class NetworkProblem:
    """A graph and its data. The weights of `rows` have mean 1, and together stand for `n_rows` observations."""

    dag: DAG
    variables: dict[str, Variable]
    rows: Tensor
    seed: int
    validation: Tensor | None
    n_rows: float
    smoothing: float = 1.0
    outliers: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # of the user's rows, those left out
    digest: str | None = None  # of the rows, with the user's weights

    def sample(self) -> Tensor:
        return self.rows[:500]

    def blank(self) -> Network:
        """A new model, before any initialisation from the data."""
        return Network(self.dag, self.variables, self.smoothing / self.n_rows)

    @cached_property
    def patterns(self) -> Tensor:
        """Each distinct row once, with its total weight. If that would not halve their number, the rows as they are."""
        if any(
            declared.node.observed and declared.family.support in ("reals", "bounded")
            for declared in self.dag.declared.values()
        ):
            return self.rows
        values = self.rows[:, :-1].nan_to_num(-1)
        codes = values @ torch.rand(values.shape[1], dtype=values.dtype, generator=torch.Generator().manual_seed(0))
        distinct, inverse = codes.unique(return_inverse=True)
        first = inverse.new_empty(len(distinct)).scatter_(0, inverse, torch.arange(len(values)))
        if 2 * len(distinct) > len(values) or (values[first][inverse] != values).any():
            return self.rows
        weights = inverse.bincount(self.rows[:, -1])
        return torch.column_stack([self.rows[first, :-1], weights / weights.mean()])

    def repeated(self) -> Tensor:
        return repeated(self.rows, self.n_rows)

    @property
    def n_effective(self) -> float:
        """The number of observations. Weights that are not counts cannot make it exceed the number of rows."""
        return self.n_rows if _are_counts(self.rows, self.n_rows) else min(self.n_rows, len(self.rows))

    def initialise(self, models: list[Network], init: str | None) -> None:
        if self.dag.graph().hidden:  # the starts of hidden nodes cluster one-hot rows
            name = max(self.variables, key=lambda node: self.variables[node].size)
            labels = sum(variable.size for variable in self.variables.values())
            check_memory(
                f"Node {name!r}, of {self.variables[name].size:,} labels,",
                40 * min(len(self.rows), START_ROWS) * labels,
            )
        for index, model in enumerate(models):
            initialise(model, self.rows, from_data=init == "data" and index != 1)  # the second is always random
            with suppress(NotImplementedError):  # a user's distribution may have only a density
                start_in_units(model, self.rows)

    def coupled_starts(self, count: int | None, init: str | None) -> tuple[list[Network], list[RowCoupling]]:
        """Make `count` starting models, each with its coupling.

        Where the coupling is exact, every table takes natural steps, and two of the starts are fitted to guessed
        classes.
        """
        models = [self.blank() for _ in range(count or 1)]
        couplings = [RowCoupling(model) for model in models]
        plans = [coupling.plan(model, self.rows) for model, coupling in zip(models, couplings, strict=True)]
        exact = not (plans[0].sampled or models[0].simulates)
        self.initialise(models, init)
        for index, (model, coupling) in enumerate(zip(models, couplings, strict=True) if exact else ()):
            coupling.requires_grad_(False)
            _use_scoring(model, True)
            if init == "data" and index in (0, 2):
                start_from_classes(model, coupling, self.patterns, by_mixture=index == 0)
        return models, couplings

    def clustered_start(self, init: str | None) -> Network:
        """A start for methods without a posterior. Hidden classes begin as hard clusters, each with its own spread."""
        model = self.blank()
        self.initialise([model], init)
        graph = model.graph
        if init == "data" and not model.simulates and all(self.variables[name].size for name in graph.hidden):
            inner = [index for index, name in enumerate(self.variables) if graph[name].observed and graph.arcs[name]]
            whole = self.rows[~self.rows[:, inner].isnan().any(1)]
            _use_scoring(model, True)
            if graph.hidden and len(whole) > 10:
                start_from_classes(model, RowCoupling(model), whole, by_mixture=True, hard=True)
            _use_scoring(model, False)
        return model


def _use_scoring(model: Network, use: bool) -> None:
    """Set whether the slopes of regressions take Fisher scoring steps, in place of the optimiser's."""
    for table in tables_of(model):
        table.scores = use


def repeated(rows: Tensor, n_rows: float) -> Tensor:
    """Rows of equal weight, as transport between samples needs. Each is repeated about as often as its weight says."""
    weights = rows[:, -1] / rows[:, -1].mean()
    if _are_counts(rows, n_rows) and n_rows <= 20 * len(rows) + 10**5:
        size = round(n_rows)
    else:
        size = len(rows) if (weights - 1).abs().max() < 1e-9 else 5 * len(rows) + 1000
    ends = (weights.cumsum(0) * size / len(rows)).round().long()
    return F.pad(rows[:, :-1].repeat_interleave(ends.diff(prepend=ends[:1] * 0), 0), (0, 1), value=1)


def resampled(rows: Tensor, size: int, seed: int) -> Tensor:
    """Draw `size` rows of weight 1 by systematic resampling, in a random order.

    If the weights are equal and `size` is their number, each row comes exactly once.
    """
    rng, ends = np.random.default_rng(seed), rows[:, -1].cumsum(0).cpu().numpy()
    chosen = ends.searchsorted((rng.permutation(size) + rng.random()) * ends[-1] / size)
    return F.pad(rows.cpu()[chosen, :-1], (0, 1), value=1)


def _are_counts(rows: Tensor, n_rows: float) -> bool:
    counts = rows[:, -1] * n_rows / rows[:, -1].sum()
    return bool((counts - counts.round()).abs().max() < 1e-6)
