"""`otp` where the posterior has several modes: a forward fit, and then Monte Carlo EM (Wei and Tanner 1990)."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from otpdag.core.costs import log_loss
from otpdag.core.coupling import expected_cost
from otpdag.core.flattening import assign
from otpdag.core.seeding import seeded
from otpdag.fit.schedules import steady
from otpdag.fit.settings import Settings
from otpdag.fit.stopping import LEAST_STEPS
from otpdag.forward.units import MEASURED_EVERY
from otpdag.network.answers.posteriors import row_log_likelihoods
from otpdag.network.fitting.forward import ForwardModule
from otpdag.network.fitting.problem import NetworkProblem
from otpdag.network.fitting.signs import negate, sign_changes
from otpdag.network.inference.coupling import RowCoupling
from otpdag.network.inference.multimodal import Unknowns, prior_moments

_FORWARD_SHARE, _SLOWER = 0.7, 0.4  # of the steps, for the forward fit; of its learning rate, for the noisier EM
_JUDGED_ROWS, _SIGN_ROWS = 300, 40  # on which likelihoods are compared; a wrong sign is far worse, so it needs few
_PLAIN_GAIN = 10.0  # nats on those rows, well above the noise of the particles
_WORSE = 1.3  # times the forward fit's transport cost, beyond which a finish is judged afresh
_ANNEALED, _KEPT, _MOVES = 48, 6, 3  # particles for each row, at first and then; Metropolis moves in a step


class ParticleEMModule(ForwardModule):
    """Each row keeps its particles from step to step, and Adam descends their log-likelihood: stochastic EM.

    Without `transport`, it begins on the likelihood.
    """

    points: Tensor
    laws: Tensor

    def __init__(self, problem: NetworkProblem, settings: Settings, transport: bool = True) -> None:
        super().__init__(problem, settings)
        self.coupling = RowCoupling(self.model).eval()
        self.coupling.plan(self.model, self.rows)
        self.coupling.requires_grad_(False)
        self.n_descending, self.schedule = max(1, round(_FORWARD_SHARE * self.max_steps)) * transport, self._twice
        size = len(self.coupling.proposed)
        self.register_buffer("points", self.rows.new_zeros(size, len(self.rows), _KEPT))
        self.register_buffer("laws", self.rows.new_zeros(2, size, 1, 1))

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        if self.progress.step < self.n_descending:
            return super().terms(start, batch)
        if self.progress.step == self.n_descending:
            self._populate()
        rows = self.rows[batch]
        if not self.n_descending and self.progress.step % MEASURED_EVERY == 0:
            self.scale.measure(self._cost(rows, 0)[1], self.free, self.progress.step / self.max_steps)
        unknowns = Unknowns(self.model, self.coupling, rows, self.laws)
        points = self.points[:, batch] = unknowns.moved(self.points[:, batch], _MOVES)
        atoms = self.coupling.posterior(self.model, rows, particles=unknowns.particles(points)).atoms
        costs = (
            expected_cost(family, self.model.mechanisms[name](*family.parents), log_loss)
            for name, family in atoms.items()
        )
        return {"loss": torch.stack(list(costs)).sum() / len(rows)}

    def update(self, descend: Callable[[], Any]) -> None:
        super().update(descend)
        if self.progress.step + 1 == self.n_descending:  # the likelihood's gradients have another scale
            self.trainer.optimizers[0].state.clear()

    @torch.no_grad()
    def finish(self) -> None:
        """Keep the particle EM's result only if it is the likelier. One hidden number can then be finished exactly."""
        if self.memory.before is None:
            return
        finished, evidence = parameters_to_vector(self.free), self._evidence(_JUDGED_ROWS)
        self._move_to(self.memory.before)
        cost = self._transport_cost()
        if evidence > self._evidence(_JUDGED_ROWS):
            self._move_to(finished)
        super().finish()
        if self.memory.closed and (self.memory.misfit or self._transport_cost() > _WORSE * cost):
            self.refine(stay=True)  # its verdict was on the forward fit

    def first_solver(self) -> str:
        return f"{super().first_solver()}, then " * bool(self.n_descending) + "Monte Carlo EM"

    def _move_to(self, point: Tensor) -> None:
        assign(self.free, point)

    def _transport_cost(self) -> float:
        return float(self._cost(self.rows[:: math.ceil(len(self.rows) / self.batches.size)], 0)[0])

    def _evidence(self, n_rows: int) -> float:
        """The log-likelihood of some rows, on the same random numbers each time."""
        rows = self.rows[:: math.ceil(len(self.rows) / n_rows)]
        try:
            with seeded(0, self.device):
                unknowns = Unknowns(self.model, self.coupling, rows, prior_moments(self.model, self.coupling.proposed))
                particles = unknowns.particles(*unknowns.annealed(_ANNEALED, _MOVES))
                posterior = self.coupling.posterior(self.model, rows, particles=particles)
        except ValueError:  # outside a mechanism's range
            return -math.inf
        return float(row_log_likelihoods(self.model, posterior).sum().nan_to_num(-math.inf))

    def _choose_signs(self) -> None:
        """Transport hardly sees a sign that shows only in three columns at once, and EM cannot turn one over."""
        moves, best = sign_changes(self.model, self.rows), self._evidence(_SIGN_ROWS)
        untried = deque(moves)
        while untried:
            negate(move := untried.popleft())
            if (evidence := self._evidence(_SIGN_ROWS)) > best + _PLAIN_GAIN:
                best, untried = evidence, deque(other for other in moves if other is not move)
            else:
                negate(move)

    def _twice(self, settings: Settings, step: int) -> dict[str, float]:
        if step < self.n_descending:
            return steady(replace(settings, max_steps=self.n_descending), step)
        rest = replace(settings, max_steps=self.max_steps - self.n_descending, decay_from=0.3)
        return {"learning_rate": _SLOWER * steady(rest, step - self.n_descending)["learning_rate"]}

    @torch.no_grad()
    def _populate(self) -> None:
        if self.n_descending >= LEAST_STEPS:
            self._choose_signs()
        self.memory.before = parameters_to_vector(self.free) if self.free else None
        self.laws.copy_(prior_moments(self.model, self.coupling.proposed))
        for rows, points in zip(self.rows.split(500), self.points.split(500, 1), strict=True):
            annealed, _ = Unknowns(self.model, self.coupling, rows, self.laws).annealed(_ANNEALED, _MOVES)
            points.copy_(annealed[..., :: _ANNEALED // _KEPT])
