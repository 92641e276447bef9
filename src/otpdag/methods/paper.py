"""`otp_paper`: the recipe that made the published numbers. Nothing here is tuned."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from otpdag.core.costs import word_cross_entropy
from otpdag.core.divergences import wasserstein
from otpdag.core.model import Model
from otpdag.core.networks import build_network, perceptron
from otpdag.methods.method import Method, Recipe
from otpdag.models.hmm.paper import StepMap, chorale_start, poisson_start
from otpdag.models.hmm.problem import ChainProblem
from otpdag.models.network.paper import NodeMaps
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.quantized.codebook import small_means
from otpdag.models.quantized.networks import CODE_SIZE
from otpdag.models.quantized.paper import GaussianCodes, LinearCritics, ReleasedCodeMap, TextCodeMap
from otpdag.models.quantized.problem import IMAGE_GRAPH, ImageProblem
from otpdag.models.topics.lda import TopicProblem
from otpdag.models.topics.paper import BarsMap, CorpusMap, bars_lda, corpus_lda
from otpdag.models.topics.readers import PresenceReader, TokenReader, token_rows
from otpdag.training import tasks
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner
from otpdag.training.settings import Settings
from otpdag.transport.ground import reverse_kl


def _bars(problem: TopicProblem, settings: Settings) -> Learner:
    n_words = problem.counts.shape[1]
    released = settings.reading == "code"
    tokens = token_rows(problem.counts, problem.seed)
    make = settings.part("backward") or partial(TokenReader, length=tokens.shape[1])
    backward_map = BarsMap(build_network(make, n_words, problem.n_topics), settings.tau or 0, released)
    model, batches = bars_lda(problem.n_topics, n_words, released), Batches(problem, tokens, settings.batch_size)
    return tasks.SyntheticLDAModule([model], batches, settings, [backward_map])


def _corpus(problem: TopicProblem, settings: Settings) -> Learner:
    n_words = problem.counts.shape[1]
    network = build_network(settings.part("backward") or PresenceReader, n_words, problem.n_topics)
    model = corpus_lda(problem.n_topics, n_words, settings.reading == "code")
    batches = Batches(problem, problem.documents, settings.batch_size)
    return tasks.CorpusLDAModule([model], batches, settings, [CorpusMap(network, settings.tau or 0)])


def _step_map(problem: ChainProblem, settings: Settings, padded_length: int | None = None) -> StepMap:
    network = build_network(settings.part("backward"), problem.sequences.values.shape[1], problem.n_states)
    return StepMap(network, settings.tau or 0, padded_length)


def _poisson(problem: ChainProblem, settings: Settings) -> Learner:
    batches = Batches(problem, problem.sequences, None)
    return tasks.PoissonHMMModule([poisson_start(problem)], batches, settings, [_step_map(problem, settings)])


def _any_chain(problem: ChainProblem, settings: Settings) -> Learner:
    batches, models = Batches(problem, problem.sequences, None), problem.starts(1, "data")
    return tasks.HMMModule(models, batches, settings, [_step_map(problem, settings)])


def _chorales(problem: ChainProblem, settings: Settings) -> Learner:
    backward_map = _step_map(problem, settings, int(problem.sequences.lengths.max()))
    batches = Batches(problem, problem.sequences, settings.batch_size)
    return tasks.ChoraleHMMModule([chorale_start(problem)], batches, settings, [backward_map])


def _images(problem: ImageProblem, settings: Settings) -> Learner:
    encoder, decoder = problem.networks(settings.part("backward"))
    released = settings.reading == "code"
    if released:
        for layer in (*encoder.modules(), *decoder.modules()):
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
    start = (torch.randn(problem.n_codes, CODE_SIZE), 1.0) if released else (small_means(problem.n_codes).data, 0.1)
    model = Model(IMAGE_GRAPH, {"X": decoder, "μ": GaussianCodes(*start, problem.n_positions)})
    settings = replace(settings, divergence=settings.part("divergence") or LinearCritics())
    batches = Batches(problem, problem.images, settings.batch_size)
    return tasks.DiscreteImageModule(
        [model], batches, settings, [(ReleasedCodeMap if released else TextCodeMap)(encoder)]
    )


def _network(problem: NetworkProblem, settings: Settings) -> Learner:
    model = problem.blank()
    backward_map = NodeMaps(model, settings.part("backward"), settings.tau or 0)
    problem.initialise([model], "data")
    return tasks.NetworkModule(
        [model], Batches(problem, problem.repeated(), settings.batch_size), settings, [backward_map]
    )


_SHARED = Settings(learning_rate=1e-3, epsilon=0.0, update="adam", schedule="steady")
_RELEASED = replace(_SHARED, reading="code", keep_best=True)
_LDA = replace(_RELEASED, batch_size=50, backward="lstm", cost=word_cross_entropy)
_HMM = replace(_RELEASED, tau=0.1, divergence="reverse_kl")
_TEXT = {"cost": "noisy", "keep_best": False}


class PaperOTP(Method):
    """The authors' released code wins a conflict with their text, unless reading="text"."""

    built_in = "otp_paper"
    recipes = {
        "bars": Recipe(_bars, replace(_LDA, epochs=300, tau=1.0, eta=1e-4, divergence="wasserstein"), text=_TEXT),
        "topics": Recipe(
            _corpus,
            replace(_LDA, epochs=1000, tau=2.0, eta=0.1, divergence=partial(wasserstein, ground_cost=reverse_kl)),
            text=_TEXT,
        ),
        "poisson": Recipe(
            _poisson,
            replace(_HMM, epochs=20_000, eta=0.1, backward="perceptron", cost="noisy"),
            text={**_TEXT, "divergence": "kl"},
        ),
        # The paper has no other emissions; this is its Poisson recipe, from a start in the data's range.
        "hmm": Recipe(
            _any_chain,
            replace(_HMM, epochs=20_000, eta=0.1, backward="perceptron", cost="noisy"),
            text={**_TEXT, "divergence": "kl"},
        ),
        "chorales": Recipe(
            _chorales,
            replace(
                _HMM,
                epochs=4000,
                batch_size=50,
                eta=1e-4,
                backward=partial(perceptron, hidden=(128, 128)),
                cost="log_likelihood",
            ),
            text={**_TEXT, "divergence": "kl", "epochs": 5000, "batch_size": 200},
        ),
        "images": Recipe(
            _images,
            replace(
                _RELEASED,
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
        # Neither the text nor the code has a general graph; this is Algorithm 1 at the settings of the bars.
        "network": Recipe(
            _network,
            replace(
                _SHARED,
                epochs=300,
                batch_size=50,
                eta=0.1,
                tau=1.0,
                backward="perceptron",
                cost="noisy",
                divergence="wasserstein",
            ),
        ),
    }
