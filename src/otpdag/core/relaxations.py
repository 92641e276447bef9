"""The paper's reparameterisations (Appendix C), which write draws as differentiable functions of noise.

Discrete draws use the Concrete, or Gumbel-softmax, relaxation (Maddison, Mnih & Teh 2017; Jang, Gu & Poole 2017).
Dirichlet draws use the Laplace approximation in the softmax basis (MacKay 1998).
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Distribution

from otpdag.errors import InputError


def gumbel_logits(logits: Tensor, tau: float) -> Tensor:
    """Logits of a Cat-Concrete draw, in at least float32: half precision overflows at small τ."""
    if not tau > 0:
        raise InputError(f"The temperature tau must be positive, not {tau}.")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).clamp(-1e4, 1e4)
    uniform = torch.rand_like(logits).clamp_min(torch.finfo(logits.dtype).tiny)
    return (logits - (-uniform.log()).log()) / tau


def gumbel_softmax(logits: Tensor, tau: float) -> Tensor:
    """A relaxed one-hot draw (Cat-Concrete). Shapes: (..., K) -> (..., K)."""
    return gumbel_logits(logits, tau).softmax(-1)


def one_hot_draw(logits: Tensor) -> Tensor:
    """An exact one-hot draw, with the gradient of its probabilities. Shapes: (..., K) -> (..., K)."""
    probs = logits.softmax(-1)
    return F.one_hot(gumbel_logits(logits.detach(), 1).argmax(-1), logits.shape[-1]) + (probs - probs.detach())


def binary_concrete_logits(logits: Tensor, tau: float) -> Tensor:
    """The logit of a relaxed Bernoulli draw (Bin-Concrete); its sigmoid is the draw."""
    return gumbel_logits(logits, tau) - gumbel_logits(torch.zeros_like(logits), tau)


def gaussian(mean: Tensor, variance: Tensor, shape: Sequence[int] = ()) -> Tensor:
    noise = mean.new_empty(shape or torch.broadcast_shapes(mean.shape, variance.shape)).normal_()
    return mean + variance.clamp_min(1e-20).sqrt() * noise


def continuous_draw(distribution: Distribution, shape: torch.Size) -> Tensor:
    """A differentiable draw, of `shape` if the distribution has no batch shape.

    A distribution of counts is replaced by the Gaussian with the same mean and variance.
    """
    if distribution.has_rsample:
        return distribution.rsample(() if distribution.batch_shape else shape)
    return gaussian(
        distribution.mean if distribution.batch_shape else distribution.mean.expand(shape), distribution.variance
    )


def laplace_moments(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of the Gaussian whose softmax approximates Dirichlet(α) (Eq. 8).

    Shapes: (..., K) -> (..., K), (..., K).
    """
    size = concentration.shape[-1]
    log, inverse = concentration.log(), concentration.reciprocal()
    return log - log.mean(-1, keepdim=True), inverse * (1 - 2 / size) + inverse.mean(-1, keepdim=True) / size


def released_laplace_moments(concentration: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Eq. 8 as the released code takes it: K is the length of the second axis, and the sum covers every axis.

    `concentration` is repeated to `shape`. The variance so grows with the batch: on ten bars it is 60, and not 9.
    """
    size, inverse = shape[1], concentration.reciprocal()
    return concentration.log(), inverse * (1 - 2 / size) + inverse.mean() * (math.prod(shape) / size**2)
