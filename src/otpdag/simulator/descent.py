"""The search for a differentiable simulator: Adam on the transport cost."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from otpdag.core.divergences import sliced_wasserstein
from otpdag.errors import InputError
from otpdag.fit.batches import even_size
from otpdag.fit.settings import Settings
from otpdag.forward.calls import SimulatorError
from otpdag.forward.outliers import unmatched
from otpdag.forward.units import MEASURED_EVERY, Units
from otpdag.simulator.modules import BLOCK_ROWS, SEARCH_ROWS, SimulatorLearner
from otpdag.simulator.problem import SimulatorProblem


class GradientModule(SimulatorLearner):
    """A differentiable module. Steps are in units of each parameter's effect on the draws, whatever its own."""

    search_name = "Adam"

    def __init__(self, problem: SimulatorProblem, settings: Settings) -> None:
        simulator: Any = problem.simulator
        most = SEARCH_ROWS if settings.part("divergence") is sliced_wasserstein else BLOCK_ROWS
        size = settings.batch_size or even_size(len(problem.rows), most)
        if simulator.limit < math.inf:  # half are for the refinement
            steps = settings.max_steps or (settings.epochs or 1) * math.ceil(len(problem.rows) / size)
            settings = replace(settings, max_steps=int(max(1, min(steps, simulator.calls_left // 2))))
        super().__init__(problem, settings, deepcopy(simulator.module), size)
        self.scale = Units(len(simulator.names))

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        if self.problem.window > 1:  # a series keeps its order
            batch = torch.arange(len(batch), device=self.device)
        elif self.problem.robust and self.kept[batch].any():
            batch = batch[self.kept[batch]]
        draws = self._draws(self.n_copies * len(batch))
        if self.progress.step % MEASURED_EVERY == 0:
            self._measure_units(draws)
        return {"loss": self.cost(batch, *draws.chunk(self.n_copies))}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.scale.scale_gradients(self._free())

    def update(self, descend: Callable[[], Any]) -> None:
        with self.scale.scaling_step(self._free()):
            descend()
        step, units = self.progress.step + 1, self.scale.units
        if self.problem.robust and step in {round(share * self.max_steps) for share in (0.3, 0.45, 0.6)}:
            self.kept.copy_(torch.from_numpy(~unmatched(self.residuals_at(self.point))))
        if step == self.max_steps:
            self._refuse_idle()
            if self.refines and step >= min(self.usual_steps, self.simulator.limit // 2) // 2:
                self.widest = units.cpu().numpy() / 2
                if estimate := self.refined(self.point, 2 * self.widest / len(self.rows) ** 0.5):
                    self.conclude([estimate])

    def note_gradients(self, model: Any) -> None:
        self.progress.idle = []  # `_refuse_idle` has the stronger answer

    def _draws(self, n_rows: int) -> Tensor:
        try:
            draws, self.simulator.n_calls = self.model(n_rows), self.simulator.n_calls + 1
            if not isinstance(draws, Tensor):
                raise InputError(f"it returned a {type(draws).__name__}, and not a tensor.")
            self.simulator.check_shape(draws.shape, n_rows)
            if (draws.is_cpu or self.progress.step % MEASURED_EVERY == 0) and not draws.isfinite().all():
                raise InputError("it returned NaN or infinite values.")
        except Exception as error:
            raise self.simulator.failure(self.point, error) from error
        return draws.double().reshape(n_rows, -1)

    def _measure_units(self, draws: Tensor) -> None:
        squares = self.scale.measure(self.projections(draws), self._free(), self.progress.step / self.max_steps)
        if not squares.isfinite().all():
            raise self.simulator.failure(self.point, InputError("its gradient is NaN or infinite."))
        self.memory.felt = (squares > 0).cpu() | self.memory.felt
        if not self.memory.felt.any():
            self._refuse_idle()

    def _refuse_idle(self) -> None:
        parts = self.memory.felt.split([parameter.numel() for parameter in self._free()])
        names = [name for name, parameter in self.model.named_parameters() if parameter.requires_grad]
        if idle := [name for name, felt in zip(names, parts, strict=True) if not felt.any()]:
            raise SimulatorError(
                f"The simulator gives no gradient to {', '.join(idle)} (at {self.simulator.where(self.point)}). "
                "Use rsample, freeze what is unused, or pass a function with bounds, which needs no gradient."
            )
