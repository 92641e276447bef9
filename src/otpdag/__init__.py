"""Learn directed graphical models with hidden nodes by optimal transport.

The method is that of Vo et al. (2024). The estimators and families are in this namespace. Method objects are in
`otpdag.methods`, and the base class of a command-line task is in `otpdag.tasks`.

Examples
--------
>>> import otpdag
>>> hmm = otpdag.PoissonHMM(n_components=2, method=otpdag.methods.OTP(), random_state=0).fit([3] * 50 + [30] * 50)
>>> sorted(round(rate) for rate in hmm.lambdas_[:, 0])
[3, 30]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otpdag import methods as methods
    from otpdag import tasks as tasks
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
    from otpdag.network.declaring.dag import DAG
    from otpdag.network.estimator import BayesianNetwork
    from otpdag.programs.chain import MarkovChain
    from otpdag.programs.estimator import PyroModel
    from otpdag.programs.loss import Trace_OTP
    from otpdag.simulator.estimator import SimulatorModel
    from otpdag.topics.estimator import TopicModel

__version__ = "0.4.0"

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

# Names are imported on first use, because Lightning takes seconds to import and brings matplotlib with it.
# A public name that is not listed here is a family.
_MODULE_OF = {
    "DAG": "network.declaring.dag",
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
_SUBMODULES = ["methods", "tasks"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"otpdag.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'otpdag' has no attribute {name!r}")
    return getattr(import_module(f"otpdag.{_MODULE_OF.get(name, 'core.families')}"), name)


def __dir__() -> list[str]:
    return __all__ + _SUBMODULES
