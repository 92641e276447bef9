"""The baselines as methods. Where they race starts, those are the starts of `otp`."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from otpdag.baselines.hmm import BaumWelchModule, ChoraleMAPModule, PoissonMAPModule
from otpdag.baselines.lda import BatchEMModule, SVIModule, VariationalTopics
from otpdag.baselines.network_em import NetworkEMModule, check_enumerable
from otpdag.baselines.vqvae import Autoencoder, VQVAEModule
from otpdag.methods.exact import CHAIN_RACE, CHORALE_RACE, IMAGE_STEPS, NETWORK_RACE, OTP
from otpdag.methods.method import Method, Recipe
from otpdag.models.hmm.problem import ChainProblem
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.quantized.codebook import Centroids, small_means
from otpdag.models.quantized.problem import ImageProblem
from otpdag.models.topics.lda import TopicProblem
from otpdag.models.topics.starts import random_topics
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner
from otpdag.training.settings import Settings


def _topics(module: Any, problem: TopicProblem, settings: Settings) -> Learner:
    counts, n_topics = problem.counts, problem.n_topics
    raced = [(each * float(counts.sum()) + 1) / n_topics for each in problem.starts(settings.n_init, settings.init)]
    starts = raced or [torch.tensor(random_topics(counts, n_topics, problem.seed)).float()]
    return module([*map(VariationalTopics, starts)], Batches(problem, problem.documents, settings.batch_size), settings)


def _on_topics(module: Any, **defaults: Any) -> dict[str, Recipe]:
    return dict.fromkeys(["bars", "topics"], Recipe(partial(_topics, module), Settings(**defaults)))


def _chains(module: Any, problem: ChainProblem, settings: Settings) -> Learner:
    return module(problem.starts(settings.n_init, settings.init), Batches(problem, problem.sequences, None), settings)


def _any_chain(problem: ChainProblem, settings: Settings) -> Learner:
    """With no push-forward term and no jumps, a natural step on the exact coupling is a step of EM."""
    parts: dict[str, Any] = {"cost": "log_likelihood", "divergence": "kl", "update": "natural"}
    return OTP.recipes["hmm"].build(problem, replace(settings, eta=0.0, epsilon=1.0, extrapolate=False, **parts))


def _network(problem: NetworkProblem, settings: Settings) -> Learner:
    models, couplings = problem.coupled_starts(settings.n_init, settings.init)
    check_enumerable(models[0], couplings[0], problem.rows)
    return NetworkEMModule(models, Batches(problem, problem.rows, None), replace(settings, update="natural"), couplings)


def _images(problem: ImageProblem, settings: Settings, moving_averages: bool) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    if moving_averages:
        sample = problem.latents(encoder)
        model = Autoencoder(encoder, decoder, Centroids(problem.n_codes, sample if settings.init == "data" else None))
    else:
        model = Autoencoder(encoder, decoder, small_means(problem.n_codes))
    return VQVAEModule([model], Batches(problem, problem.images, settings.batch_size), settings)


_MAP = replace(CHAIN_RACE, max_steps=1000, learning_rate=0.1, decay_from=0.5, tolerance=1e-7)


class BatchEM(Method):
    built_in = "batch_em"
    recipes = {
        **_on_topics(BatchEMModule, epochs=50),
        "poisson": Recipe(partial(_chains, BaumWelchModule), CHAIN_RACE),
        "chorales": Recipe(partial(_chains, BaumWelchModule), CHORALE_RACE),
        "hmm": Recipe(_any_chain, CHAIN_RACE),
        "network": Recipe(_network, NETWORK_RACE),
    }


class SVI(Method):
    built_in, recipes = "svi", _on_topics(SVIModule, epochs=10, batch_size=128)


class RacedBatchEM(Method):
    built_in, recipes = "batch_em_kmeans", _on_topics(BatchEMModule, epochs=50, n_init=2, init="data", race_steps=10)


class RacedSVI(Method):
    built_in = "svi_kmeans"
    recipes = _on_topics(SVIModule, epochs=10, batch_size=128, n_init=2, init="data", race_steps=30)


class MAP(Method):
    built_in = "map"
    recipes = {
        "poisson": Recipe(partial(_chains, PoissonMAPModule), _MAP),
        "chorales": Recipe(partial(_chains, ChoraleMAPModule), _MAP),
    }


class VQVAE(Method):
    built_in = "vqvae"
    recipes = {
        "images": Recipe(
            partial(_images, moving_averages=False),
            Settings(max_steps=2000, batch_size=32, learning_rate=1e-3, backward="convolutional"),
        )
    }


class EMAVQVAE(Method):
    built_in = "vqvae_ema"
    recipes = {"images": Recipe(partial(_images, moving_averages=True), replace(IMAGE_STEPS, backward="convolutional"))}
