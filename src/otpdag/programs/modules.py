"""The LightningModule that trains a Pyro program, and its recipes.

It takes Adam steps on the paper's objective, and by default ends on the importance-weighted bound (Burda et al. 2016).
"""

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
from otpdag.programs.starts import Preconditioner

# The rows of a batch, the most rows × enumerated states, and the importance-weighted draws for a row. Larger values
# reduce the noise of a step, or tighten the bound, and take longer.
_BATCH, _MAX_COPIES, _PARTICLES = 256, 4096, 8
_SINGLE_START_KINDS = {"normal", "global", "path"}  # with only such hidden sites, one start is enough
# With more weights than this in the user's networks, arithmetic and not Python takes most of a step's time. Further
# starts and draws are then expensive, and only one of each is used.
_MANY_WEIGHTS = 20_000
# Shares of the steps. From the first, η is 0. At the second, the best start is selected: a later choice is surer, but
# trains all starts for longer. From the third, gradients are averaged to test for convergence.
_POLISH_FROM, _SELECT_AT, _TEST_FROM = 0.15, 0.3, 0.9
# The steps between estimates of the Fisher information. Fewer keep it more up to date, but each costs many gradients.
_MEASURE_EVERY = 100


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
        return self.rows if self.layout.needs_all_rows else self.rows[:: -(-len(self.rows) // _BATCH)]


class _FullBatches(Batches):
    """Every rank takes all the rows, and draws its own noise."""

    def batch(self, *_: Any) -> Any:  # type: ignore[override]
        return self.data


class ProgramModule(Learner):
    """Gradient steps on J. Under `polish`, the later ones have η = 0, and weigh several draws of φ by importance."""

    calls_users_code = True
    gradient_sums: Tensor  # the sums of the gradient's powers 0, 1 and 2 over the last steps

    def __init__(self, problem: Problem, settings: Settings) -> None:
        layout, rows, guide = problem.layout, problem.rows, problem.code[1]
        large, is_likelihood = (
            layout.n_weights > _MANY_WEIGHTS,
            (settings.epsilon, settings.cost) == (1, "log_likelihood"),
        )
        for name, unusable in (
            ("batch_size", not layout.separable),
            ("backward", guide),
            ("polish", not is_likelihood),
        ):
            if unusable and getattr(settings, name):
                raise InputError(f"{name} cannot be used with this program and these settings; see help(PyroModel).")
        size = settings.batch_size or even_size(len(rows), min(_BATCH, _MAX_COPIES // layout.n_states))
        whole = layout.needs_all_rows and not settings.batch_size
        batches = _FullBatches(problem, rows, None) if whole else Batches(problem, rows, size)
        drawn = layout.kinds & {"normal", "dirichlet"}
        n_particles = max(1, _PARTICLES // layout.n_states) if drawn and not large else 1

        first = Start(problem.code, AutomaticMap(layout, settings.part("backward")), problem.store, len(rows))
        first.backward_map.columns.measure(problem.sample().table())
        preconditioner = Preconditioner(first, problem.sample(), n_particles)
        preconditioner.measure_units(Draws(detached=True)) if guide else preconditioner.adapt()
        # Classes and topics, which a distribution may also sum out by itself, give the likelihood many maxima.
        n_starts = settings.n_init or (
            1 if large or guide or (layout.kinds and layout.kinds <= _SINGLE_START_KINDS) else 4
        )
        starts = [deepcopy(first, {id(first.code): first.code}) for _ in range(n_starts)]
        for index, start in enumerate(starts):  # perturb the first too, or equal components would stay equal
            start.anchor += (0.5 if index else 0.1) * start.units * torch.randn_like(start.units)
            Preconditioner(start, problem.sample()).measure_units(Draws(detached=True))

        super().__init__(starts, batches, settings)
        self.settings = replace(
            self.settings,
            polish=is_likelihood and settings.polish is not False,
            race_steps=int(_SELECT_AT * self.max_steps) * (n_starts > 1),
        )
        self.polished = Draws(0 if guide or "relaxed" in layout.kinds else n_particles)
        self.gradient_sums = nn.Buffer(torch.zeros(3, len(first.moves)))

    def first_solver(self) -> str:
        objective = "J" if self.settings.eta or self.settings.epsilon != 1 else "the ELBO"
        return f"Adam on {objective}" + ", then on a bound on the likelihood" * bool(self.settings.polish)

    def terms(self, start: int, batch: Rows) -> dict[str, Tensor]:
        model, draws = self.start(start), self.polished if _polishing(self.settings, self.progress.step) else Draws()
        weights = Weights(self.in_force["epsilon"], self.in_force["eta"])
        return program_terms(model.run(model.point(), batch, draws), self.settings, weights)

    def on_train_batch_start(self, *_: Any) -> None:
        if self.progress.step % _MEASURE_EVERY == _MEASURE_EVERY // 2 and not self.gradient_sums.any():
            active: Any = self.starts if self.progress.winner is None else [self.model]
            for start in active:
                with seeded(self.progress.step, self.device):  # alike on every rank, and in a resumed run
                    Preconditioner(start, self.problem.sample().to(self.device)).measure_units(Draws(detached=True))

    def update(self, descend: Any) -> None:
        descend()
        if self.progress.step >= _TEST_FROM * self.max_steps and (gradient := self.model.moves.grad) is not None:
            self.gradient_sums += torch.stack([gradient**power for power in range(3)])

    def note_gradients(self, model: Start) -> None:
        """Record the parameters that have had no gradient yet. Whitening keeps a gradient of 0 at 0."""
        idle = model.initial if self.progress.idle is None else self.progress.idle
        self.progress.idle = [
            name for name in idle if model.moves.grad is None or not model.moves.grad[model.slots[name]].any()
        ]

    def has_settled(self) -> bool | None:
        """Whether the mean gradient of the last steps, less its noise, implies a Newton step below one standard error.

        The weights of a network have no standard error. With those the answer is None, and the loss's history decides.
        """
        count, total, squares = self.gradient_sums
        steps = (total.abs() - 3 * (squares - total**2 / count).abs().sqrt()) / count / SPEED
        if not (self.finished and (steps * (self.model.n_rows * self.model.information_scale) ** 0.5 < 1).all()):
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
