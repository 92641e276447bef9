"""Divergences D(φ#P_data, P_model): how far a backward map is from its push-forward constraint."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from otpdag.core.costs import squared_distances
from otpdag.core.ranks import mean_over_ranks
from otpdag.transport.exact import exact
from otpdag.transport.line import sorted_transport
from otpdag.transport.sinkhorn import scaling_step

GroundCost = Callable[[Tensor, Tensor], Tensor]


def categorical_kl(probs: Tensor, log_reference: Tensor) -> Tensor:
    """KL along the last axis."""
    return (probs * (probs.clamp_min(1e-30).log() - log_reference)).sum(-1)


def wasserstein(backward: Tensor, forward: Tensor, ground_cost: GroundCost = squared_distances) -> Tensor:
    """Exact transport cost between two equally large samples. Shapes: (..., n, D) twice -> (...)."""
    if backward.shape[-1] == 1 and ground_cost is squared_distances:
        return sorted_transport(backward.squeeze(-1), forward.squeeze(-1))
    return exact(ground_cost(backward, forward)).value


class Balance(nn.Module):
    """The constraint that a discrete hidden node uses its states evenly, held softly by η KL.

    `potential` is the constraint's dual variable: a backward map subtracts it from each state's cost.
    One Sinkhorn update per training step tracks it, since the model moves little between steps.
    """

    potential: Tensor

    def __init__(self, n_states: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("potential", torch.zeros(n_states, dtype=dtype))

    def forward(self, usage: Tensor) -> Tensor:
        return categorical_kl(usage, torch.full_like(usage, 1 / len(usage)).log())

    def update(self, usage: Tensor, eta: float, epsilon: float, damping: float = 1.0) -> None:
        usage = mean_over_ranks(usage.detach())
        updated = scaling_step(self.potential, usage, torch.full_like(usage, 1 / len(usage)), eta, epsilon)
        self.potential.lerp_(updated, damping if eta > 0 else 1.0)
