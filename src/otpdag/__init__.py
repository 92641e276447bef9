"""Learn directed graphical models with hidden nodes by optimal transport."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otpdag.core.families import (
        Bernoulli,
        Beta,
        Binomial,
        Categorical,
        Gamma,
        LogNormal,
        MultivariateNormal,
        NegativeBinomial,
        Normal,
        Poisson,
        StudentT,
        VonMises,
    )
    from otpdag.hmm.estimator import HMM
    from otpdag.hmm.presets import BernoulliHMM, CategoricalHMM, GaussianHMM, PoissonHMM
    from otpdag.images.estimator import ImageCodec
    from otpdag.loading import load
    from otpdag.network.dag import DAG
    from otpdag.network.estimator import BayesianNetwork
    from otpdag.programs.chain import MarkovChain
    from otpdag.programs.estimator import PyroModel
    from otpdag.programs.loss import Trace_OTP
    from otpdag.simulator.estimator import SimulatorModel
    from otpdag.topics.estimator import TopicModel

__all__ = [
    "DAG",
    "HMM",
    "BayesianNetwork",
    "Bernoulli",
    "BernoulliHMM",
    "Beta",
    "Binomial",
    "Categorical",
    "CategoricalHMM",
    "Gamma",
    "GaussianHMM",
    "ImageCodec",
    "LogNormal",
    "MarkovChain",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "PoissonHMM",
    "PyroModel",
    "SimulatorModel",
    "StudentT",
    "TopicModel",
    "Trace_OTP",
    "VonMises",
    "load",
]

# Names load on first use: Lightning takes seconds to import and brings matplotlib with it. The rest are families.
_HOMES = {
    "DAG": "network.dag",
    "HMM": "hmm.estimator",
    "BayesianNetwork": "network.estimator",
    "ImageCodec": "images.estimator",
    "MarkovChain": "programs.chain",
    "PyroModel": "programs.estimator",
    "Trace_OTP": "programs.loss",
    "SimulatorModel": "simulator.estimator",
    "TopicModel": "topics.estimator",
    "load": "loading",
    **dict.fromkeys(["BernoulliHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"], "hmm.presets"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'otpdag' has no attribute {name!r}")
    return getattr(import_module(f"otpdag.{_HOMES.get(name, 'core.families')}"), name)


def __dir__() -> list[str]:
    return __all__
