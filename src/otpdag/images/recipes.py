"""The recipes for image codecs: how each method builds its LightningModule, and its default settings."""

from dataclasses import replace
from functools import partial

from otpdag.core.model import Model
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.recipes import RELEASED
from otpdag.fit.settings import Settings
from otpdag.images.amortised import NearestCodeMap, PointCodes, SemiDual
from otpdag.images.baselines import Autoencoder, VQVAEModule
from otpdag.images.codebook import Centroids, small_means, starting_means
from otpdag.images.model import IMAGE_GRAPH, ImageProblem
from otpdag.images.modules import DiscreteImageModule
from otpdag.images.otp import CodeCoupling


def _amortised(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    codes = PointCodes(starting_means(problem.n_codes, problem.latents(encoder) if settings.init == "data" else None))
    settings = replace(settings, divergence=settings.part("divergence") or SemiDual(problem.n_codes))
    model = Model(IMAGE_GRAPH, {"X": decoder, "μ": codes})
    batches = Batches(problem, problem.images, settings.batch_size)
    return DiscreteImageModule([model], batches, settings, [NearestCodeMap(encoder)])


def _exact(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    sample = problem.latents(encoder)
    centroids = Centroids(problem.n_codes, sample if settings.init == "data" else None)
    backward_map, model = CodeCoupling(encoder, centroids, bool(settings.polish)), Model(IMAGE_GRAPH, {"X": decoder})
    return DiscreteImageModule([model], Batches(problem, problem.images, settings.batch_size), settings, [backward_map])


def _vqvae(problem: ImageProblem, settings: Settings, moving_averages: bool) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    if moving_averages:
        sample = problem.latents(encoder)
        model = Autoencoder(encoder, decoder, Centroids(problem.n_codes, sample if settings.init == "data" else None))
    else:
        model = Autoencoder(encoder, decoder, small_means(problem.n_codes))
    return VQVAEModule([model], Batches(problem, problem.images, settings.batch_size), settings)


# `vqvae_ema` shares these with our methods, so that only the algorithm differs.
IMAGE_STEPS = Settings(
    max_steps=2000,
    batch_size=32,
    learning_rate=2e-3,
    warmup_steps=50,
    decay_from=0.6,
    init="data",
    backward="convolutional",
)
_TRANSPORT = replace(IMAGE_STEPS, eta=0.25, epsilon=0.0, cost="squared_error", update="adam", schedule="steady")

RECIPES = {
    "otp": Recipe(_exact, replace(_TRANSPORT, polish=True, divergence="wasserstein"), fixed=["divergence"]),
    "otp_amortised": Recipe(_amortised, replace(_TRANSPORT, divergence="semi_dual")),
    "otp_paper": Recipe(
        DiscreteImageModule.as_published,
        replace(
            RELEASED,
            max_steps=2000,
            epochs=100,
            batch_size=32,
            eta=1e-3,
            backward="convolutional",
            cost="squared_error",
            divergence="linear_critics",
        ),
        text={"keep_best": False, "divergence": "wasserstein"},
    ),
    "vqvae": Recipe(
        partial(_vqvae, moving_averages=False),
        Settings(max_steps=2000, batch_size=32, learning_rate=1e-3, backward="convolutional"),
    ),
    "vqvae_ema": Recipe(partial(_vqvae, moving_averages=True), IMAGE_STEPS),
}
