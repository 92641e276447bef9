"""Says how each method fits a user's graph: which parts it uses, and all its default settings."""

from dataclasses import replace
from functools import partial

from otpdag.core.divergences import sliced_wasserstein
from otpdag.fit.batches import Batches, SmallFirst, even_size
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.quasi_newton import has_few_own_parameters
from otpdag.fit.recipes import AMORTISED, PAPER, exact_recipe, to_the_maximum
from otpdag.fit.settings import Settings
from otpdag.fit.updates import UpdateRule, adam
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.em import NetworkEMModule, check_enumerable
from otpdag.network.fitting.forward import ForwardModule
from otpdag.network.fitting.modules import NetworkModule
from otpdag.network.fitting.natural_steps import NaturalStepModule
from otpdag.network.fitting.particle_em import ParticleEMModule
from otpdag.network.fitting.problem import NetworkProblem
from otpdag.network.inference.amortised import JointMap
from otpdag.network.inference.multimodal import begins_forward, suits_particles

# The rows of a step while several starts are compared. Fewer save time, and tell close starts apart less surely.
_SELECTION_ROWS = 2500


def _amortised(problem: NetworkProblem, settings: Settings) -> Learner:
    models, rows = [problem.blank() for _ in range(settings.n_init or 1)], problem.repeated()
    problem.initialise(models, settings.init)
    models[0] = problem.clustered_start(settings.init)
    maps = [JointMap(model, rows, settings.part("backward")) for model in models]
    if not maps[0].unknown:
        settings.refuse("no cell has to be inferred", "backward", "epsilon")
    if not models[0].graph.hidden:
        _refuse_constraint(settings, "the graph has no hidden node", "divergence")
    batches = Batches(problem, rows, even_size(len(rows), settings.batch_size or 1))
    return NetworkModule(models, batches, settings, maps).in_own_units()


def _exact(problem: NetworkProblem, settings: Settings) -> Learner:
    """Build `otp`. Natural steps use all the rows at once, whereas Adam gains more from many small batches."""
    models, maps = problem.coupled_starts(settings.n_init, settings.init)
    plan, graph = maps[0].plan(models[0], problem.rows), models[0].graph
    if begins_forward(models[0], plan):
        return _from_forward(problem, settings, suits_particles(models[0], plan))
    settings = _finished_exactly(problem, settings, models[0])
    if not len(maps[0].balances.members):
        _refuse_constraint(settings, "the graph has no hidden classes for it to push towards even use")
    if plan.sampled or UpdateRule(adam, natural=True).optimised(models[0]):
        size = even_size(len(problem.rows), min(256, max(16, 2_000_000 // plan.largest)))
        batches = Batches(problem, problem.rows, settings.batch_size or size)
        return NetworkModule(models, batches, settings.adapted(free_start=False), maps).in_own_units()
    settings.refuse("every parameter of this graph takes natural steps, which have no learning rate", "learning_rate")
    rows = problem.rows if settings.batch_size else problem.patterns
    batches = Batches(problem, rows, settings.batch_size)
    if not len(maps[0].balances.members):  # without hidden classes there is little to choose between starts
        settings = settings.adapted(race_steps=4 if graph.hidden or "n_init" in settings.given else 0)
    if batches.per_epoch == 1 and len(rows) > 2 * _SELECTION_ROWS:
        settings = settings.adapted(race_steps=settings.race_steps // 2)
        sample = Batches(problem, rows, even_size(len(rows), _SELECTION_ROWS))
        batches = SmallFirst(problem, rows, sample, min(settings.race_steps, (settings.max_steps or 0) // 2))
    module = NaturalStepModule(models, batches, settings, maps, block_size=maps[0].rows_per_block(models[0], rows))
    module.progress.winner = None if settings.race_steps else 0
    return module


def _from_forward(problem: NetworkProblem, settings: Settings, finished: bool) -> Learner:
    """Build a fit that begins as `otp_forward`, with its settings but for those that the user has set.

    If `finished`, particle EM follows. With η = 0 there is then no forward transport, and only particle EM.
    """
    reason, finished = "this graph is fitted by forward transport, from one start", finished and bool(settings.polish)
    settings.refuse(reason, "n_init", unless=[1])
    settings.refuse(reason, "polish", unless=[finished])
    settings.refuse(reason, "eta", unless=[0, 1] if finished else [1])
    settings.refuse(reason, *sorted(settings.given - {*_FORWARD_SETTINGS, "n_init", "polish", "eta"}))
    given = {name: getattr(settings, name) for name in settings.given & _FORWARD_SETTINGS}
    steps = None if "epochs" in given else _FINISHED_STEPS if finished else _FORWARD.max_steps
    forward = replace(_FORWARD, **given, given=frozenset(given)).adapted(max_steps=steps)
    if not finished:
        return ForwardModule(problem, forward)
    forward = to_the_maximum(
        replace(forward, quasi_newton=True, tolerance=_MULTI_START.tolerance), problem.smoothing, problem.n_rows
    )
    return ParticleEMModule(problem, forward, bool(settings.eta))


def _finished_exactly(problem: NetworkProblem, settings: Settings, model: Network) -> Settings:
    """Turn on the final quasi-Newton steps, unless there is no likelihood or they would overfit a large mechanism."""
    if model.simulates or not has_few_own_parameters(model):
        settings.refuse("this graph has no likelihood, or too many parameters", "quasi_newton", unless=[False])
        return settings.adapted(quasi_newton=False)
    settings = settings.adapted(quasi_newton=settings.polish is not False)
    return to_the_maximum(settings, problem.smoothing, problem.n_rows)


def _refuse_constraint(settings: Settings, reason: str, *parts: str) -> None:
    settings.refuse(reason, "eta", unless=[0])
    settings.refuse(reason, *parts)


def _em(problem: NetworkProblem, settings: Settings) -> Learner:
    models, couplings = problem.coupled_starts(settings.n_init, settings.init)
    check_enumerable(models[0], couplings[0], problem.rows)
    settings = _finished_exactly(problem, settings, models[0])
    return NetworkEMModule(models, Batches(problem, problem.rows, None), replace(settings, update="natural"), couplings)


_MULTI_START = Settings(max_steps=600, n_init=4, init="data", race_steps=30, tolerance=1e-5, quasi_newton=True)
_AMORTISED = replace(
    AMORTISED,
    max_steps=800,
    batch_size=500,
    learning_rate=0.01,
    model_speedup=3.0,
    eta=1.0,
    epsilon=1.0,
    n_init=1,
    race_steps=100,
    warmup_steps=50,
    decay_from=0.4,
    backward="perceptron",
    divergence=partial(sliced_wasserstein, n_directions=8),
    strides=True,
)
_FORWARD = Settings(
    max_steps=240,
    batch_size=1000,
    learning_rate=0.08,
    init="data",
    warmup_steps=5,
    decay_from=0.4,
    update=partial(adam, betas=(0.9, 0.99)),
    schedule="steady",
)
_FORWARD_SETTINGS = {"max_steps", "epochs", "batch_size", "learning_rate", "init", "warmup_steps", "decay_from"}
_FINISHED_STEPS = 340  # where particle EM follows; this leaves forward transport about as many steps as it takes alone

RECIPES = {
    "otp": exact_recipe(
        _exact,
        replace(_MULTI_START, learning_rate=0.03, warmup_steps=30, decay_from=0.4, extrapolate=True, free_start=True),
        "batch_size",
    ),
    "otp_amortised": Recipe(_amortised, _AMORTISED),
    "otp_forward": Recipe(ForwardModule, _FORWARD),
    # Neither the text nor the code has a general graph; this is Algorithm 1 at the settings of the bars.
    "otp_paper": Recipe(
        NetworkModule.as_published,
        replace(
            PAPER,
            epochs=300,
            batch_size=50,
            eta=0.1,
            tau=1.0,
            backward="perceptron",
            cost="noisy",
            divergence="wasserstein",
        ),
    ),
    "batch_em": Recipe(_em, _MULTI_START),
}
