"""A hidden Markov chain as one Pyro site, and a backward map for it that does not loop over the steps.

The backward map is a Gaussian with a tridiagonal precision, as in a structured VAE (Johnson et al. 2016). It is sampled
by cyclic reduction.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import Normal, constraints

# Up to this many steps, a dense Cholesky factorisation is faster than another round of cyclic reduction.
_MAX_DENSE_STEPS = 64


class MarkovChain(TorchDistribution):
    """A Pyro distribution over paths of real numbers, whose density takes all steps at once.

    Parameters
    ----------
    start : Tensor or float
        The state before the first step. It may be a parameter or a hidden site.
    transition : callable
        From a tensor of states to the distribution of the states that follow, such as a Normal or a StudentT.
        It is the same at every step.
    n_steps : int
        The length of a path.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> from otpdag import MarkovChain
    >>> chain = MarkovChain(0.0, lambda state: dist.Normal(0.9 * state, 1.0), n_steps=50)
    >>> chain.sample().shape
    torch.Size([50])
    """

    support = constraints.real_vector

    def __init__(self, start: Any, transition: Callable[[Tensor], Any], n_steps: int) -> None:
        self.start, self.transition = torch.as_tensor(start).reshape(1), transition
        super().__init__(event_shape=torch.Size([n_steps]), validate_args=False)

    def next_steps(self, path: Tensor) -> Any:
        """The distribution of each step, given the one before it on this path."""
        return self.transition(torch.cat([self.start.to(path), path[:-1]]))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.next_steps(value).log_prob(value).sum()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        state = self.start.expand(*sample_shape, 1)
        return torch.cat([state := self.transition(state).sample() for _ in range(self.event_shape[0])], -1)


def gaussian_path(chain: MarkovChain, around: Tensor, precision: Tensor, linear: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a path h from the chain times exp(linear × h − precision × h² / 2) at each step, with its log-density.

    The transition is linearised between the two states `around`.
    """
    step = chain.transition(around)
    slope, step_precision = step.loc.double().diff() / around.diff(), step.scale.double().mean() ** -2
    shift = step.loc[0] - slope * around[0]
    off_diagonal = -slope * step_precision * _next(torch.ones_like(linear))
    linear = (
        linear
        + (step_precision + off_diagonal) * shift
        + F.pad(step_precision * slope * chain.start.to(linear), (0, len(linear) - 1))
    )
    noise = torch.randn_like(linear)
    path, half_log_det = _tridiagonal_draw(
        precision + step_precision - slope * off_diagonal, off_diagonal, linear, noise
    )
    return path.to(around), (half_log_det + Normal(0, 1).log_prob(noise).sum()).to(around)


def _next(values: Tensor) -> Tensor:
    return F.pad(values[1:], (0, 1))


def _tridiagonal_draw(diagonal: Tensor, off_diagonal: Tensor, linear: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw from N(Q⁻¹ linear, Q⁻¹), and ½ log |Q|, by cyclic reduction. `off_diagonal[t]` is Q[t, t + 1]."""
    if len(linear) <= _MAX_DENSE_STEPS:
        root = torch.linalg.cholesky_ex(diagonal.diag() + off_diagonal[:-1].diag(1) + off_diagonal[:-1].diag(-1)).L
        return torch.cholesky_solve((linear + root @ noise)[:, None], root)[:, 0], root.diag().log().sum()
    padded = F.pad(torch.stack([diagonal, off_diagonal, linear, noise]), (0, len(linear) % 2))
    (even, left, even_linear, even_noise), (odd, right, odd_linear, odd_noise) = padded[:, ::2], padded[:, 1::2]
    odd = odd + (odd == 0)  # the padding becomes an independent step
    evens, half_log_det = _tridiagonal_draw(
        even - left**2 / odd - (right**2 / odd).roll(1),  # the last of `right` is 0, so nothing wraps around
        -left * right / odd,
        even_linear - left * odd_linear / odd - (right * odd_linear / odd).roll(1),
        even_noise,
    )
    odds = (odd_linear - left * evens - right * _next(evens)) / odd + odd_noise / odd.sqrt()
    return torch.stack([evens, odds], 1).flatten()[: len(linear)], half_log_det + odd.log().sum() / 2
