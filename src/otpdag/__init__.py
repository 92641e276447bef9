"""Learn directed graphical models with hidden nodes by optimal transport."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otpdag.estimators.hmm import BernoulliHMM, PoissonHMM
    from otpdag.estimators.images import ImageCodec
    from otpdag.estimators.loading import load
    from otpdag.estimators.network import BayesianNetwork
    from otpdag.estimators.simulator import SimulatorModel
    from otpdag.estimators.topics import TopicModel
    from otpdag.families import Bernoulli, Categorical, Normal, Poisson
    from otpdag.models.network.dag import DAG

__all__ = [
    "DAG",
    "BayesianNetwork",
    "Bernoulli",
    "BernoulliHMM",
    "Categorical",
    "ImageCodec",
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
    "BayesianNetwork": "estimators.network",
    "ImageCodec": "estimators.images",
    "SimulatorModel": "estimators.simulator",
    "TopicModel": "estimators.topics",
    "load": "estimators.loading",
    **dict.fromkeys(["BernoulliHMM", "PoissonHMM"], "estimators.hmm"),
    **dict.fromkeys(["Bernoulli", "Categorical", "Normal", "Poisson"], "families"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'otpdag' has no attribute {name!r}")
    return getattr(import_module(f"otpdag.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
