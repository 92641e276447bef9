"""Divergences D(φ#P_data, P_model) for the push-forward term.

A divergence is a function of two samples of shape (n, d), and returns a scalar. The built-in ones are the Wasserstein
distance, the Sinkhorn divergence (Genevay, Peyré & Cuturi 2018), the sliced Wasserstein distance (Rabin et al. 2011),
the maximum mean discrepancy (Gretton et al. 2012), and KL in both directions.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from otpdag.core.coupling import Constraint
from otpdag.errors import InputError
from otpdag.ot.exact import solve_on_device
from otpdag.ot.ground import squared_distances
from otpdag.ot.line import sorted_transport
from otpdag.ot.sinkhorn import sinkhorn

Divergence = Callable[[Tensor, Tensor], Tensor]

# A divergence that compares every pair of rows takes a random sample of this many. More rows lessen its bias and noise,
# at a cost that is at least quadratic.
_MOST_ROWS = 256


def wasserstein(backward: Tensor, model: Tensor, ground_cost: Divergence = squared_distances) -> Tensor:
    """The transport cost, W₂² by default. Leading axes are a batch of problems."""
    if backward.shape[-1] == 1 and ground_cost is squared_distances:
        return sorted_transport(backward.squeeze(-1), model.squeeze(-1))
    return solve_on_device(ground_cost(*_few_rows(backward, model))).value


def debiased_sinkhorn(backward: Tensor, model: Tensor, blur: float = 0.1) -> Tensor:
    """The entropic cost, less half of each sample's cost to itself. Its ε is `blur` times the mean squared distance."""
    backward, model = _few_rows(backward, model)
    costs = squared_distances(torch.stack([backward, backward, model]), torch.stack([model, backward, model]))
    unit = costs[0].detach().mean().clamp_min(1e-12)
    between, *within = sinkhorn(costs / unit, epsilon=blur, tolerance=1e-3).value * unit
    return between - sum(within) / 2


def sliced_wasserstein(backward: Tensor, model: Tensor, n_directions: int = 64) -> Tensor:
    """The mean W₂² along random directions, times d, so that a shift costs what it does under `wasserstein`."""
    directions = F.normalize(backward.new_empty(n_directions, backward.shape[-1]).normal_(), dim=-1)
    return sorted_transport(directions @ backward.T, directions @ model.T).mean() * backward.shape[-1]


def mmd(backward: Tensor, model: Tensor) -> Tensor:
    """The squared maximum mean discrepancy, under Gaussian kernels of three widths about the samples' spread."""
    points = torch.cat(_few_rows(backward, model))
    distances = squared_distances(points, points)
    distances = distances / distances.detach().mean().clamp_min(1e-12)
    kernel = torch.stack([(-distances / width).exp() for width in (0.25, 1, 4)]).mean(0)
    signs = (2 - 4 * (torch.arange(len(points), device=points.device) >= len(points) // 2).to(points)) / len(points)
    return signs @ kernel @ signs


def kl(backward: Tensor, model: Tensor, categorical: bool = False) -> Tensor:
    """KL(backward ‖ model): the mean over paired rows of probabilities (Eq. 10), or between diagonal Gaussian fits."""
    if categorical:
        return categorical_kl(backward, model).mean()
    (ours, our_mean), (theirs, their_mean) = (torch.var_mean(sample, 0, correction=0) for sample in (backward, model))
    ratio = (ours + 1e-6) / (theirs + 1e-6)
    return (ratio - 1 - ratio.log() + (our_mean - their_mean).square() / (theirs + 1e-6)).sum() / 2


def reverse_kl(backward: Tensor, model: Tensor, categorical: bool = False) -> Tensor:
    """KL(model ‖ backward), as in the released code."""
    return kl(model, backward, categorical)


def categorical_kl(probs: Tensor, reference: Tensor) -> Tensor:
    """KL along the last axis."""
    return (probs * (probs.clamp_min(1e-30).log() - reference.clamp_min(1e-30).log())).sum(-1)


def measure(constraint: Constraint, divergence: Divergence) -> Tensor:
    """A constraint's weight times its divergence, averaged over its pairs of samples."""
    if constraint.backward.ndim == 3:
        if divergence is wasserstein:
            return constraint.weight * wasserstein(constraint.backward, constraint.model).mean()
        pairs = zip(constraint.backward, constraint.model, strict=True)
        return torch.stack([measure(Constraint(*pair, constraint.weight), divergence) for pair in pairs]).mean()
    options = {"categorical": constraint.categorical} if divergence in (kl, reverse_kl) else {}
    value = divergence(constraint.backward, constraint.model, **options)
    if not isinstance(value, Tensor) or value.ndim:
        raise InputError(f"divergence must return a scalar tensor, not {getattr(value, 'shape', type(value))}.")
    return constraint.weight * value


def _few_rows(backward: Tensor, model: Tensor) -> tuple[Tensor, Tensor]:
    if backward.shape[-2] <= _MOST_ROWS:
        return backward, model
    rows = torch.randperm(backward.shape[-2], device=backward.device)[:_MOST_ROWS]
    return backward[..., rows, :], model[..., rows, :]


DIVERGENCES: dict[str, Divergence] = {
    "wasserstein": wasserstein,
    "sinkhorn": debiased_sinkhorn,
    "sliced": sliced_wasserstein,
    "mmd": mmd,
    "kl": kl,
    "reverse_kl": reverse_kl,
}
