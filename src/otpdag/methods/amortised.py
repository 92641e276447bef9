"""`otp_amortised`: Algorithm 1 with the fewest repairs that make it dependable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from otpdag.core.divergences import sliced_wasserstein
from otpdag.core.model import Model
from otpdag.core.networks import perceptron
from otpdag.methods.exact import IMAGE_STEPS
from otpdag.methods.method import Method, Recipe
from otpdag.models.hmm.amortised import PairMap, WindowReader
from otpdag.models.hmm.problem import ChainProblem
from otpdag.models.network.amortised import JointMap
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.quantized.amortised import NearestCodeMap, PointCodes, SemiDual
from otpdag.models.quantized.codebook import starting_means
from otpdag.models.quantized.problem import IMAGE_GRAPH, ImageProblem
from otpdag.models.topics.amortised import DirichletProportions, FrequencyReader, MixedWords, ProportionMap
from otpdag.models.topics.lda import LDA, TopicProblem
from otpdag.training.batches import Batches, even_size
from otpdag.training.learner import Learner
from otpdag.training.settings import Settings
from otpdag.training.tasks import TRANSPORT_MODULES, DiscreteImageModule, NetworkModule
from otpdag.training.updates import adam

_LONGEST = 500  # a longer sequence is cut into pieces, so that a step's work is bounded


def _topics(problem: TopicProblem, settings: Settings) -> Learner:
    starts, n_topics = problem.starts(settings.n_init, settings.init), problem.n_topics
    models = [LDA(MixedWords(topics.log()), DirichletProportions(n_topics)) for topics in starts]
    maps = [ProportionMap(FrequencyReader(settings.part("backward"), problem)) for _ in models]
    batches = Batches(problem, problem.documents, even_size(len(problem.documents), settings.batch_size or 1))
    return TRANSPORT_MODULES[problem.task](models, batches, settings, maps)


def _chains(problem: ChainProblem, settings: Settings, spans: Sequence[int]) -> Learner:
    models, sequences = problem.starts(settings.n_init, settings.init), problem.sequences
    readers = [WindowReader(settings.part("backward"), sequences, problem.n_states, spans) for _ in models]
    maps = [PairMap(reader, merged=settings.cost == "log_likelihood") for reader in readers]
    pieces = sequences.windows(_LONGEST)
    batches = Batches(problem, pieces, even_size(len(pieces), settings.batch_size or 1))
    return TRANSPORT_MODULES[problem.task](models, batches, settings, maps)


def _images(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    codes = PointCodes(starting_means(problem.n_codes, problem.latents(encoder) if settings.init == "data" else None))
    settings = replace(settings, divergence=settings.part("divergence") or SemiDual(problem.n_codes))
    model = Model(IMAGE_GRAPH, {"X": decoder, "μ": codes})
    batches = Batches(problem, problem.images, settings.batch_size)
    return DiscreteImageModule([model], batches, settings, [NearestCodeMap(encoder)])


def _network(problem: NetworkProblem, settings: Settings) -> Learner:
    models, rows = [problem.blank() for _ in range(settings.n_init or 1)], problem.repeated()
    problem.initialise(models, settings.init)
    maps = [JointMap(model, rows, settings.part("backward")) for model in models]
    return NetworkModule(models, Batches(problem, rows, even_size(len(rows), settings.batch_size or 1)), settings, maps)


_GRADIENT = Settings(init="data", cost="log_likelihood", update="adam", schedule="steady")
_TOPICS = replace(
    _GRADIENT,
    eta=0.2,
    epsilon=0.0,
    decay_from=0.5,
    backward="linear",
    divergence="sliced",
    update=partial(adam, betas=(0.9, 0.99)),
    schedule="map_first",
)
# Rare planted topics part from common ones late, and in few starts, so their race is long.
BARS = replace(
    _TOPICS,
    max_steps=1500,
    batch_size=250,
    learning_rate=0.02,
    model_speedup=4.0,
    n_init=8,
    race_steps=750,
    warmup_steps=60,
)
_CORPUS = replace(
    _TOPICS,
    max_steps=1000,
    batch_size=200,
    learning_rate=0.01,
    model_speedup=10.0,
    n_init=2,
    race_steps=150,
    warmup_steps=30,
)
_CHAINS = replace(
    _GRADIENT,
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
POISSON, POISSON_SPANS = replace(_CHAINS, max_steps=400, eta=0.35, race_steps=120), (1, 8)
_CHORALES = replace(_CHAINS, max_steps=800, eta=1.0, race_steps=240)
_IMAGES = replace(
    IMAGE_STEPS,
    eta=0.25,
    epsilon=0.0,
    backward="convolutional",
    cost="squared_error",
    divergence="semi_dual",
    update="adam",
    schedule="steady",
)
_NETWORK = replace(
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
    divergence=partial(sliced_wasserstein, n_directions=8),
)


class AmortisedOTP(Method):
    """A network is the backward map, Adam takes every step, and the push-forward term works to the last one."""

    built_in = "otp_amortised"
    recipes = {
        "bars": Recipe(_topics, BARS),
        "topics": Recipe(_topics, _CORPUS),
        "poisson": Recipe(partial(_chains, spans=POISSON_SPANS), POISSON),
        "hmm": Recipe(partial(_chains, spans=POISSON_SPANS), replace(POISSON, eta=1.0)),
        "chorales": Recipe(partial(_chains, spans=(0,)), _CHORALES),
        "images": Recipe(_images, _IMAGES),
        "network": Recipe(_network, _NETWORK),
    }
