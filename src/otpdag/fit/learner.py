"""The LightningModule that every method extends.

It does the bookkeeping of a step: schedules, seeds, the choice among starts, the history and checkpoints. A method
supplies the loss.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from otpdag.core.balance import Balance
from otpdag.core.model import EXACT
from otpdag.core.ranks import mean_over_ranks
from otpdag.errors import InputError, unknown
from otpdag.fit import multistart, replay, stopping
from otpdag.fit.batches import Batches
from otpdag.fit.checkpoints import FORMAT_VERSION, migrate
from otpdag.fit.history import history_frame, is_kept
from otpdag.fit.schedules import SCHEDULED, steady
from otpdag.fit.settings import Settings, describe
from otpdag.fit.updates import UpdateRule, adam


@dataclass
class Progress:
    """The state of a run apart from its weights. It is saved with them in a checkpoint."""

    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    winner: int | None = None
    recent_losses: list[float] = field(default_factory=list)
    converged: bool = False
    notes: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    idle: list[str] | None = None  # parameters that have had no gradient yet
    pass_loss: float = 0.0
    best_loss: float = math.inf
    best_weights: list[Tensor] = field(default_factory=list)


class _TeardownOnError(pl.Callback):
    """Lightning skips `teardown` after an error. A CUDA graph that is freed later can spoil the next fit's capture."""

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        module.teardown("fit")


class Learner(pl.LightningModule, ABC):
    """Trains every start on the same batches for `race_steps` steps, and then only the one with the least loss.

    One Lightning epoch is the whole fit. A task supplies `scores`, and a method supplies `terms`.
    """

    closed_form: ClassVar = False  # whether `terms` takes the step itself, with no optimiser
    mixed_precision: ClassVar = False  # whether a Trainer's half precision reaches it
    algorithm = "J"  # its standard name or, where an optimiser takes the steps, that of what it descends
    replays = False  # whether all that a step changes lies in tensors, so that a CUDA graph can repeat it
    memory: Any = None  # a dataclass of what the method keeps between steps; it is saved with the weights
    race_losses: Tensor
    prepared_by: type  # the class of estimator that may adopt it
    problem: Any
    usual_steps = 0  # the number of steps that the method takes by default

    def __init__(
        self, starts: Sequence[nn.Module], batches: Batches, settings: Settings, backward_maps: Sequence[nn.Module] = ()
    ) -> None:
        super().__init__()
        self.starts, self.backward_maps, self.batches = nn.ModuleList(starts), nn.ModuleList(backward_maps), batches
        self.max_steps = settings.max_steps or (settings.epochs or 1) * batches.per_epoch
        race_steps = min(settings.race_steps, math.ceil(self.max_steps / 2))
        self.settings = replace(settings, max_steps=self.max_steps, race_steps=race_steps)
        self.update_rule = UpdateRule(settings.part("update") or adam, natural=settings.update == "natural")
        self.schedule = settings.part("schedule") or steady
        self.progress = Progress()
        self.register_buffer("race_losses", torch.zeros(len(starts), dtype=torch.float64))
        self.automatic_optimization = not self.closed_form
        self.in_force: dict[str, float] = {}
        self.couplings: dict[int, Any] = {}  # by start, what `terms` leaves for `update`
        self._terms: dict[int, dict[str, Tensor]] = {}
        self._replay: replay.Replay | None = None
        self._gradients: list[Tensor | None] | None = None  # of a step that `_replay` has differentiated

    @abstractmethod
    def terms(self, start: int, batch: Any) -> dict[str, Tensor]:
        """One start's named losses on a batch. "loss" is minimised, and decides which start goes on."""

    @abstractmethod
    def scores(self, data: Any) -> dict[str, float]:
        """How well the leading start explains `data`, which is on the CPU."""

    def read(self, batch: Any) -> Any:
        """The batch as `terms` takes it."""
        return batch

    def update(self, descend: Callable[[], Any]) -> None:
        """`descend` evaluates `terms`, and takes the optimiser's step."""
        descend()

    def settings_in_force(self, start: int) -> dict[str, float]:
        return self.in_force

    def start(self, index: int) -> Any:
        return self.starts[index]

    def map_of(self, start: int) -> Any:
        return self.backward_maps[start]

    @property
    def leader(self) -> int:
        """The index of the start that was selected or, until one is, of the start with the least loss."""
        return multistart.first_of_best(self.race_losses) if self.progress.winner is None else self.progress.winner

    @property
    def model(self) -> Any:
        return self.start(self.leader)

    @property
    def backward_map(self) -> Any:
        return self.backward_maps[self.leader] if self.backward_maps else None

    @property
    def finished(self) -> bool:
        return self.progress.converged or self.progress.step >= self.max_steps

    @property
    def solver(self) -> str:
        """The standard name of what ran, for `solver_`."""
        return self.first_solver() + ", then L-BFGS" * self.progress.notes.get("quasi_newton", False)

    def first_solver(self) -> str:
        if self.closed_form:
            return self.algorithm
        optimiser = self.update_rule.optimiser([torch.zeros(1, requires_grad=True)], lr=1.0)
        return f"{type(optimiser).__name__} on {self.algorithm}"

    def history(self) -> pd.DataFrame:
        return history_frame(self.progress.history, self.leader)

    def check_trainer(self, trainer: pl.Trainer) -> None:
        if self.closed_form and trainer.world_size > 1:
            raise InputError(f"{type(self).__name__} takes no gradients, and cannot use trainer=ddp. Use one device.")
        if self.closed_form:  # so that a sweep that clips gradients may include it
            trainer.gradient_clip_val = None
        if trainer.accumulate_grad_batches > 1:
            raise InputError("Gradients cannot be accumulated; raise batch_size instead.")

    def setup(self, stage: str) -> None:
        self.check_trainer(self.trainer)

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        self.trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.closed_form:
            return None
        groups: dict[bool, list[nn.Parameter]] = {False: []}
        for index, model in enumerate(map(self.start, range(len(self.starts)))):
            groups.setdefault(bool(self.settings.model_speedup), []).extend(self.update_rule.optimised(model))
            groups[False] += [
                parameter for parameter in self.backward_maps[index : index + 1].parameters() if parameter.requires_grad
            ]
        grouped = [{"params": parameters, "own_speed": own_speed} for own_speed, parameters in groups.items()]
        make = self.update_rule.optimiser if any(groups.values()) else torch.optim.SGD  # whose empty step costs least
        optimiser: Any = make(grouped, lr=self.settings.learning_rate or 0.0)
        optimiser._step_supports_amp_scaling = False  # or Lightning refuses to clip a fused one in mixed precision
        return optimiser

    def configure_callbacks(self) -> pl.Callback:
        return _TeardownOnError()

    def on_train_start(self) -> None:
        if self.replays and (device := replay.device_for(self.device)):
            self._replay = replay.Replay(device, self._obstacle_to_replay())

    def teardown(self, stage: str) -> None:
        self._replay, self.couplings = None, {}

    def training_step(self, batch: Any) -> Tensor | None:
        if self.closed_form:
            with self._step():
                self._evaluate(self.read(batch))
                self.optimizers().step()  # type: ignore[union-attr]  # Lightning's stand-in, by which it counts steps
            return None
        if self._replay is None or not self._replay.possible:
            loss = self._evaluate(self.read(batch))
            self._gradients = None
        else:
            key = self.progress.winner, self.in_force["eta"], self.in_force["epsilon"]
            step = self._replay(self._differentiate, self.read(batch), key, batch is self.batches.data)
            loss, self._terms, self.couplings, self._gradients = step
        return loss if loss.requires_grad else loss.detach().requires_grad_()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self._gradients is None:
            return super().backward(loss, *args, **kwargs)
        for parameter, gradient in zip(self.trained, self._gradients, strict=True):
            parameter.grad = gradient

    def optimizer_zero_grad(self, *_: Any) -> None:
        for parameter in self.trained:  # tables that take natural steps are in no optimiser
            parameter.grad = None

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        with self._step():
            for group in optimizer.param_groups:
                speedup = self.in_force["model_speedup"] if group.get("own_speed") else 1.0
                group["lr"] = self.in_force["learning_rate"] * speedup
            self.update(lambda: optimizer.step(closure=optimizer_closure))

    def on_train_batch_end(self, *_: Any) -> None:
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (self.finished or self.progress.step % every == 0):  # a call costs more than a small step
            row = self._row(self.leader if self.leader in self._terms else next(iter(self._terms)))
            self.log("objective/loss", row.pop("loss"), prog_bar=True, batch_size=1)
            self.log_dict({f"objective/{name}": value for name, value in row.items()}, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self.finished

    def validation_step(self, data: Any) -> None:
        split = "training" if self.batches.validation is None else "validation"
        with torch.inference_mode(False), torch.no_grad(), self._precision():  # some scores differentiate
            scores = {f"{split}/{name}": value for name, value in self.scores(data).items()}
        self.log_dict(scores, batch_size=1, sync_dist=True)

    def has_converged(self) -> bool:
        return self.watches_tolerance() and stopping.within_tolerance(self)

    def finish(self) -> None:
        """Refine the fit by L-BFGS after the last step, if `quasi_newton` is set. The backward map must be exact."""
        stopping.finish(self, lambda: [(1.0, self.backward_map(self.model, self.batches.data, EXACT))])

    def on_likelihood(self) -> bool:
        """Whether J is now the negative log-likelihood, given an exact backward map."""
        balanced = self.in_force["eta"] and any(isinstance(module, Balance) for module in self.modules())
        return (self.settings.epsilon is None or self.in_force["epsilon"] == 1) and not balanced

    def watches_tolerance(self) -> bool:
        return bool(self.settings.tolerance) and self.batches.share(self.progress.step - 1) == 1

    def optimises(self) -> bool:
        return not self.closed_form and any(group["params"] for group in self.trainer.optimizers[0].param_groups)

    def has_settled(self) -> bool | None:
        """Whether the fit is at a stationary point. With None, the history of the loss decides."""
        return self.progress.notes.get("stationary")

    def still_moving(self, history: pd.DataFrame) -> list[str]:
        """The names of the parameters that were still moving at full speed when the steps ran out."""
        return []

    def fit_warnings(self) -> list[str]:
        """Warnings that the fit is not to be trusted. They replace the advice to take more steps."""
        return []

    def note_gradients(self, model: Any) -> None:
        """Remove from `progress.idle` each parameter that has a gradient. Tables with natural steps are not watched."""
        idle = self.progress.idle
        if idle is None:
            watched = {id(parameter) for parameter in self.update_rule.optimised(model)}
            idle = [name for name, parameter in model.named_parameters() if id(parameter) in watched]
        gradients = {name: model.get_parameter(name).grad for name in idle}
        self.progress.idle = [name for name, gradient in gradients.items() if gradient is None or not gradient.any()]

    @property
    def loss(self) -> float:
        """The least loss of any start at the last step, averaged over ranks."""
        return min(self._read[0])

    def _precision(self) -> Any:
        return (
            nullcontext() if self.mixed_precision else torch.autocast("cuda" if self.on_gpu else "cpu", enabled=False)
        )

    def _evaluate(self, batch: Any) -> Tensor:
        self.couplings, active = {}, range(len(self.starts)) if self.progress.winner is None else [self.progress.winner]
        with self._precision():
            self._terms = {start: self.terms(start, batch) for start in active}
        first, *others = (terms["loss"] for terms in self._terms.values())
        return sum(others, first)

    def _differentiate(self, batch: Any) -> tuple[Any, ...]:
        """The forward and backward pass, which is the part of a step that a CUDA graph replays."""
        self._terms = {}
        self.optimizer_zero_grad()
        loss = self._evaluate(batch)
        with torch.autocast("cuda" if self.on_gpu else "cpu", enabled=False):
            loss.backward()
        return loss.detach(), self._terms, self.couplings, [parameter.grad for parameter in self.trained]

    @cached_property
    def calls_users_code(self) -> bool:
        parts = (describe(self.settings.part(kind)) for kind in ("cost", "divergence") if self.settings.part(kind))
        modules = (describe(type(module)) for module in self.modules())
        return not all(name.startswith(("torch.", "otpdag.")) for name in (*parts, *modules))

    def _obstacle_to_replay(self) -> str | None:
        """Why a step cannot be a CUDA graph, if it cannot. A capture would silently freeze a user's Python state."""
        if self.calls_users_code:
            return "it calls code of your own"
        if self.trainer.world_size > 1 or self.trainer.precision != "32-true":
            return "it needs one process, and full precision"
        return None

    @contextmanager
    def _step(self) -> Iterator[None]:
        self._begin_step()
        # Denormal numbers would slow a CPU tenfold. But flushing them to zero holds for the whole thread,
        # and other libraries may count on them: SciPy's KDTree recurses until it crashes.
        torch.set_flush_denormal(not self.calls_users_code)
        try:
            yield
            with torch.no_grad():
                self._end_step()
        finally:
            torch.set_flush_denormal(False)

    def _begin_step(self) -> None:
        """Set the seed and the scheduled settings from the step alone, so that resuming changes no result."""
        step = self.progress.step
        seed = int(np.random.SeedSequence([self.batches.seed, step, self.global_rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        constant = {name: getattr(self.settings, name) or 0.0 for name in SCHEDULED}
        self.in_force = {**constant, **self.schedule(self.settings, step)}
        for name in self.in_force.keys() - constant.keys():
            raise InputError(f"schedule: {unknown('key', name, constant)}")

    def _end_step(self) -> None:
        progress, share = self.progress, self.batches.share(self.progress.step)
        losses = mean_over_ranks(torch.stack([terms["loss"] for terms in self._terms.values()]))
        progress.step, progress.epochs = progress.step + 1, progress.epochs + share
        self._losses = losses
        self.__dict__.pop("_read", None)
        if progress.winner is None:
            multistart.record_losses(self, losses, share)
        else:
            progress.converged = self.has_converged()
        if self.finished and self.settings.quasi_newton:
            self.finish()
        if is_kept(progress.step) or self.finished:
            self._remember()
        if self.settings.keep_best:
            stopping.keep_best(self)
        self.trainer.should_stop |= self.finished
        progress.seconds += time.perf_counter() - self.batches.asked_at

    @cached_property
    def _read(self) -> tuple[list[float], dict[int, dict[str, float]]]:
        """This step's losses over all ranks, and each start's terms. They are copied from the device at most once."""
        terms = [term.detach() for terms in self._terms.values() for term in terms.values()]
        values = iter(torch.cat([self._losses, torch.stack(terms)]).tolist())
        losses = [next(values) for _ in self._terms]
        return losses, {start: {name: next(values) for name in terms} for start, terms in self._terms.items()}

    def _row(self, start: int) -> dict[str, float]:
        in_force = self.settings_in_force(start).items()
        return self._read[1][start] | {
            name: value for name, value in in_force if getattr(self.settings, name) is not None
        }

    def _remember(self) -> None:
        progress, seen = self.progress, self._read[0]
        progress.history += [{"step": progress.step, "start": start, **self._row(start)} for start in self._terms]
        if not all(map(math.isfinite, seen)):
            raise FloatingPointError(f"The loss is {seen} at step {progress.step}: training diverged.")
        if progress.idle != [] and not self.closed_form and (progress.step.bit_count() == 1 or self.finished):
            self.note_gradients(self.starts[next(iter(self._terms))])

    def get_extra_state(self) -> dict[str, Any]:
        return vars(self.progress) | {"memory": dict(vars(self.memory)) if self.memory else {}}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**{name: value for name, value in state.items() if name != "memory"})
        self.memory = self.memory and type(self.memory)(**state.get("memory", {}))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, self.state_dict(), self.configure_optimizers())


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy().copy()
