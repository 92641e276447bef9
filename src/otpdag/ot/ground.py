"""Ground costs: matrices of the cost of moving each point of one set to each point of another."""

from torch import Tensor


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """Shapes: (..., n, D), (..., m, D) -> (..., n, m)."""
    origin = others.detach().mean(-2, keepdim=True)  # the expansion below loses digits far from 0
    points, others = points - origin, others - origin
    norms = points.square().sum(-1).unsqueeze(-1) + others.square().sum(-1).unsqueeze(-2)
    return (norms - 2 * points @ others.mT).clamp_min(0)


def reverse_kl(points: Tensor, others: Tensor) -> Tensor:
    """KL(other ‖ point) between probability vectors, divided by K. Shapes: (n, K), (m, K) -> (n, m)."""
    log_points, log_others = points.clamp_min(1e-30).log(), others.clamp_min(1e-30).log()
    return ((others * log_others).sum(-1) - log_points @ others.mT) / points.shape[-1]
