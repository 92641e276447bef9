"""Learn directed graphical models with hidden nodes by optimal transport."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otpdag.estimators.hmm import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
    from otpdag.estimators.images import ImageCodec
    from otpdag.estimators.loading import load
    from otpdag.estimators.mixed_hmm import HMM
    from otpdag.estimators.network import BayesianNetwork
    from otpdag.estimators.simulator import SimulatorModel
    from otpdag.estimators.topics import TopicModel
    from otpdag.families import Bernoulli, Categorical, MultivariateNormal, NegativeBinomial, Normal, Poisson
    from otpdag.models.network.dag import DAG

__all__ = [
    "DAG",
    "HMM",
    "BayesianNetwork",
    "Bernoulli",
    "BernoulliHMM",
    "Categorical",
    "CategoricalHMM",
    "GaussianHMM",
    "ImageCodec",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "PoissonHMM",
    "SimulatorModel",
    "TopicModel",
    "load",
]

# Names load on first use: Lightning takes seconds to import and brings matplotlib with it.
_HOMES = {
    "DAG": "models.network.dag",
    "HMM": "estimators.mixed_hmm",
    "BayesianNetwork": "estimators.network",
    "ImageCodec": "estimators.images",
    "SimulatorModel": "estimators.simulator",
    "TopicModel": "estimators.topics",
    "load": "estimators.loading",
    **dict.fromkeys(["BernoulliHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"], "estimators.hmm"),
    **dict.fromkeys(
        ["Bernoulli", "Categorical", "MultivariateNormal", "NegativeBinomial", "Normal", "Poisson"], "families"
    ),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'otpdag' has no attribute {name!r}")
    return getattr(import_module(f"otpdag.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
