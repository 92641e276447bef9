"""Vector quantisation: the search for a latent's nearest code, and codebooks that follow online k-means.

Gradients pass through the quantisation by the straight-through estimator (Bengio et al. 2013).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.ranks import from_first_rank, mean_over_ranks
from otpdag.fit.clustering import cluster
from otpdag.images.networks import CODE_SIZE

# The weight of a batch in the moving averages. A larger one keeps up with the encoder better, but is noisier.
_RATE = 0.1
# A code is restarted when its usage falls below this fraction of 1 / K. A larger one keeps more codes in use, but also
# discards rare codes that are useful.
_DEAD_SHARE = 0.125


def copy_gradient(latents: Tensor, quantised: Tensor) -> Tensor:
    """The value of `quantised` with the gradient of `latents` (the straight-through estimator)."""
    return latents + (quantised - latents).detach()


@torch.no_grad()
def nearest(latents: Tensor, means: Tensor, potential: Tensor | float = 0.0) -> Tensor:
    """argmin ‖z − μ‖² − potential, in float32. Shapes: (..., D), (K, D), (K,) -> (...)."""
    with torch.autocast("cuda" if latents.is_cuda else "cpu", enabled=False):
        origin = means.mean(0)
        points, centred = latents.flatten(0, -2) - origin, means - origin
        scores = torch.addmm(potential - centred.square().sum(-1), points, centred.T, alpha=2)
    return scores.max(-1).indices.view(latents.shape[:-1])


@torch.no_grad()
def nearest_mahalanobis(latents: Tensor, means: Tensor, log_variances: Tensor) -> Tensor:
    """argmin (z − μ)ᵀ Σ⁻¹ (z − μ) for diagonal Σ. Shapes: (..., D), (K, D), (K, D) -> (...)."""
    points, means, precisions = latents.flatten(0, -2).double(), means.double(), (-log_variances.double()).exp()
    norms = points.square() @ precisions.T + (means.square() * precisions).sum(-1)
    # The expanded square loses its digits at tiny variances. So it only gives lower bounds, which select a few
    # candidates for the exact distance.
    lower_bounds = norms * (1 - 1e-13) - 2 * points @ (means * precisions).T
    shortlist = lower_bounds.topk(min(4, len(means)), largest=False).indices
    distances = ((points.unsqueeze(1) - means[shortlist]).square() * precisions[shortlist]).sum(-1)
    return shortlist.gather(1, distances.argmin(-1, keepdim=True)).view(latents.shape[:-1])


def small_means(n_codes: int) -> nn.Parameter:
    """VQ-VAE's initial codebook, which is uniform in ±1 / K."""
    return nn.Parameter(torch.empty(n_codes, CODE_SIZE).uniform_(-1 / n_codes, 1 / n_codes))


def starting_means(n_codes: int, sample: Tensor | None) -> Tensor:
    """From k-means on `sample` (n, D), or at random without one."""
    means = small_means(n_codes).detach()
    if sample is None:
        return means
    members = torch.from_numpy(cluster(sample.numpy(), n_codes, int(torch.randint(2**31, ())))).float()
    return torch.where(members.any(0).unsqueeze(-1), F.normalize(members.T, p=1) @ sample, means)


class Centroids(nn.Module):
    """Codes that follow the moving average of their latents, and move to a latent when they fall out of use."""

    means: Tensor
    shares: Tensor

    def __init__(self, n_codes: int, sample: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("means", starting_means(n_codes, sample))
        self.register_buffer("shares", torch.full((n_codes,), 1 / n_codes))

    @torch.no_grad()
    def update(self, latents: Tensor, codes: Tensor, replacements: Tensor) -> None:
        """One step of the moving averages. Shapes: (n, D), (n,), and (K, D) for where each unused code restarts."""
        weights = latents.new_full((len(codes),), 1 / len(codes))
        shares = mean_over_ranks(torch.zeros_like(self.shares).index_add_(0, codes, weights))
        totals = mean_over_ranks(torch.zeros_like(self.means).index_add_(0, codes, latents / len(codes)))
        self.shares.lerp_(shares, _RATE)
        self.means += _RATE * (totals - shares.unsqueeze(-1) * self.means) / self.shares.unsqueeze(-1)
        dead = self.shares < _DEAD_SHARE / len(shares)
        self.means.copy_(torch.where(dead.unsqueeze(-1), from_first_rank(replacements), self.means))
        self.shares.masked_fill_(dead, 0.5 / len(shares))
