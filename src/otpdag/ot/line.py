"""Optimal transport on the real line, where sorting gives the plan (Peyré and Cuturi 2019, Section 2.6)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.ot.problem import TransportError


def sorted_transport(source: Tensor, target: Tensor, power: float = 2) -> Tensor:
    """Wₚᵖ between equally large samples, whose leading axes broadcast. Shapes: (..., n), (..., n) -> (...)."""
    if source.shape[-1] != target.shape[-1]:
        raise TransportError(f"Samples of {source.shape[-1]} and {target.shape[-1]} points cannot be paired.")
    return (_sorted(source) - _sorted(target)).abs().pow(power).mean(-1)


def transport_to_draws(data: Tensor, draws: Tensor, log_probs: Tensor) -> Tensor:
    """The mean W₁ between rows of `data` (lines, n) and rows of `draws` (lines, a multiple of n).

    It is also differentiable through `log_probs`, for draws that are not reparameterised. That part of the gradient is
    a score-function estimate, in which the cost of a draw is the dual potential at the draw.
    """
    order = torch.from_numpy(draws.detach().numpy().argsort()) if draws.is_cpu else draws.argsort()
    sorted_draws, sorted_data = (
        draws.gather(-1, order),
        _sorted(data).repeat_interleave(draws.shape[-1] // data.shape[-1], -1),
    )
    cost = (sorted_draws - sorted_data).abs().mean()
    if not log_probs.requires_grad:
        return cost
    partners, points = (sorted_data[:, 1:] + sorted_data[:, :-1]) / 2, sorted_draws.detach()
    increments = (points[:, 1:] - partners).abs() - (points[:, :-1] - partners).abs()
    potentials = torch.empty_like(points).scatter_(-1, order, F.pad(increments.cumsum(-1), (1, 0))).mean(0)
    return cost + ((potentials - potentials.mean()) * (log_probs - log_probs.detach())).mean()


def _sorted(sample: Tensor) -> Tensor:
    """Sort the last axis. On a CPU, NumPy is several times as fast as torch. On a GPU, a NaN shows up in the loss."""
    if not sample.is_cpu:
        return sample.sort().values
    values = sample.detach().to(torch.promote_types(sample.dtype, torch.float32)).numpy()
    if not np.isfinite(values).all():
        raise TransportError("A sample holds NaN or infinite values.")
    if sample.requires_grad:
        return sample.gather(-1, torch.from_numpy(values.argsort()))
    return torch.from_numpy(np.sort(values))
