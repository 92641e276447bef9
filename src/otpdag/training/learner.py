"""What every method shares: steps, schedules, a race between starts, and stopping."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from otpdag.core.ranks import mean_over_ranks
from otpdag.models.settings import Settings
from otpdag.training.batches import Batches

_STEPS_BETWEEN_CHECKS = 50  # reading a loss waits for the GPU


@dataclass
class Progress:
    """The part of a run's state that is not a tensor. It is saved with the weights."""

    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    winner: int | None = None
    recent_losses: list[float] = field(default_factory=list)
    converged: bool = False
    notes: dict[str, Any] = field(default_factory=dict)


class Learner(pl.LightningModule, ABC):
    """Trains every start on the same batches until the race ends, then only the one with the least loss."""

    distributable = True
    race_losses: Tensor

    def __init__(self, starts: Sequence[nn.Module], batches: Batches, settings: Settings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.starts, self.batches, self.settings = nn.ModuleList(starts), batches, settings
        self.max_steps = settings.max_steps or (settings.epochs or 1) * batches.per_epoch
        self.race_steps = min(settings.race_steps, math.ceil(self.max_steps / 2))
        self.progress = Progress()
        self.register_buffer("race_losses", torch.zeros(len(starts), dtype=torch.float64))
        self.terms: dict[str, Tensor] = {}
        self.adam: torch.optim.Adam | None = None
        self.adam_state: dict[str, Any] | None = None

    @abstractmethod
    def update(self, models: Sequence[Any], batch: Any) -> list[dict[str, Tensor]]:
        """Take one step for each model, and return its named losses; the race is decided on "loss"."""

    def adam_parameters(self, model: Any) -> Iterable[nn.Parameter]:
        return (each for each in model.parameters() if each.requires_grad)

    @property
    def model(self) -> Any:
        """The winning start, or the leading one."""
        winner = self.progress.winner
        return self.starts[int(self.race_losses.argmin()) if winner is None else winner]

    @property
    def finished(self) -> bool:
        return self.progress.converged or self.progress.step >= self.max_steps

    def train_dataloader(self) -> range:
        return range(self.progress.step, self.max_steps)

    def configure_optimizers(self) -> Any:
        parameters = [each for model in self.starts for each in self.adam_parameters(model)]
        if parameters and self.settings.learning_rate:
            self.adam = torch.optim.Adam(parameters, self.settings.learning_rate, fused=True)
            if self.adam_state is not None:
                self.adam.load_state_dict(self.adam_state)
        return self.adam

    def on_train_start(self) -> None:
        self.batches.to(self.device)

    def training_step(self, step: int) -> None:
        began, progress = time.perf_counter(), self.progress
        self._seed(step)
        batch = self.batches(step, self.global_rank, self.trainer.world_size)
        racing = progress.winner is None
        results = self.update(list(self.starts) if racing else [self.model], batch)
        losses = mean_over_ranks(torch.stack([terms["loss"].detach() for terms in results]))
        self.terms = {name: value.detach() for name, value in results[0].items()}
        progress.step, progress.epochs = step + 1, progress.epochs + self.batches.share(step)
        if racing:
            self.race_losses.lerp_(losses.double(), 1.0 if self.batches.share(step) == 1 else 0.3)
            if progress.step >= self.race_steps:
                progress.winner = int(self.race_losses.argmin())
        elif step >= self.race_steps:
            progress.converged = self.has_converged(losses[0])
        if (step % _STEPS_BETWEEN_CHECKS == 0 or self.finished) and not losses.isfinite().all():
            raise FloatingPointError(f"The loss is {losses.tolist()} at step {step}: training diverged.")
        self.trainer.should_stop = self.finished
        progress.seconds += time.perf_counter() - began

    def has_converged(self, loss: Tensor) -> bool:
        if not self.settings.tolerance or self.batches.share(self.progress.step - 1) < 1:
            return False
        window = 10 if self.adam else 2  # Adam's loss can pause at the turn of a swing
        recent = self.progress.recent_losses = [*self.progress.recent_losses, float(loss)][-window:]
        return len(recent) == window and max(recent) - min(recent) < self.settings.tolerance * (window - 1)

    def descend(self, loss: Tensor) -> None:
        """Compute gradients, averaged over ranks, and take Adam's step at the scheduled rate."""
        self.zero_grad()
        if loss.requires_grad:
            self.manual_backward(loss)
        if self.adam is not None:
            step, settings = self.progress.step, self.settings
            rising = (step + 1) / (settings.warmup_steps + 1)
            falling = (self.max_steps - step) / max(1.0, (1 - settings.decay_from) * self.max_steps)
            self.adam.param_groups[0]["lr"] = (settings.learning_rate or 0) * min(1.0, rising, falling)
            self.optimizers().step()  # type: ignore[union-attr]

    def _seed(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self.batches.seed, step, self.global_rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self.progress)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state)
