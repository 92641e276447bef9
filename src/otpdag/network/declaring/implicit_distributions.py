"""Stand-ins for a torch distribution, where a user's mechanism only draws or gives several columns at once.

Draws are scored by a kernel density estimate, as in simulated maximum likelihood (Diggle & Gratton 1984), or by the
energy score (Gneiting & Raftery 2007).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from otpdag.core.seeding import seeded

# The kernel's bandwidth, in standard deviations of the draws. A wide one biases a score. In training a narrow one does
# more harm, since the spaces between the draws then inflate the learned noise.
_TRAINING_BLUR, _SCORING_BLUR = 1.0, 0.3
# What is added to the bandwidth, so that a mechanism without noise has one: in the column's scale, and in counts.
_LEAST_BLUR, _LEAST_COUNT_BLUR = 0.02, 0.4


class Simulated(Distribution):
    """A distribution that is known only by its draws ψ(parents, u), of shape (draws, ..., columns).

    `log_prob` takes the value of the last column, and `earlier` holds those of the others. It returns minus the
    entropic cost of moving that point onto the draws at squared distance, which extends the backward map to the noise
    u. That blurs the distribution by a Gaussian kernel. Training blurs the data by the same kernel, so that the true
    parameters remain the optimum.

    With `direct`, every parent is observed and there is no posterior to weigh. Training then descends the energy score,
    which needs no kernel. It is the debiased entropic cost at Euclidean distance, in the limit of large ε.
    """

    def __init__(self, draws: Tensor, earlier: Sequence[Tensor], training: bool, direct: bool, counts: bool) -> None:
        super().__init__(draws.shape[1:-1], validate_args=False)
        self.draws, self.earlier, self.training, self.counts = draws, earlier, training, counts
        self.spread = draws.detach().std(0)
        self.direct = direct and training and torch.is_grad_enabled()

    has_rsample = True

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        last = self.draws[..., -1]
        return last[torch.randint(len(last), sample_shape, device=last.device)] if sample_shape else last[0]

    @property
    def mean(self) -> Tensor:
        return self.draws[..., -1].mean(0)

    @property
    def variance(self) -> Tensor:
        return self.draws[..., -1].var(0)

    def log_prob(self, value: Tensor) -> Tensor:
        point = _joined(self.earlier, value)
        draws = self.draws.view(len(self.draws), *(1,) * (point.ndim + 1 - self.draws.ndim), *self.draws.shape[1:])
        if self.direct:
            point, draws = point.asinh(), draws.asinh()
            return _distance(draws, draws.roll(1, 0)).mean(0) / 2 - _distance(draws, point).mean(0)
        width = (_TRAINING_BLUR if self.training else _SCORING_BLUR) * self.spread
        width = width + (_LEAST_COUNT_BLUR if self.counts else _LEAST_BLUR)
        if self.training:
            point = point + width * torch.randn_like(point)
        cost = ((point - draws) / width).square().sum(-1) / 2
        return (-cost).logsumexp(0) - (width * math.sqrt(2 * math.pi)).log().sum(-1) - math.log(len(draws))


class Differenced:
    """Gives simulated counts a gradient, by a finite difference of two runs on the same random numbers.

    All parameters are perturbed at once, as in simultaneous perturbation stochastic approximation (Spall 1992).
    """

    def __init__(
        self, make: Callable[[dict[str, Tensor]], Simulated], perturbations: Mapping[str, tuple[Tensor, Tensor]]
    ) -> None:
        self.perturbations, self.seed, self.distributions = perturbations, int(torch.randint(2**31, ())), []
        for sign in (1, -1):
            with seeded(self.seed):
                self.distributions.append(
                    make({name: parameter.detach() + sign * step for name, (parameter, step) in perturbations.items()})
                )
        self.batch_shape = self.distributions[0].batch_shape

    def log_prob(self, value: Tensor) -> Tensor:
        log_probs = []
        for distribution in self.distributions:
            distribution.spread = self.distributions[
                0
            ].spread  # a kernel that followed the perturbation would pass for its effect
            with seeded(self.seed):
                log_probs.append(distribution.log_prob(value))
        moved = sum(((parameter - parameter.detach()) / step).sum() for parameter, step in self.perturbations.values())
        return (log_probs[0] + log_probs[1]) / 2 + moved * (log_probs[0] - log_probs[1]).detach() / 2


class Joint:
    """A user's distribution of several columns, as a function of the last one, in standardised units."""

    def __init__(self, distribution: Any, earlier: Sequence[Tensor], centre: Tensor, scale: Tensor) -> None:
        self.distribution, self.earlier, self.centre, self.scale, self.batch_shape = (
            distribution,
            earlier,
            centre,
            scale,
            distribution.batch_shape,
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            self.distribution.log_prob(_joined(self.earlier, value) * self.scale + self.centre) + self.scale.log().sum()
        )


def _joined(earlier: Sequence[Tensor], last: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*earlier, last), -1)


def _distance(points: Tensor, others: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points - others, dim=-1)
