"""Reconstruction costs c(x, ψ(parents, noise)).

A cost is a function f(value, distribution). It returns one number for each observation, in the shape of
`distribution.log_prob(value)`. A categorical value is an index, or weights on the categories along a last axis.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from otpdag.core.relaxations import binary_concrete_logits, continuous_draw, gumbel_logits

Cost = Callable[[Tensor, Any], Tensor]


def log_loss(value: Tensor, distribution: Distribution) -> Tensor:
    """Negative log-likelihood."""
    if isinstance(distribution, Categorical) and value.is_floating_point():
        return -(value * distribution.logits).sum(-1)
    return -distribution.log_prob(value)


def squared_error(value: Tensor, distribution: Distribution) -> Tensor:
    """The squared distance to the distribution's mean."""
    if isinstance(distribution, Categorical):
        point = value if value.is_floating_point() else F.one_hot(value, distribution.probs.shape[-1])
        return (point - distribution.probs).square().sum(-1)
    return _per_event((_filled(value, distribution) - distribution.mean).square(), distribution)


def word_cross_entropy(value: Tensor, distribution: Categorical) -> Tensor:
    """Binary cross-entropy of each word's presence, averaged over the vocabulary (C.1)."""
    return _WordCrossEntropy.apply(value, distribution.probs)


class _WordCrossEntropy(torch.autograd.Function):
    """`F.binary_cross_entropy` takes four times as long on a CPU, and would need tokens as one-hot rows."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, probs: Tensor) -> Tensor:
        absent, n_words = (1 - probs).clamp_min_(1e-7), probs.shape[-1]
        # Probabilities that sum to 1 cannot make this product underflow.
        total, own_absent = absent.prod(-1).log(), absent
        if not value.is_floating_point():
            value = value.unsqueeze(-1)
            probs, own_absent = probs.gather(-1, value), absent.gather(-1, value)
        odds = probs.clamp_min(1e-30).div_(own_absent)
        ctx.save_for_backward(value, absent, own_absent, odds)
        return (total + (odds.log() * value if value.is_floating_point() else odds.log()).sum(-1)) / -n_words

    @staticmethod
    def backward(ctx: Any, to_costs: Tensor) -> tuple[None, Tensor]:
        value, absent, own_absent, odds = ctx.saved_tensors
        scale = to_costs.unsqueeze(-1) / absent.shape[-1]
        if value.is_floating_point():
            return None, (1 - value).addcdiv_(value, odds, value=-1).mul(scale).div_(absent)
        return None, (scale / absent).scatter_(-1, value, -scale / (odds * own_absent))


def noisy_cost(value: Tensor, distribution: Distribution, tau: float = 1.0) -> Tensor:
    """Algorithm 1's cost against one reparameterised draw: cross-entropy if that is Concrete, else smooth L1."""
    if isinstance(distribution, Bernoulli):
        logits = binary_concrete_logits(distribution.logits, tau)
        return F.softplus(logits) - value * logits
    if isinstance(distribution, Categorical):
        if value.is_floating_point():
            return word_cross_entropy(
                value, Categorical(logits=gumbel_logits(distribution.logits, tau), validate_args=False)
            )
        logits = distribution.logits if distribution.batch_shape else distribution.logits.expand(*value.shape, -1)
        return log_loss(value, Categorical(logits=gumbel_logits(logits, tau), validate_args=False))
    if not isinstance(distribution, Distribution):  # a stand-in that only has a cost of its own
        return log_loss(value, distribution)
    draw, value = torch.broadcast_tensors(continuous_draw(distribution, value.shape), _filled(value, distribution))
    return _per_event(F.smooth_l1_loss(draw, value.to(draw.dtype), reduction="none"), distribution)


def _filled(value: Tensor, distribution: Distribution) -> Tensor:
    """Replace each missing entry of a vector by its mean, so that it adds no gradient."""
    return torch.where(value.isnan(), distribution.mean.detach(), value) if distribution.event_shape else value


def _per_event(costs: Tensor, distribution: Distribution) -> Tensor:
    return costs.sum(-1) if distribution.event_shape else costs


COSTS: dict[str, Cost] = {"log_likelihood": log_loss, "squared_error": squared_error, "noisy": noisy_cost}
