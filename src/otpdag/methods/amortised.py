"""`otp_amortised`: Algorithm 1 with the fewest repairs that make it dependable."""

from dataclasses import replace

from otpdag.core.model import Model
from otpdag.methods.exact import IMAGE_STEPS
from otpdag.methods.method import Method, Recipe
from otpdag.models.network.amortised import JointMap
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.quantized.amortised import NearestCodeMap, PointCodes, SemiDual
from otpdag.models.quantized.codebook import starting_means
from otpdag.models.quantized.problem import IMAGE_GRAPH, ImageProblem
from otpdag.training.batches import Batches, even_size
from otpdag.training.learner import Learner
from otpdag.training.settings import Settings
from otpdag.training.tasks import DiscreteImageModule, NetworkModule


def _images(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    codes = PointCodes(starting_means(problem.n_codes, problem.latents(encoder) if settings.init == "data" else None))
    settings = replace(settings, divergence=settings.part("divergence") or SemiDual(problem.n_codes))
    model, batches = (
        Model(IMAGE_GRAPH, {"X": decoder, "μ": codes}),
        Batches(problem, problem.images, settings.batch_size),
    )
    return DiscreteImageModule([model], batches, settings, [NearestCodeMap(encoder)])


def _network(problem: NetworkProblem, settings: Settings) -> Learner:
    models, rows = [problem.blank() for _ in range(settings.n_init or 1)], problem.rows
    problem.initialise(models, settings.init)
    maps = [JointMap(model, rows, settings.part("backward")) for model in models]
    return NetworkModule(models, Batches(problem, rows, even_size(len(rows), settings.batch_size or 1)), settings, maps)


_GRADIENT = Settings(update="adam", schedule="steady", init="data")


class AmortisedOTP(Method):
    """A network is the backward map, Adam takes every step, and the push-forward term works to the last one."""

    built_in = "otp_amortised"
    recipes = {
        "images": Recipe(
            _images,
            replace(
                IMAGE_STEPS,
                eta=0.25,
                epsilon=0.0,
                backward="convolutional",
                cost="squared_error",
                divergence="semi_dual",
                update="adam",
                schedule="steady",
            ),
        ),
        "network": Recipe(
            _network,
            replace(
                _GRADIENT,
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
                cost="log_likelihood",
                divergence="sliced",
            ),
        ),
    }
