"""`otp`: the entropic coupling itself as the backward map, and natural steps where a table has them."""

import math
from dataclasses import replace

import torch

from otpdag.core.model import Model
from otpdag.methods.method import Method, Recipe
from otpdag.models.hmm.otp import PathCoupling
from otpdag.models.hmm.problem import ChainProblem
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.quantized.codebook import Centroids
from otpdag.models.quantized.otp import CodeCoupling
from otpdag.models.quantized.problem import IMAGE_GRAPH, ImageProblem
from otpdag.models.topics.guide import Guide
from otpdag.models.topics.lda import TopicProblem
from otpdag.models.topics.otp import TokenCoupling, collapsed_lda, shortness
from otpdag.training.batches import Batches, even_size
from otpdag.training.learner import Learner
from otpdag.training.settings import Settings
from otpdag.training.simulators import GradientModule, SearchModule
from otpdag.training.tasks import TRANSPORT_MODULES, DiscreteImageModule, NetworkModule
from otpdag.training.updates import UpdateRule, adam
from otpdag.training.windows import SmallFirst, windows_first

_LEAST_ENTRIES, _ENTRIES_PER_WORD = 20_000, 2
_MOST_STEPS, _LEAST_STEPS, _LEAST_PASSES = 300, 40, 4
_WORK = 5e8  # topics × (entries and words), over all steps
_MOST_PLAN_SIZE = 20_000_000  # entries × topics, which bounds memory
_MOST_ENTRIES, _RACE_ROWS = 30_000_000, 2500  # in all the tables of a graph's step; in a step of its race
_LAST_GAIN = 2e-5  # nats, over all the data

# What the baselines share with `otp`, so that only the algorithm differs.
CHAIN_RACE = Settings(max_steps=400, n_init=4, init="data", race_steps=25, tolerance=1e-6)
# Many features make a slow tail of tiny gains; this is the rate at which `map` gives up on its validation split.
CHORALE_RACE = replace(CHAIN_RACE, tolerance=3e-5)
NETWORK_RACE = Settings(max_steps=600, n_init=4, init="data", race_steps=30, tolerance=1e-5)
IMAGE_STEPS = Settings(max_steps=2000, batch_size=32, learning_rate=2e-3, warmup_steps=50, decay_from=0.6, init="data")


def _topics(problem: TopicProblem, settings: Settings) -> Learner:
    """Batches are sized in entries, whatever the length of the documents.

    They grow with the corpus and with the vocabulary. Where a step is costly there are fewer, but four passes at least.
    """
    counts, n_topics = problem.counts, problem.n_topics
    (n_documents, n_words), word_counts = counts.shape, torch.tensor(counts.sum(0)).float()
    entries = max(_LEAST_ENTRIES, min(max(counts.nnz / 50, _ENTRIES_PER_WORD * n_words), _MOST_PLAN_SIZE / n_topics))
    size = settings.batch_size or even_size(n_documents, max(32, round(entries * n_documents / counts.nnz)))
    affordable = _WORK / (n_topics * (min(entries, counts.nnz) + 2 * n_words))
    usual = round(min(_MOST_STEPS, max(affordable, _LEAST_STEPS, _LEAST_PASSES * counts.nnz / entries)))
    if not (settings.max_steps or settings.epochs):
        settings = replace(settings, max_steps=usual, race_steps=min(settings.race_steps, usual // 6))
    guides: list[Guide | None] = [None] * (settings.n_init or 1)
    starts = problem.starts(settings.n_init, settings.init)
    for index in range(len(starts) if problem.embeddings is not None else 0):  # the words and the embeddings take turns
        guide = guides[index] = Guide.start(problem.documents, n_topics, bool(settings.eta))
        starts[index] = guide.topics(problem.documents) if index % 2 else guide.follow(problem.documents, starts[index])
    models = [collapsed_lda(each, word_counts) for each in starts]
    short = shortness(float(word_counts.sum()) / n_documents)
    maps = [TokenCoupling(n_topics, short, bool(settings.eta), guide) for guide in guides]
    module = TRANSPORT_MODULES[problem.task](models, Batches(problem, problem.documents, size), settings, maps)
    module.usual_steps = usual
    return module


def _to_the_maximum(settings: Settings, smoothing: float, n_data: float) -> Settings:
    """Without smoothing the user wants the likelihood itself, to compare models by, however much data there is."""
    if smoothing:
        return settings
    return replace(
        settings,
        extrapolate=settings.extrapolate is not False,
        tolerance=min(settings.tolerance, max(_LAST_GAIN / n_data, 1e-9)),
    )


def _chains(problem: ChainProblem, settings: Settings) -> Learner:
    models = problem.starts(settings.n_init, settings.init)
    for model in models:
        model.mechanisms["Z"].scores = True
    batches = windows_first(problem, min(2 * settings.race_steps, (settings.max_steps or 0) // 2))
    settings = _to_the_maximum(settings, problem.smoothing, len(problem.sequences.values))
    return TRANSPORT_MODULES[problem.task](models, batches, settings, [PathCoupling(problem.n_states) for _ in models])


def _network(problem: NetworkProblem, settings: Settings) -> Learner:
    """Natural steps gain from all the rows that fit; Adam gains more from many small steps."""
    models, maps = problem.coupled_starts(settings.n_init, settings.init)
    plan, graph = maps[0].plan(models[0], problem.rows), models[0].graph
    if plan.sampled or UpdateRule(adam, natural=True).optimised(models[0]):
        size = even_size(len(problem.rows), min(256, max(16, 2_000_000 // plan.largest)))
        batches = Batches(problem, problem.rows, settings.batch_size or size)
        return NetworkModule(models, batches, replace(settings, free_start=False), maps)
    rows = problem.rows if settings.batch_size else problem.patterns
    per_row = plan.n_points * (
        plan.largest + sum(math.prod(problem.variables[each].size for each in scope) for scope in plan.scopes.values())
    )
    batches = Batches(problem, rows, settings.batch_size or even_size(len(rows), max(16, _MOST_ENTRIES // per_row)))
    if not len(maps[0].balances.members):  # without hidden classes there is little to choose between starts
        settings = replace(settings, race_steps=min(settings.race_steps, 4 if graph.hidden else 0))
    if batches.per_epoch == 1 and len(rows) > 2 * _RACE_ROWS:
        settings = replace(settings, race_steps=settings.race_steps // 2)
        sample = Batches(problem, rows, even_size(len(rows), _RACE_ROWS))
        batches = SmallFirst(problem, rows, sample, min(settings.race_steps, (settings.max_steps or 0) // 2))
    module = NetworkModule(models, batches, _to_the_maximum(settings, problem.smoothing, problem.n_rows), maps)
    module.progress.winner = None if settings.race_steps else 0
    return module


def _images(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    sample = problem.latents(encoder)
    centroids = Centroids(problem.n_codes, sample if settings.init == "data" else None)
    backward_map, model = CodeCoupling(encoder, centroids, bool(settings.polish)), Model(IMAGE_GRAPH, {"X": decoder})
    return DiscreteImageModule([model], Batches(problem, problem.images, settings.batch_size), settings, [backward_map])


def _exact(build: object, race: Settings, *automatic: str) -> Recipe:
    """An exact coupling is ∝ exp(−cost / ε), so ε = 0 is run as its limit."""
    parts = {"backward": "exact", "cost": "log_likelihood", "divergence": "kl", "update": "natural"}
    defaults = replace(race, eta=1.0, epsilon=1.0, polish=True, schedule="polished", **parts)  # type: ignore[arg-type]
    return Recipe(build, defaults, parts.keys(), automatic, least_epsilon=0.01)  # type: ignore[arg-type]


class OTP(Method):
    """The fastest fit where a posterior is tractable. Outside images, its last steps equal EM's."""

    built_in = "otp"
    recipes = {
        **dict.fromkeys(
            ["bars", "topics"],
            _exact(_topics, Settings(n_init=2, init="data", race_steps=30, decay_from=0.6), "batch_size"),
        ),
        "poisson": _exact(_chains, CHAIN_RACE),
        "chorales": _exact(_chains, CHORALE_RACE),
        "network": _exact(
            _network,
            replace(
                NETWORK_RACE, learning_rate=0.03, warmup_steps=30, decay_from=0.4, extrapolate=True, free_start=True
            ),
            "batch_size",
        ),
        "hmm": _exact(_chains, replace(CHAIN_RACE, race_steps=16, extrapolate=True, free_start=True)),
        "simulator": Recipe(SearchModule, Settings(max_steps=300, divergence="sliced")),
        "differentiable": Recipe(
            GradientModule,
            Settings(
                max_steps=800,
                learning_rate=0.05,
                warmup_steps=10,
                decay_from=0.6,
                divergence="sliced",
                update="adam",
                schedule="steady",
            ),
            automatic=["batch_size"],
        ),
        "images": Recipe(
            _images,
            replace(
                IMAGE_STEPS,
                eta=0.25,
                epsilon=0.0,
                polish=True,
                backward="convolutional",
                cost="squared_error",
                divergence="wasserstein",
                update="adam",
                schedule="steady",
            ),
            fixed=["divergence"],
        ),
    }
