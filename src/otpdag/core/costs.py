"""Costs c(x, ψ(parents, noise)): an observed value against its mechanism's distribution."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, Normal, Poisson

from otpdag.core.relaxations import binary_concrete_logits, continuous_draw, gumbel_logits, gumbel_softmax

Cost = Callable[[Tensor, Any], Tensor]


def log_loss(value: Tensor, law: Distribution) -> Tensor:
    """Negative log-likelihood. A categorical value may be a point of the simplex."""
    if isinstance(law, Categorical) and value.is_floating_point():
        return -(value * law.logits).sum(-1)
    return -law.log_prob(value)


def poisson_loss(value: Tensor, law: Poisson) -> Tensor:
    """Negative log-likelihood less log x!, which leaves it linear in x."""
    return law.rate - value * law.rate.log()


def squared_error(value: Tensor, law: Normal) -> Tensor:
    return (value - law.mean).square()


def noisy_smooth_l1(value: Tensor, law: Distribution) -> Tensor:
    """Smooth L1 distance to one reparameterised draw (C.2)."""
    draw = continuous_draw(law, value.shape)
    return F.smooth_l1_loss(draw, value.to(draw.dtype), reduction="none")


def concrete_binary_cross_entropy(value: Tensor, law: Bernoulli, tau: float) -> Tensor:
    """Cross-entropy of bits against a Bin-Concrete draw (C.2)."""
    return F.binary_cross_entropy_with_logits(binary_concrete_logits(law.logits, tau), value, reduction="none")


def concrete_cross_entropy(value: Tensor, law: Categorical, tau: float) -> Tensor:
    """Cross-entropy of indices (rows,) against a Cat-Concrete draw."""
    return F.cross_entropy(gumbel_logits(law.logits.expand(len(value), -1), tau), value, reduction="none")


def concrete_word_cross_entropy(value: Tensor, law: Categorical, tau: float) -> Tensor:
    """Binary cross-entropy of word frequencies against a Cat-Concrete draw, averaged over words (C.1)."""
    draw = gumbel_softmax(law.logits, tau).clamp(1e-12, 1 - 1e-7)
    return -(value * draw.log() + (1 - value) * (-draw).log1p()).mean(-1)


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """A ground cost. Shapes: (..., n, D), (..., m, D) -> (..., n, m)."""
    origin = others.detach().mean(-2, keepdim=True)  # far from the origin, the expansion below cancels
    points, others = points - origin, others - origin
    norms = points.square().sum(-1).unsqueeze(-1) + others.square().sum(-1).unsqueeze(-2)
    return (norms - 2 * points @ others.mT).clamp_min(0)


def kl_divergences(points: Tensor, others: Tensor) -> Tensor:
    """A ground cost on the simplex. Shapes: (n, K), (m, K) -> (n, m)."""
    log_points, log_others = points.clamp_min(1e-12).log(), others.clamp_min(1e-12).log()
    return (points * log_points).sum(-1, keepdim=True) - points @ log_others.mT
