"""What all transport solvers share: their result, the check of their inputs, and the gradient of their value."""

from dataclasses import dataclass

import torch
from torch import Tensor


class TransportError(RuntimeError):
    """A solver could not reach its answer."""


@dataclass(frozen=True)
class Solution:
    """`value` (...) is differentiable in the cost and both weights; `plan` (..., n, m) is constant."""

    value: Tensor
    plan: Tensor


def checked_marginals(cost: Tensor, source: Tensor | None, target: Tensor | None) -> tuple[Tensor, Tensor]:
    """Both weights in float64, summing to exactly 1, and uniform where not given."""
    if not cost.isfinite().all():
        raise TransportError("The cost matrix holds NaN or infinite entries.")

    def checked(weights: Tensor | None, shape: torch.Size) -> Tensor:
        if weights is None:
            return torch.full(shape, 1 / shape[-1], dtype=torch.float64, device=cost.device)
        total = weights.double().sum(-1, keepdim=True)
        if weights.shape[-1] != shape[-1] or not ((weights >= 0).all() and ((total - 1).abs() < 1e-3).all()):
            raise TransportError(f"Expected {shape[-1]} non-negative weights that sum to 1.")
        return (weights / total).expand(shape)

    return checked(source, cost.shape[:-1]), checked(target, cost.mT.shape[:-1])


def envelope(value: Tensor, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    """`value`, carrying a known gradient for each (input, gradient) pair (Danskin's theorem)."""
    for variable, gradient in pairs:
        linear = (variable * gradient).reshape(*value.shape, -1).sum(-1)
        value = value + (linear - linear.detach())
    return value
