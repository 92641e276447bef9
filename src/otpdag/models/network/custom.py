"""A user's own module as a mechanism, with or without a likelihood."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import AffineTransform, Bernoulli, Categorical, Distribution, TransformedDistribution

from otpdag.errors import InputError
from otpdag.families.base import Variable
from otpdag.models.network.dag import Declaration

N_DRAWS = 128
# In units of the draws' spread. With a narrow kernel, gaps between the draws would inflate the learned noise.
_TRAINING_BLUR, _SCORING_BLUR = 1.0, 0.3
_LEAST_BLUR = 0.02  # of the column's spread, for a mechanism without noise


class Simulated(Distribution):
    """A law known only by draws ψ(parents, u), (draws, ...).

    In place of a likelihood, `log_prob` is minus the entropic cost of moving a value onto the draws at
    squared distance: the backward map extended to the noise u. That blurs the law by a Gaussian kernel,
    so training blurs the data by the same kernel, which leaves the true parameters the optimum.
    """

    def __init__(self, draws: Tensor, blur_data: bool) -> None:
        super().__init__(draws.shape[1:], validate_args=False)
        self.draws, self.blur_data = draws, blur_data

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.draws[0]

    def log_prob(self, value: Tensor) -> Tensor:
        width = (_TRAINING_BLUR if self.blur_data else _SCORING_BLUR) * self.draws.detach().std(0) + _LEAST_BLUR
        if self.blur_data:
            value = value + width * torch.randn_like(value)
        cost = ((value - self.draws) / width).square() / 2
        return (-cost).logsumexp(0) - (width * len(self.draws) * math.sqrt(2 * math.pi)).log()


class Custom(nn.Module):
    """Gives a copy of the user's module its parents in the user's units, and standardises its answer."""

    def __init__(self, declared: Declaration, variable: Variable, parents: list[tuple[Declaration, Variable]]) -> None:
        super().__init__()
        assert declared.mechanism is not None
        self.module = deepcopy(declared.mechanism).double()
        self.variable, self.parents, self.real = variable, parents, declared.family.support == "reals"
        probe = [torch.zeros(2, dtype=torch.long if each.size else torch.float64) for _, each in parents]
        answer = self.module(*self._arguments(probe, ()))
        self.simulates = isinstance(answer, Tensor)
        if not (isinstance(answer, Distribution) or (self.simulates and self.real and answer.shape == (2,))):
            raise InputError(
                f"The mechanism of {declared.node.name!r} must return a torch distribution or, for a Normal "
                "node with parents, one draw for each value of its parents."
            )

    def forward(self, *parents: Tensor) -> Distribution:
        centre, scale = self.variable.centre, self.variable.scale
        if self.simulates:
            return Simulated((self.module(*self._arguments(parents, (N_DRAWS,))) - centre) / scale, self.training)
        law = self.module(*self._arguments(parents, ()))
        if isinstance(law, Bernoulli):
            return Categorical(logits=torch.stack([torch.zeros_like(law.logits), law.logits], -1))
        return TransformedDistribution(law, AffineTransform(-centre / scale, 1 / scale)) if self.real else law

    def _arguments(self, parents: Any, leading: tuple[int, ...]) -> list[Tensor]:
        """Tensors of one shape; a Categorical parent is one-hot along a further last axis."""
        points = []
        for value, (declared, variable) in zip(parents, self.parents, strict=True):
            if not variable.size:
                points.append((value * variable.scale + variable.centre).unsqueeze(-1))
                continue
            point = value if value.is_floating_point() else nn.functional.one_hot(value, variable.size).double()
            points.append(point[..., 1:] if declared.family.support == "bits" else point)
        shape = (*leading, *torch.broadcast_shapes(*(point.shape[:-1] for point in points)))
        return [
            point.expand(*shape, -1) if declared.family.support == "labels" else point[..., 0].expand(shape)
            for point, (declared, _) in zip(points, self.parents, strict=True)
        ]
