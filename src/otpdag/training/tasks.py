"""The LightningModule of each task: how it is scored, and what a fitted estimator takes from it.

A transport method trains the classes at the end. A baseline extends the task's base class with its own `terms`.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from otpdag.models.hmm.sequences import Sequences
from otpdag.models.network.queries import FittedNetwork
from otpdag.models.quantized.codec import Codec
from otpdag.models.topics.completion import completion_log_likelihood
from otpdag.training.learner import Learner
from otpdag.training.transport import TransportModule


class TopicLearner(Learner):
    def estimates(self) -> list[np.ndarray]:
        """γ (K, words) and α (K,)."""
        return [_array(each) for each in self.model.topics()]

    def scores(self, data: sparse.csr_array) -> dict[str, float]:
        completable = (data.sum(1) > 1).any()
        return {"perplexity": math.exp(-completion_log_likelihood(data, *self.estimates()))} if completable else {}


class ChainLearner(Learner):
    def estimates(self) -> list[np.ndarray]:
        """The start, the transitions and each state's means."""
        means = self.model.emissions["X"].family.to_mean(self.model.mechanisms["X"].natural.double())
        return [*(_array(each.exp()) for each in self.model.log_chain()), _array(means)]

    def scores(self, data: Sequences) -> dict[str, float]:
        total = self.model.log_likelihood(data.to(self.device)).cpu() + self.model.log_base(data)
        return {"nats": -float(total) / len(data.values)}


class ImageLearner(Learner):
    def codec(self) -> Codec:
        return self.backward_map.codec(self.model)

    def scores(self, data: Tensor) -> dict[str, float]:
        codec = self.codec()
        errors = (codec.decode(codec.encode(data)).float() - data).square().mean((1, 2, 3))
        return {"psnr": float(10 * (255**2 / errors.clamp_min(1e-5)).log10().mean())}


class NetworkLearner(Learner):
    def fitted(self) -> FittedNetwork:
        state = {**self.backward_map.state_dict(), **self.model.state_dict()}
        return FittedNetwork(self.model.dag, self.model.variables, state)

    def scores(self, data: Tensor) -> dict[str, float]:
        return {"log_likelihood": float(self.fitted().log_likelihoods(data).mean())}


class SyntheticLDAModule(TransportModule, TopicLearner):
    """Section 4.1, parameter estimation: Table 1 and Figures 3 and 4."""


class CorpusLDAModule(TransportModule, TopicLearner):
    """Section 4.1, topic evaluation: Table 2."""


class PoissonHMMModule(TransportModule, ChainLearner):
    """Section 4.2, segmentation: Table 3 and Figure 5a."""


class ChoraleHMMModule(TransportModule, ChainLearner):
    """Section 4.2, polyphonic music: Figure 5b."""


class HMMModule(TransportModule, ChainLearner):
    """A chain with any emissions."""


class DiscreteImageModule(TransportModule, ImageLearner):
    """Section 4.3: Table 4."""


class NetworkModule(TransportModule, NetworkLearner):
    """Any graph of the user's."""


TRANSPORT_MODULES: dict[str, Any] = {
    "bars": SyntheticLDAModule,
    "topics": CorpusLDAModule,
    "poisson": PoissonHMMModule,
    "chorales": ChoraleHMMModule,
    "hmm": HMMModule,
    "images": DiscreteImageModule,
    "network": NetworkModule,
}


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy().copy()
