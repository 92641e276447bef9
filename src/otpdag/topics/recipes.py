"""The recipes for LDA: how each method builds its LightningModule, and its default settings."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from otpdag.core.costs import word_cross_entropy
from otpdag.core.divergences import wasserstein
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches, even_size
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.recipes import AMORTISED, RELEASED, TEXT, exact_recipe
from otpdag.fit.settings import Settings
from otpdag.fit.updates import adam
from otpdag.ot.ground import reverse_kl
from otpdag.topics.amortised import DirichletProportions, FrequencyReader, MixedWords, ProportionMap
from otpdag.topics.baselines import BatchEMModule, SVIModule, VariationalTopics
from otpdag.topics.guide import Guide
from otpdag.topics.model import LDA, TopicProblem
from otpdag.topics.modules import CorpusLDAModule, SyntheticLDAModule
from otpdag.topics.otp import TokenCoupling, collapsed_lda, shortness
from otpdag.topics.pairs import Pairs
from otpdag.topics.prodlda import ProdLDAModule, ProductOfTopics
from otpdag.topics.starts import random_topics

# The size of a batch of `otp`, in entries (distinct words of a document). A larger batch has less noise, and takes
# longer. It has at least the first number, and the second for each word of the vocabulary, since every step also passes
# over the whole table of topics. To bound the work of a step, entries × topics stays below the third.
_MIN_ENTRIES, _ENTRIES_PER_WORD, _MAX_PLAN_SIZE = 20_000, 2, 20_000_000
# The default number of steps is what this work allows, counted as topics × (entries + 2 × words) for each step. More
# steps fit a little better, in proportionally more time. The limits hold whatever the work.
_WORK_BUDGET = 5e8
_MAX_STEPS, _MIN_STEPS, _MIN_PASSES = 300, 40, 4
_STEPS_AFTER_SEARCH = 150  # fewer are needed from a start that the search in `pairs.py` has refined


def _amortised(kind: type[TransportModule], problem: TopicProblem, settings: Settings) -> Learner:
    starts, n_topics = problem.starts(settings.n_init, settings.init), problem.n_topics
    frequencies = torch.tensor(problem.counts.sum(0) / problem.counts.sum()).float()
    background = settings.background * frequencies if settings.background else None
    models = [LDA(MixedWords(topics.log(), background), DirichletProportions(n_topics)) for topics in starts]
    maps = [ProportionMap(FrequencyReader(settings.part("backward"), problem)) for _ in models]
    batches = Batches(problem, problem.documents, even_size(len(problem.documents), settings.batch_size or 1))
    return kind(models, batches, settings, maps)


def _exact(kind: type[TransportModule], problem: TopicProblem, settings: Settings) -> Learner:
    """The module of `otp`. The sizes of its batches and the number of its steps depend on the corpus."""
    counts, n_topics = problem.counts, problem.n_topics
    (n_documents, n_words), word_counts = counts.shape, torch.tensor(counts.sum(0)).float()
    entries = max(_MIN_ENTRIES, min(max(counts.nnz / 50, _ENTRIES_PER_WORD * n_words), _MAX_PLAN_SIZE / n_topics))
    size = settings.batch_size or even_size(n_documents, max(32, round(entries * n_documents / counts.nnz)))
    affordable = _WORK_BUDGET / (n_topics * (min(entries, counts.nnz) + 2 * n_words))
    n_steps = round(min(_MAX_STEPS, max(affordable, _MIN_STEPS, _MIN_PASSES * counts.nnz / entries)))
    starts = problem.starts(settings.n_init, settings.init)
    # If the corpus holds exactly K topics, their sizes and words are real, and neither η nor a prior should even them
    # out.
    searchable = len(starts) > 1 and settings.init == "data" and problem.embeddings is None
    if exactly_k := searchable and (pairs := Pairs(counts, problem.seed)).has_exactly(n_topics):
        starts = [torch.tensor(pairs.refined([topics.numpy() for topics in starts])).float()]
        n_steps = min(n_steps, _STEPS_AFTER_SEARCH)
        settings = settings.adapted(eta=0.0) if settings.polish else settings
    if not (settings.max_steps or settings.epochs):
        settings = settings.adapted(max_steps=n_steps, race_steps=min(settings.race_steps, n_steps // 6))
    guides: list[Guide | None] = [None] * len(starts)
    # With embeddings, the starts come alternately from the words and from the embeddings.
    for index in range(len(starts) if problem.embeddings is not None else 0):
        guide = guides[index] = Guide.start(problem.documents, n_topics, bool(settings.eta))
        starts[index] = guide.topics(problem.documents) if index % 2 else guide.follow(problem.documents, starts[index])
    models = [collapsed_lda(topics, word_counts, smoothed=not exactly_k) for topics in starts]
    short = None if exactly_k else shortness(float(word_counts.sum()) / n_documents)
    maps = [TokenCoupling(n_topics, short, bool(settings.eta), guide) for guide in guides]
    module = kind(models, Batches(problem, problem.documents, size), settings, maps)
    module.usual_steps = n_steps
    return module


def _variational(module: Any, problem: TopicProblem, settings: Settings) -> Learner:
    counts, n_topics = problem.counts, problem.n_topics
    from_data = [
        (topics * float(counts.sum()) + 1) / n_topics for topics in problem.starts(settings.n_init, settings.init)
    ]
    starts = from_data or [torch.tensor(random_topics(counts, n_topics, problem.seed)).float()]
    return module([*map(VariationalTopics, starts)], Batches(problem, problem.documents, settings.batch_size), settings)


def _prodlda(problem: TopicProblem, settings: Settings) -> Learner:
    batches = Batches(problem, problem.documents, even_size(len(problem.documents), settings.batch_size or 1))
    return ProdLDAModule([ProductOfTopics(problem.n_topics, problem.counts.shape[1])], batches, settings)


_PAPER = replace(RELEASED, batch_size=50, backward="lstm", cost=word_cross_entropy)
_AMORTISED = replace(
    AMORTISED,
    eta=0.2,
    epsilon=0.0,
    decay_from=0.5,
    backward="linear",
    divergence="sliced",
    update=partial(adam, betas=(0.9, 0.99)),
    schedule="map_first",
    background=0.0,
)
# Rare planted topics separate from common ones late, and in few starts, so many starts are compared for long.
_AMORTISED_BARS = replace(
    _AMORTISED,
    max_steps=1500,
    batch_size=250,
    learning_rate=0.02,
    model_speedup=4.0,
    n_init=8,
    race_steps=750,
    warmup_steps=60,
)
_AMORTISED_CORPUS = replace(
    _AMORTISED,
    max_steps=1000,
    batch_size=200,
    learning_rate=0.01,
    model_speedup=10.0,
    n_init=2,
    race_steps=150,
    warmup_steps=30,
)
_MULTI_START = Settings(n_init=2, init="data", race_steps=30)
_EXACT = replace(_MULTI_START, decay_from=0.6)
_BASELINES = {
    "batch_em": Recipe(partial(_variational, BatchEMModule), Settings(epochs=50)),
    "svi": Recipe(partial(_variational, SVIModule), Settings(epochs=10, batch_size=128)),
    "prodlda": Recipe(
        _prodlda, Settings(max_steps=4000, batch_size=64, learning_rate=2e-3, update=partial(adam, betas=(0.99, 0.99)))
    ),
    "batch_em_kmeans": Recipe(partial(_variational, BatchEMModule), replace(_MULTI_START, epochs=50, race_steps=10)),
    "svi_kmeans": Recipe(partial(_variational, SVIModule), replace(_MULTI_START, epochs=10, batch_size=128)),
}

BARS = {
    "otp": exact_recipe(partial(_exact, SyntheticLDAModule), _EXACT, "batch_size"),
    "otp_amortised": Recipe(partial(_amortised, SyntheticLDAModule), _AMORTISED_BARS),
    "otp_paper": Recipe(
        SyntheticLDAModule.as_published,
        replace(_PAPER, epochs=300, tau=1.0, eta=1e-4, divergence="wasserstein"),
        text=TEXT,
    ),
    **_BASELINES,
}
CORPUS = {
    "otp": exact_recipe(partial(_exact, CorpusLDAModule), _EXACT, "batch_size"),
    "otp_amortised": Recipe(partial(_amortised, CorpusLDAModule), _AMORTISED_CORPUS),
    "otp_paper": Recipe(
        CorpusLDAModule.as_published,
        replace(_PAPER, epochs=1000, tau=2.0, eta=0.1, divergence=partial(wasserstein, ground_cost=reverse_kl)),
        text=TEXT,
    ),
    **_BASELINES,
}
