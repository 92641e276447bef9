"""Starting parameters, shared by every method but `otp_paper`."""

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from otpdag.families import Family
from otpdag.models.clustering import cluster
from otpdag.models.hmm.sequences import Sequences

_MAX_CLUSTERED = 5000


def starting_means(
    family: Family, sequences: Sequences, n_states: int, rng: np.random.Generator, window: int
) -> tuple[Tensor, Tensor]:
    """Emission means (K, features) and transitions (K, K), from k-means on a moving average."""
    values, seen = sequences.values.numpy(), sequences.seen.numpy()
    overall = sequences.means().numpy()
    smoothed = uniform_filter1d(np.where(seen > 0, values, overall), window, axis=0).clip(0)
    steps = rng.permutation(len(values))[:_MAX_CLUSTERED]
    members = cluster(family.stabilised(smoothed[steps]), n_states, int(rng.integers(2**31)))
    sizes = members.sum(0)[:, None]
    blur = family.start_blur * sizes + 0.1
    means = (members.T @ smoothed[steps] + blur * overall) / (sizes + blur)
    stay = max(0.5, 1 - 1 / window)
    return _jittered(means, rng, 0.01), stay * torch.eye(n_states).double() + (1 - stay) / n_states


def random_means(sequences: Sequences, n_states: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The data's mean with noise, and random transitions."""
    overall = sequences.means().expand(n_states, -1).numpy()
    return _jittered(overall, rng, 0.5), torch.tensor(rng.dirichlet(np.ones(n_states), n_states))


def _jittered(means: np.ndarray, rng: np.random.Generator, spread: float) -> Tensor:
    """Only downwards, so that probabilities stay below 1."""
    return torch.tensor(means * np.exp(-spread * np.abs(rng.normal(size=means.shape))))
