"""The recipes by which each method fits a hidden Markov model, with all their default settings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from otpdag.core.families import Bernoulli, Family, Poisson
from otpdag.core.families.table import tables_of
from otpdag.core.networks import perceptron
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches, SmallFirst, even_size
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.recipes import AMORTISED, RELEASED, TEXT, exact_recipe, to_the_maximum
from otpdag.fit.settings import Settings
from otpdag.fit.updates import adam
from otpdag.hmm.amortised import LinkedMap, PairMap
from otpdag.hmm.baselines import BaumWelchModule, ChoraleMAPModule, PoissonMAPModule
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.modules import ChoraleHMMModule, HMMModule, PoissonHMMModule
from otpdag.hmm.otp import PathCoupling
from otpdag.hmm.problem import ChainProblem
from otpdag.hmm.readers import ALONE, AROUND, WindowReader
from otpdag.hmm.starts import MANY_COLUMNS

# `otp_amortised` cuts sequences into pieces of this length. That bounds a step's work, and loses a transition at each
# cut.
_LONGEST = 500
_MOST_LINKED = 16  # the most states for a `LinkedMap`, whose work and memory grow as the square of their number
# On a long series, `otp` begins with minibatches of this many steps, in windows of this length. Larger minibatches
# select the start more reliably, and take longer.
_WINDOW, _STEPS_PER_BATCH = 250, 25_000


def _amortised(kind: type[TransportModule], problem: ChainProblem, settings: Settings) -> Learner:
    """Build `otp_amortised`. With many binary columns, a step reveals its state, so the map reads no neighbours."""
    sequences = problem.sequences
    alone = kind is ChoraleHMMModule and sequences.values.shape[1] > MANY_COLUMNS
    models = problem.starts(settings.n_init, settings.init, hard=not alone)
    maps: list[PairMap] = []
    for model in models:
        reader = WindowReader(
            settings.part("backward"), sequences, problem.n_states, ALONE if alone else AROUND, not alone
        )
        merged, linked = settings.cost == "log_likelihood", not alone and problem.n_states <= _MOST_LINKED
        maps.append(LinkedMap(reader, merged, model) if linked else PairMap(reader, merged))
    pieces = sequences.windows(_LONGEST)
    batches = Batches(problem, pieces, even_size(len(pieces), settings.batch_size or 1))
    return kind(models, batches, settings, maps)


def _windows_first(problem: ChainProblem, n_steps: int) -> SmallFirst:
    """Batches that begin as samples of short windows if the series is long, and end as the whole series."""
    windows, total = problem.sequences.windows(_WINDOW), len(problem.sequences.values)
    most = _STEPS_PER_BATCH // (12 if problem.layout.covariates else 1)  # with covariates, each step has its own matrix
    size = even_size(len(windows), max(1, len(windows) * most // total))
    return SmallFirst(problem, problem.sequences, Batches(problem, windows, size), n_steps * (total > 2 * most))


def _starts_with_scoring(problem: ChainProblem, settings: Settings) -> list[HiddenMarkovModel]:
    """Starts whose regressions take Fisher scoring steps."""
    models = problem.starts(settings.n_init, settings.init)
    for table in (table for model in models for table in tables_of(model)):
        table.scores = True
    return models


def _stopping(problem: ChainProblem, settings: Settings) -> Settings:
    """Let L-BFGS refine EM's fit, except on many binary columns, where it would only fit their noise."""
    emissions, n_steps = problem.layout.emissions, len(problem.sequences.values)
    bits = sum(emission.width for emission in emissions if emission.family.support == "bits")
    settings = settings.adapted(quasi_newton=bits <= MANY_COLUMNS and settings.polish is not False)
    return to_the_maximum(settings, problem.smoothing, n_steps)


def _exact(kind: type[TransportModule], problem: ChainProblem, settings: Settings) -> Learner:
    models = _starts_with_scoring(problem, settings)
    batches = _windows_first(problem, min(2 * settings.race_steps, (settings.max_steps or 0) // 2))
    return kind(models, batches, _stopping(problem, settings), [PathCoupling(problem.n_states) for _ in models])


def _baseline(kind: type[Learner], problem: ChainProblem, settings: Settings) -> Learner:
    models = _starts_with_scoring(problem, settings)
    couplings = [PathCoupling(problem.n_states) for _ in models if kind is BaumWelchModule]
    settings = _stopping(problem, settings) if couplings else settings
    return kind(models, Batches(problem, problem.sequences, None), settings, couplings)


# The baselines share the starts and multi-start selection of `otp`, so that only the algorithm differs.
_MULTISTART = Settings(max_steps=400, n_init=4, init="data", race_steps=25, tolerance=1e-6)
# With many features, EM ends in a long run of tiny gains. It stops at the rate of gain at which `map` stops early.
_BITS_MULTISTART = replace(_MULTISTART, tolerance=3e-5)
_MAP = replace(_MULTISTART, max_steps=1000, learning_rate=0.1, decay_from=0.5, tolerance=1e-7)
_CHAINS = replace(
    AMORTISED,
    batch_size=16,
    learning_rate=0.03,
    epsilon=2.0,
    n_init=4,
    decay_from=0.0,
    backward=partial(perceptron, hidden=(64,)),
    divergence="kl",
    update=partial(adam, betas=(0.9, 0.95)),
    schedule="cooled",
)
_LINKED = replace(_CHAINS, max_steps=400, n_init=5, eta=1.0, epsilon=0.0, race_steps=50, decay_from=0.3, strides=True)
_CHORALES = replace(_CHAINS, max_steps=800, eta=1.0, race_steps=240)
_PAPER = replace(RELEASED, tau=0.1, divergence="reverse_kl")
_PAPER_POISSON = replace(_PAPER, epochs=20_000, eta=0.1, backward="perceptron", cost="noisy")
_TEXT = {**TEXT, "divergence": "kl"}

_EXACT = replace(_MULTISTART, race_steps=16, extrapolate=True, free_start=True)

ANY = {
    "otp": exact_recipe(partial(_exact, HMMModule), _EXACT),
    "otp_amortised": Recipe(partial(_amortised, HMMModule), _LINKED),
    "otp_paper": Recipe(HMMModule.as_published, _PAPER_POISSON, text=_TEXT),
    "batch_em": Recipe(partial(_baseline, BaumWelchModule), _MULTISTART),
}
# The paper has a recipe and priors of its own for each of its two families.
POISSON = ANY | {
    "otp": exact_recipe(partial(_exact, PoissonHMMModule), _EXACT),
    "otp_amortised": Recipe(partial(_amortised, PoissonHMMModule), _LINKED),
    "otp_paper": Recipe(PoissonHMMModule.as_published, _PAPER_POISSON, text=_TEXT),
    "map": Recipe(partial(_baseline, PoissonMAPModule), _MAP),
}
# A chain that is given is the paper's prior, and may be wrong. Below η = 1, the rates depend less on it.
FIXED_POISSON = POISSON | {
    "otp_amortised": Recipe(
        partial(_amortised, PoissonHMMModule), replace(_CHAINS, max_steps=400, eta=0.35, race_steps=60, strides=True)
    )
}
CHORALES = {
    "otp": exact_recipe(partial(_exact, ChoraleHMMModule), replace(_EXACT, tolerance=_BITS_MULTISTART.tolerance)),
    "otp_amortised": Recipe(partial(_amortised, ChoraleHMMModule), _CHORALES),
    "otp_paper": Recipe(
        ChoraleHMMModule.as_published,
        replace(
            _PAPER,
            epochs=4000,
            batch_size=50,
            eta=1e-4,
            backward=partial(perceptron, hidden=(128, 128)),
            cost="log_likelihood",
        ),
        text={**_TEXT, "epochs": 5000, "batch_size": 200},
    ),
    "batch_em": Recipe(partial(_baseline, BaumWelchModule), _BITS_MULTISTART),
    "map": Recipe(partial(_baseline, ChoraleMAPModule), _MAP),
}


def recipes_for(families: Iterable[Family], fixed_chain: bool) -> Mapping[str, Recipe]:
    """The recipes that suit these emissions, whichever estimator class has declared them."""
    kinds = {type(family) for family in families}
    if kinds == {Poisson}:
        return FIXED_POISSON if fixed_chain else POISSON
    return CHORALES if kinds == {Bernoulli} else ANY
