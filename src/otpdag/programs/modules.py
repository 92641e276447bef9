"""The LightningModule for a program, and its recipes."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from otpdag.core.model import Weights
from otpdag.core.seeding import seeded
from otpdag.errors import InputError
from otpdag.fit.batches import Batches, even_size
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.schedules import steady
from otpdag.fit.settings import Settings
from otpdag.fit.updates import adam
from otpdag.programs.backward import AutomaticMap, Draws
from otpdag.programs.layout import Layout, Rows
from otpdag.programs.loss import program_terms
from otpdag.programs.model import SPEED, Start
from otpdag.programs.sites import row_bounds
from otpdag.programs.starts import Gauge

_BATCH, _MOST_COPIES, _PARTICLES = 256, 4096, 8  # rows; rows times their enumerated states; draws for a row
_SMOOTH = {"normal", "global", "path"}  # kinds of site for which one start is enough
_LARGE = 20_000  # weights of the user's networks, beyond which a step's time goes on arithmetic and not on Python
_POLISH_FROM, _RACE_TO, _JUDGED_FROM = 0.15, 0.3, 0.9  # shares of the steps
_MEASURE_EVERY = 100  # steps


@dataclass(frozen=True)
class Problem:
    code: tuple[Any, Any]  # the model, and the guide or None
    layout: Layout
    store: dict[str, Any]
    rows: Rows
    validation: Rows | None
    seed: int

    def sample(self) -> Rows:
        """A batch of evenly spaced rows."""
        return self.rows if self.layout.is_whole else self.rows[:: -(-len(self.rows) // _BATCH)]


class _Whole(Batches):
    """Every rank takes all the rows, and draws its own noise."""

    def batch(self, *_: Any) -> Any:  # type: ignore[override]
        return self.data


class ProgramModule(Learner):
    """Gradient steps on J. Under `polish`, the later ones have η = 0, and weigh several draws of φ by importance."""

    calls_users_code = True
    gradient_sums: Tensor  # of its powers 0 to 2, over the last steps

    def __init__(self, problem: Problem, settings: Settings) -> None:
        layout, rows, guide = problem.layout, problem.rows, problem.code[1]
        large, is_likelihood = layout.n_weights > _LARGE, (settings.epsilon, settings.cost) == (1, "log_likelihood")
        for name, unusable in (
            ("batch_size", not layout.separable),
            ("backward", guide),
            ("polish", not is_likelihood),
        ):
            if unusable and getattr(settings, name):
                raise InputError(f"{name} cannot be used with this program and these settings; see help(PyroModel).")
        size = settings.batch_size or even_size(len(rows), min(_BATCH, _MOST_COPIES // layout.n_states))
        whole = layout.is_whole and not settings.batch_size
        batches = _Whole(problem, rows, None) if whole else Batches(problem, rows, size)
        drawn = layout.kinds & {"normal", "dirichlet"}
        n_particles = max(1, _PARTICLES // layout.n_states) if drawn and not large else 1

        first = Start(problem.code, AutomaticMap(layout, settings.part("backward")), problem.store, len(rows))
        first.backward_map.columns.measure(problem.sample().table())
        gauge = Gauge(first, problem.sample(), n_particles)
        gauge.measure_units(Draws(detached=True)) if guide else gauge.adapt()
        # Classes and topics, which a distribution may also sum out by itself, give the likelihood many maxima.
        n_starts = settings.n_init or (1 if large or guide or (layout.kinds and layout.kinds <= _SMOOTH) else 4)
        starts = [deepcopy(first, {id(first.code): first.code}) for _ in range(n_starts)]
        for index, start in enumerate(starts):  # even the first, since equal components would never part
            start.anchor += (0.5 if index else 0.1) * start.units * torch.randn_like(start.units)
            Gauge(start, problem.sample()).measure_units(Draws(detached=True))

        super().__init__(starts, batches, settings)
        self.settings = replace(
            self.settings,
            polish=is_likelihood and settings.polish is not False,
            race_steps=int(_RACE_TO * self.max_steps) * (n_starts > 1),
        )
        self.polished = Draws(0 if guide or "relaxed" in layout.kinds else n_particles)
        self.gradient_sums = nn.Buffer(torch.zeros(3, len(first.moves)))

    def terms(self, start: int, batch: Rows) -> dict[str, Tensor]:
        model, draws = self.start(start), self.polished if _polishing(self.settings, self.progress.step) else Draws()
        weights = Weights(self.in_force["epsilon"], self.in_force["eta"])
        return program_terms(model.run(model.point(), batch, draws), self.settings, weights)

    def on_train_batch_start(self, *_: Any) -> None:
        if self.progress.step % _MEASURE_EVERY == _MEASURE_EVERY // 2 and not self.gradient_sums.any():
            racers: Any = self.starts if self.progress.winner is None else [self.model]
            for start in racers:
                with seeded(self.progress.step, self.device):  # alike on every rank, and in a resumed run
                    Gauge(start, self.problem.sample().to(self.device)).measure_units(Draws(detached=True))

    def update(self, descend: Any) -> None:
        descend()
        if self.progress.step >= _JUDGED_FROM * self.max_steps and (gradient := self.model.moves.grad) is not None:
            self.gradient_sums += torch.stack([gradient**power for power in range(3)])

    def note_gradients(self, model: Start) -> None:
        """Whitening leaves a gradient that is always 0 as it is."""
        idle = model.initial if self.progress.idle is None else self.progress.idle
        self.progress.idle = [
            name for name in idle if model.moves.grad is None or not model.moves.grad[model.places[name]].any()
        ]

    def has_settled(self) -> bool | None:
        """Whether the last steps' mean gradient, beyond its noise, asks for no Newton step of over a standard error.

        The weights of a network have no standard error, so there the loss is watched too.
        """
        count, total, squares = self.gradient_sums
        steps = (total.abs() - 3 * (squares - total**2 / count).abs().sqrt()) / count / SPEED
        if not (self.finished and (steps * (self.model.n_rows * self.model.share_of_unit) ** 0.5 < 1).all()):
            return False
        return None if self.problem.layout.n_weights else True

    def scores(self, data: Rows) -> dict[str, float]:
        sites = self.model.run(self.model.point(), data.to(self.device), self.polished)
        return {"bound": row_bounds(sites).sum().item()}


def _polishing(settings: Any, step: int) -> bool:
    return settings.polish and step >= _POLISH_FROM * settings.max_steps


def _schedule(settings: Any, step: int) -> dict[str, float]:
    return steady(settings, step) | {"eta": settings.eta * (not _polishing(settings, step))}


def _elbo_module(problem: Problem, settings: Settings) -> ProgramModule:
    return ProgramModule(problem, replace(settings, eta=0.0, epsilon=1.0, cost="log_likelihood", polish=False))


_STEPS = Settings(
    1000,
    learning_rate=5e-3,
    decay_from=0.6,
    warmup_steps=20,
    update=partial(adam, betas=(0.9, 0.99)),
    schedule=_schedule,
)
_AUTOMATIC = ("batch_size", "n_init", "backward")
_TRANSPORT = replace(_STEPS, eta=1.0, epsilon=1.0, cost="log_likelihood", divergence="sliced")
RECIPES = {
    "otp_amortised": Recipe(ProgramModule, _TRANSPORT, automatic=(*_AUTOMATIC, "polish")),
    "svi": Recipe(_elbo_module, _STEPS, automatic=_AUTOMATIC),
}
