"""A hidden chain in time as one site, and a backward map for it that does not loop over the steps."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import Normal, constraints

_MOST_DENSE = 64  # steps that a Cholesky factor takes sooner than another halving does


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


def gaussian_path(chain: MarkovChain, around: Tensor, precision: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
    """A draw and its log-density, from the chain times exp(pull × h − precision × h² / 2) at each step.

    That is the posterior of a structured VAE (Johnson et al., 2016). The transition is made linear between the two
    states `around`.
    """
    step = chain.transition(around)
    slope, tie = step.loc.double().diff() / around.diff(), step.scale.double().mean() ** -2
    shift = step.loc[0] - slope * around[0]
    links = -slope * tie * _next(torch.ones_like(pull))
    pull = pull + (tie + links) * shift + F.pad(tie * slope * chain.start.to(pull), (0, len(pull) - 1))
    noise = torch.randn_like(pull)
    path, log_root = _tridiagonal_draw(precision + tie - slope * links, links, pull, noise)
    return path.to(around), (log_root + Normal(0, 1).log_prob(noise).sum()).to(around)


def _next(values: Tensor) -> Tensor:
    return F.pad(values[1:], (0, 1))


def _tridiagonal_draw(diagonal: Tensor, links: Tensor, pull: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw from N(Q⁻¹ pull, Q⁻¹), and ½ log |Q|, by cyclic reduction. `links[t]` is Q[t, t + 1]."""
    if len(pull) <= _MOST_DENSE:
        root = torch.linalg.cholesky_ex(diagonal.diag() + links[:-1].diag(1) + links[:-1].diag(-1)).L
        return torch.cholesky_solve((pull + root @ noise)[:, None], root)[:, 0], root.diag().log().sum()
    padded = F.pad(torch.stack([diagonal, links, pull, noise]), (0, len(pull) % 2))
    (even, left, even_pull, even_noise), (odd, right, odd_pull, odd_noise) = padded[:, ::2], padded[:, 1::2]
    odd = odd + (odd == 0)  # the padding is a step that stands alone
    evens, log_root = _tridiagonal_draw(
        even - left**2 / odd - (right**2 / odd).roll(1),  # the last link is 0, so nothing wraps around
        -left * right / odd,
        even_pull - left * odd_pull / odd - (right * odd_pull / odd).roll(1),
        even_noise,
    )
    odds = (odd_pull - left * evens - right * _next(evens)) / odd + odd_noise / odd.sqrt()
    return torch.stack([evens, odds], 1).flatten()[: len(pull)], log_root + odd.log().sum() / 2
