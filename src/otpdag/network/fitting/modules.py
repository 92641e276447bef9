"""The LightningModules that train a user's graph: what every method shares, and Algorithm 1 of the paper."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from otpdag.core.costs import log_loss
from otpdag.core.coupling import Coupling
from otpdag.core.divergences import measure
from otpdag.core.model import EXACT
from otpdag.core.seeding import seeded
from otpdag.fit import stopping
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.quasi_newton import gain_of_a_step, has_few_own_parameters, own_parameters
from otpdag.fit.settings import Settings
from otpdag.network.answers.posteriors import FittedNetwork
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.problem import NetworkProblem, resampled
from otpdag.network.fitting.sanity_checks import sanity_checks
from otpdag.network.fitting.signs import fix_signs
from otpdag.network.fitting.units import step_units
from otpdag.network.inference.coupling import RowCoupling, on_grid
from otpdag.network.inference.node_maps import NodeMaps

_GRADIENT_ROWS = 2000  # in each estimate of the final gradient; more cost time, and lessen its noise
_LEAST_GAIN = 0.02  # nats a row that one more step must promise for a warning; less could be that noise


class NetworkLearner(Learner):
    """What every method needs to turn a trained graph into a result, and to judge it."""

    units: list[Tensor] | None = None  # the factor on the optimiser's step, for each of `own_parameters`

    def __init__(self, starts: Sequence[Any], *args: Any) -> None:
        super().__init__(starts, *args)
        self.first_state = deepcopy(starts[0].state_dict())

    def fitted(self) -> FittedNetwork:
        """A copy of the leading start, with the signs of its hidden numbers fixed by convention."""
        state = {**(self.backward_map.state_dict() if self.backward_maps else {}), **self.model.state_dict()}
        fitted = FittedNetwork(self.model.dag, self.model.variables, state)
        fix_signs(fitted.model, fitted.coupling.proposal)
        return fitted

    def finish(self) -> None:
        """Take quasi-Newton steps to the likelihood's maximum.

        They use the backward map if that is exact, and otherwise a quadrature grid, if one is fine enough.
        """
        rows = self.problem.patterns.to(self.device)
        if self.backward_maps and not self.backward_map.plan(self.model, rows).sampled:
            stopping.finish(self, partial(_posteriors, self.model, self.backward_map, rows))
            return
        spacing = math.inf  # the steps may narrow the posterior, and so call for a finer grid
        while (coupling := on_grid(self.model, rows)) and (coupling.spacing or 0) < spacing:
            stopping.finish(self, partial(_posteriors, self.model, coupling, rows))
            spacing = coupling.spacing or 0
        if coupling is None:
            self.progress.notes.pop("stationary", None)

    def still_moving(self, history: pd.DataFrame) -> list[str]:
        """The parameters of a user's mechanisms that moved over half as far as Adam's steps could take them.

        They may have stopped only because the steps ran out. Parameters whose steps were rescaled are not judged.
        """
        if "learning_rate" not in history or self.units:
            return []
        reach = (history["learning_rate"] * history.get("model_speedup", 1)) @ np.diff(history.index, prepend=0)
        return [
            f"{node}.{name}"
            for node, declared in self.model.dag.declared.items()
            if declared.mechanism is not None and not declared.carried
            for name, end in self.model.mechanisms[node].module.named_parameters()
            for start in [self.first_state[f"mechanisms.members.{self.model.mechanisms.position[node]}.module.{name}"]]
            if ((end.cpu() - start).abs() > reach / 2).any()
        ]

    def fit_warnings(self) -> list[str]:
        return sanity_checks(self.fitted(), self.first_state, self.problem.rows)

    def scores(self, data: Tensor) -> dict[str, float]:
        return {"log_likelihood": float(self.fitted().log_likelihoods(data).mean())}


class NetworkModule(TransportModule, NetworkLearner):
    """Algorithm 1 for a user's graph."""

    def in_own_units(self) -> Self:
        """Rescale the steps of the user's parameters, where their units are far from those of standardised data."""
        self.units = step_units(self.start(0), self.batches.data)
        return self

    def update(self, descend: Callable[[], Any]) -> None:
        models = map(self.start, range(len(self.starts))) if self.units else ()
        scaled = [pair for model in models for pair in zip(own_parameters(model), self.units or (), strict=True)]
        before = [parameter.detach().clone() for parameter, _ in scaled]
        super().update(descend)
        for (parameter, unit), was in zip(scaled, before, strict=True):
            parameter.data.copy_(was.lerp(parameter.data, unit.to(was)))

    def has_settled(self) -> bool | None:
        """Without quasi-Newton steps to decide it, J's gradient can still show that the fit has not converged."""
        if (verdict := super().has_settled()) is not None or not (self.cost is log_loss and self.in_force):
            return verdict
        if self.model.simulates or not self.on_likelihood() or not has_few_own_parameters(self.model):
            return None
        with seeded(0):
            halves = (partial(self._couplings, resampled(self.batches.data, _GRADIENT_ROWS, seed)) for seed in (1, 2))
            return False if gain_of_a_step(self.model, *halves) > _LEAST_GAIN else None

    def _couplings(self, rows: Tensor) -> Iterator[tuple[float, Coupling]]:
        weights = self.weights(self.leader)
        for share, block in in_blocks(rows.to(self.device), max(self.batches.size, 250)):
            coupling = self.backward_map(self.model, block, weights)
            penalty = weights.eta * sum(measure(constraint, self.divergence) for constraint in coupling.constraints)
            yield share, replace(coupling, log_density=coupling.log_density + penalty)

    @classmethod
    def as_published(cls, problem: NetworkProblem, settings: Settings) -> Self:
        """The paper's method: a backward map for each observed node. It names no start, so this uses `otp`'s."""
        model = problem.blank()
        backward_map = NodeMaps(model, settings.part("backward"), settings.tau or 0)
        if not backward_map.groups:
            settings.refuse("no column has a hidden parent", "backward", "divergence", "eta")
        problem.initialise([model], "data")
        return cls([model], Batches(problem, problem.repeated(), settings.batch_size), settings, [backward_map])


def _posteriors(network: Network, coupling: RowCoupling, rows: Tensor) -> Iterator[tuple[float, Coupling]]:
    for share, block in in_blocks(rows, coupling.rows_per_block(network, rows)):
        yield share, coupling(network, block, EXACT)


def in_blocks(rows: Tensor, size: int) -> list[tuple[float, Tensor]]:
    """Blocks of at most `size` rows, each with its share of them. A single block is the very same tensor."""
    return [(1.0, rows)] if len(rows) <= size else [(len(block) / len(rows), block) for block in rows.split(size)]
