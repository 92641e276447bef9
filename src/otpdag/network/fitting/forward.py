"""`otp_forward`: draw the whole graph, and descend the cost of moving its rows onto the data's (Eq. 1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from otpdag.core.ranks import mean_over_ranks
from otpdag.core.seeding import seeded
from otpdag.fit.batches import Batches, even_size
from otpdag.fit.settings import Settings
from otpdag.fit.stopping import LEAST_STEPS
from otpdag.fit.updates import scaled_steps
from otpdag.forward.projections import Projections
from otpdag.forward.refinement import MOST_PARAMETERS
from otpdag.forward.units import MEASURED_EVERY, Units
from otpdag.network.declaring.user_mechanisms import Custom
from otpdag.network.fitting.modules import NetworkLearner
from otpdag.network.fitting.problem import NetworkProblem
from otpdag.network.fitting.simulation import Embedding, GraphSimulator
from otpdag.network.fitting.units import parameter_ranges, widen_noises
from otpdag.ot.line import transport_to_draws

_LEAST_DRAWS, _N_DIRECTIONS = 1500, 32  # in a step; more of either make the gradient less noisy, and slower
_JUMPS, _MOST_JUMPING = (0.0, 0.15, 0.35, 0.55), 60  # when to try other signs and sizes; for how many parameters
_FACTORS = (-1, 0.5, 2, -0.5, -2, 0.7, 1.4, 3)
_MOST_BLUR = 0.05  # of a column's standard deviation
_PLAIN_MISFIT = 1.5  # times the cost of nearly all of the model's own data sets


@dataclass
class Verdict:
    closed: bool = False
    misfit: bool = False
    before: Tensor | None = None  # the free parameters, as they were when a finish on the likelihood began


class ForwardModule(NetworkLearner):
    """There is no backward map. The cost is sliced W₁, and Gauss–Newton steps end the fit, as a simulator's."""

    algorithm = "the sliced Wasserstein distance"

    rows: Tensor
    neighbourhoods: Tensor

    def __init__(self, problem: NetworkProblem, settings: Settings) -> None:
        model, rows = problem.clustered_start(settings.init), problem.repeated()
        super().__init__(
            [model], Batches(problem, torch.arange(len(rows)), even_size(len(rows), settings.batch_size or 1)), settings
        )
        self.embedding, self.memory, self.n_descending = Embedding(model, rows), Verdict(), self.max_steps
        self.projections = Projections(self.embedding.of_rows(model, rows).numpy(), self.embedding.mixtures()[0])
        self.free = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.reaches = parameter_ranges(model, rows)  # at the start, since a noise that shrinks has ever less effect
        self.scale = Units(sum(parameter.numel() for parameter in self.free), n_probes=2)
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("neighbourhoods", self.embedding.neighbourhoods.float(), persistent=False)

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        rows, step, seed = self.rows[batch], self.progress.step, int(torch.randint(2**31, ()))
        loss, points = self._cost(rows, seed)
        if step % MEASURED_EVERY == 0 and self.free:
            self.scale.measure(points, self.free, step / self.n_descending)
            self.scale.units.clamp_max_(parameters_to_vector(self.reaches.values()).to(self.device))
        return {"loss": loss + self._differences(rows, seed)}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.scale.scale_gradients(self.free)

    def update(self, descend: Callable[[], Any]) -> None:
        if (step := self.progress.step) < self.n_descending and step in {
            round(share * self.n_descending) for share in _JUMPS
        }:
            self._jump(self.rows[self.batches.batch(step)], step)  # not within the step, which would scale it
        with scaled_steps(self.starts), self.scale.scaling_step(self.free):
            descend()
        if self.progress.step + 1 == self.n_descending and self.n_descending >= LEAST_STEPS:
            self.refine()
            self.widen()

    def has_converged(self) -> bool:
        return False  # the cost is too noisy for a tolerance

    def widen(self) -> None:
        """Raise a noise that has collapsed below what n rows can resolve by transport: about 1 / √n of its column."""
        least = min(self.problem.n_effective**-0.5, _MOST_BLUR)
        widen_noises(self.model, self.rows, below=least, to=least)

    def refine(self, stay: bool = False) -> None:
        """A small hidden class may fall between the knots of the moments, so with classes they only judge the fit."""
        drawn, model = GraphSimulator(self.model, self.rows), self.model
        if 0 < len(drawn.start) <= MOST_PARAMETERS:
            stay = stay or any(model.variables[name].size for name in model.graph.hidden)
            estimate = drawn.refined(self.batches.seed, stay, self.reaches)
            if not stay:
                model.load_state_dict(drawn.network.state_dict())
                self.progress.notes["refined"] = True
            cost = estimate.cost * min(1.0, self.problem.n_effective / len(self.rows))  # repeated rows count once
            self.memory.closed, self.memory.misfit = (
                True,
                bool(cost > _PLAIN_MISFIT * np.quantile(estimate.usual, 0.95)),
            )

    def first_solver(self) -> str:
        return super().first_solver() + ", then Gauss–Newton on simulated quantiles" * self.progress.notes.get(
            "refined", False
        )

    def has_settled(self) -> bool | None:
        return self.progress.notes.get("stationary", self.memory.closed or None)

    def still_moving(self, history: Any) -> list[str]:
        return []  # its steps are in each parameter's own units

    def fit_warnings(self) -> list[str]:
        message = (
            "The graph's draws are plainly unlike the data: either the fit is a local optimum, or the graph is wrong. "
            "check(frame) names the columns. Starting the mechanisms nearer may help."
        )
        return [message] if self.memory.misfit else super().fit_warnings()

    def _cost(self, rows: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """Along each column, and along fresh mixtures of a few related ones. Also returns the draws."""
        with seeded(seed, self.device):
            columns = self.model.columns(rows.repeat(-(-_LEAST_DRAWS // len(rows)), 1))
            values, log_probs = self.model.traced_sample(columns)
            width = len(self.neighbourhoods)
            near = self.neighbourhoods[
                torch.randint(width, (max(_N_DIRECTIONS, width) * (width > 1),), device=self.device)
            ]
            chosen = near * (torch.rand_like(near) < 3 / near.sum(1, True))
            slices = torch.cat([near.new_ones(width).diag(), F.normalize(chosen * torch.randn_like(near))])
        data, draws = (
            self.projections.standardised(points)
            for points in (self.embedding.of_rows(self.model, rows), self.embedding.points(values, columns))
        )
        return transport_to_draws(slices @ data.float().T, slices @ draws.float().T, log_probs), draws

    def _own(self) -> list[Custom]:
        groups = (self.model.mechanisms[names[0]] for names in self.model.ties())
        return [mechanism for mechanism in groups if isinstance(mechanism, Custom)]

    @torch.no_grad()
    def _jump(self, rows: Tensor, seed: int) -> None:
        """Try each parameter of a user's at other signs and sizes, between which the cost may have a ridge."""
        free = [parameter.view(-1) for own in self._own() for parameter in own.parameters() if parameter.requires_grad]
        if sum(map(len, free)) > _MOST_JUMPING:
            return
        least = mean_over_ranks(self._cost(rows, seed)[0])
        reaches = {
            parameter.data_ptr(): self.reaches[name]
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }
        for values, index in ((parameter, index) for parameter in free for index in range(len(parameter))):
            best = first = values[index].clone()
            if first.abs().item() > 3 * reaches[values.data_ptr()].flatten()[index]:
                continue  # an offset, such as the logarithm of a unit, whose multiples mean nothing
            for factor in _FACTORS if self.progress.step < 0.2 * self.n_descending else _FACTORS[:1]:
                values[index] = factor * first
                try:
                    if (cost := mean_over_ranks(self._cost(rows, seed)[0])) < least:
                        least, best = cost, factor * first
                except ValueError:  # outside the mechanism's range
                    continue
            values[index] = best

    def _differences(self, rows: Tensor, seed: int) -> Tensor | float:
        """0, with the gradient that two nudged runs give for mechanisms that draw counts, which have none."""
        nudges = [
            pair
            for mechanism in self._own()
            if mechanism.simulates and mechanism.counts
            for pair in mechanism.nudges().values()
        ]
        costs: list[Tensor] = []
        with torch.no_grad():
            for way in (1, -2, 1) if nudges else ():
                for parameter, step in nudges:
                    parameter.data += way * step
                costs += [self._cost(rows, seed)[0]] if len(costs) < 2 else []
        return sum(
            ((parameter - parameter.detach()) / step).sum() * (costs[0] - costs[1]) / 2 for parameter, step in nudges
        )
