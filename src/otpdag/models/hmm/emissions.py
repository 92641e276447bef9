"""The two emission families. They are all that tells a Poisson HMM from a Bernoulli one."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import LogNormal

from otpdag.core.costs import (
    Cost,
    concrete_binary_cross_entropy,
    log_loss,
    noisy_smooth_l1,
    poisson_loss,
)
from otpdag.core.mechanisms import BernoulliTable, PoissonTable, Table
from otpdag.models.hmm.sequences import Sequences


class Emission(ABC):
    """An exponential family: log p(x | k) = Σ_d x_d natural[k, d] − log_partition(natural[k, d]) + base(x)."""

    table: type[Table]
    cost: Cost
    pseudo_count: float  # observations at the data's mean that smooth each state
    paper_averages_cost: bool
    paper_width: int
    start_blur: float  # the share of the overall mean in a state's first mean
    start_windows: tuple[int, ...]  # moving averages that successive starts cluster

    @abstractmethod
    def log_partition(self, natural: Tensor) -> Tensor: ...

    @abstractmethod
    def to_natural(self, mean: Tensor) -> Tensor: ...

    @abstractmethod
    def paper_cost(self, tau: float) -> Cost: ...

    @abstractmethod
    def paper_start(self, shape: tuple[int, int]) -> Tensor: ...

    @abstractmethod
    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor:
        """The prior of `map` (Appendix C.2)."""

    @abstractmethod
    def stabilised(self, values: np.ndarray) -> np.ndarray:
        """Values on a scale where the noise is about even, for clustering."""

    @abstractmethod
    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def log_base(self, sequences: Sequences) -> Tensor | float:
        return 0.0

    def log_kernel(self, natural: Tensor, sequences: Sequences) -> Tensor:
        """log p(xₜ | k) less its base measure, with missing features marginalised: (T, K)."""
        return (sequences.values @ natural.T).addmm_(sequences.seen, self.log_partition(natural).T, alpha=-1)


class PoissonEmission(Emission):
    table, cost = PoissonTable, staticmethod(poisson_loss)
    pseudo_count, paper_averages_cost, paper_width = 1e-3, False, 64
    start_blur, start_windows = 0.0, (1, 5, 25, 9)

    def log_partition(self, natural: Tensor) -> Tensor:
        return natural.exp()

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(1e-12).log()

    def log_base(self, sequences: Sequences) -> Tensor:
        return -(sequences.values + 1).lgamma().sum()

    def paper_cost(self, tau: float) -> Cost:
        return noisy_smooth_l1

    def paper_start(self, shape: tuple[int, int]) -> Tensor:
        return 4 + torch.randn(shape, dtype=torch.float64)

    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor:
        return LogNormal(5.0, 5.0, validate_args=False).log_prob(natural.exp()).sum()

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(values + 3 / 8)

    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(means)


class BernoulliEmission(Emission):
    table, cost = BernoulliTable, staticmethod(log_loss)
    pseudo_count, paper_averages_cost, paper_width = 1.0, True, 128
    start_blur, start_windows = 0.3, (1,)

    def log_partition(self, natural: Tensor) -> Tensor:
        return F.softplus(natural, threshold=40)

    def to_natural(self, mean: Tensor) -> Tensor:
        return mean.logit(1e-12)

    def paper_cost(self, tau: float) -> Cost:
        return partial(concrete_binary_cross_entropy, tau=tau)

    def paper_start(self, shape: tuple[int, int]) -> Tensor:
        return torch.randn(shape, dtype=torch.float64)

    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor:
        """Beta(0.1, 0.9) and Dirichlet as densities over logits; on the simplex they have no maximum."""
        notes = 0.1 * F.logsigmoid(natural) + 0.9 * F.logsigmoid(-natural)
        return notes.sum() + (sticky_concentration(len(natural)).to(natural) * log_transition).sum()

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        return values

    def sample(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, means)


def sticky_concentration(n_states: int) -> Tensor:
    """The paper's Dirichlet prior on transitions: 1 to stay, 0.1 to move."""
    return 0.1 + 0.9 * torch.eye(n_states, dtype=torch.float64)
