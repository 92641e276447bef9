"""The method `otp_paper` for images: the objective of the paper's Appendix C.3.

The authors' released code and their text differ, and each has a backward map here.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.divergences import categorical_kl
from otpdag.core.model import Model, Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.images.codebook import copy_gradient, nearest, nearest_mahalanobis
from otpdag.images.codec import Codec
from otpdag.images.model import ImageMap
from otpdag.images.networks import CODE_SIZE, to_pixels
from otpdag.ot.exact import solve_on_device
from otpdag.ot.ground import squared_distances
from otpdag.ot.problem import envelope

# The weight of KL(π ‖ uniform) within the push-forward term: η_r / η, at the paper's η_r = 1 and η = 0.001.
_UNIFORMITY = 1000.0
# Logarithms of kernel entries are raised to this, since a CPU is slow on numbers that underflow. It is low enough that
# the raised entries vanish in float32 sums.
_LOG_NEGLIGIBLE = -50.0


class GaussianCodes(nn.Module):
    """K Gaussians (μ, Σ), over which each of the M positions has its own weights π."""

    def __init__(self, means: Tensor, scale: float, n_positions: int) -> None:
        super().__init__()
        self.means = nn.Parameter(means)
        self.log_scales = nn.Parameter(torch.full_like(means, math.log(scale)))
        self.logits = nn.Parameter(torch.zeros(n_positions, len(means)))

    def forward(self, codes: Tensor) -> Tensor:
        means = F.embedding(codes, self.means)
        return means + F.embedding(codes, self.log_scales).exp() * torch.randn_like(means)


class _PaperMap(ImageMap, ABC):
    """The decoder reconstructs the image both from the latents and from their codes, and both errors count."""

    @abstractmethod
    def quantise(self, latents: Tensor, codes: GaussianCodes) -> Tensor: ...

    @abstractmethod
    def constrain(
        self, latents: Tensor, codes: GaussianCodes, to_codes: Tensor, unevenness: Tensor
    ) -> tuple[list[Constraint], Tensor]:
        """The mixture term's samples, and the weighted sum of the other two push-forward terms.

        `to_codes` is each position's transport cost to the codes, and `unevenness` is its weighted KL(π ‖ uniform).
        Shapes: latents (M, batch, D), to_codes (M,), unevenness (M,).
        """

    def forward(self, model: Model, images: Tensor, weights: Weights) -> Coupling:
        pixels, codes = to_pixels(images), model.mechanisms["μ"]
        latents = self.encoder(pixels)
        both = torch.cat([copy_gradient(latents, codes.means[self.quantise(latents, codes)]), latents])
        atoms = Atoms(pixels.repeat(2, 1, 1, 1), (both,), pixels.new_full((), 1 / pixels.numel()))
        with torch.autocast("cuda" if latents.is_cuda else "cpu", enabled=False):
            by_position, shares = latents.flatten(1, 2).transpose(0, 1), codes.logits.softmax(-1)
            to_codes = solve_on_device(squared_distances(by_position, codes.means), shares).value
            unevenness = _UNIFORMITY * categorical_kl(shares, torch.full_like(shares, 1 / shares.shape[1]))
            constraints, penalty = self.constrain(by_position, codes, to_codes, unevenness)
        return Coupling({"X": atoms}, constraints, penalty=penalty)


class ReleasedCodeMap(_PaperMap):
    """Euclidean quantisation. Positions are pooled against equally many draws of each Gaussian."""

    def quantise(self, latents: Tensor, codes: GaussianCodes) -> Tensor:
        return nearest(latents, codes.means)

    def constrain(
        self, latents: Tensor, codes: GaussianCodes, to_codes: Tensor, unevenness: Tensor
    ) -> tuple[list[Constraint], Tensor]:
        points, n_codes = latents.flatten(0, 1), len(codes.means)
        spread = torch.arange(len(points), device=points.device) * n_codes // len(points)
        picks = spread if len(points) >= n_codes else torch.randint_like(spread, n_codes)
        return [Constraint(points, codes(picks))], to_codes.sum() + unevenness.sum() / n_codes


class TextCodeMap(_PaperMap):
    """Mahalanobis quantisation. Each position is compared with its own mixture, and those terms are averaged."""

    def quantise(self, latents: Tensor, codes: GaussianCodes) -> Tensor:
        return nearest_mahalanobis(latents, codes.means, 2 * codes.log_scales)

    def constrain(
        self, latents: Tensor, codes: GaussianCodes, to_codes: Tensor, unevenness: Tensor
    ) -> tuple[list[Constraint], Tensor]:
        shares = codes.logits.softmax(-1)
        expected = (shares @ codes.means.detach()).unsqueeze(1)
        draws = codes(torch.multinomial(shares, latents.shape[1], replacement=True))
        mixtures = draws + (expected - expected.detach())  # the gradient is copied from each pick to π
        return [Constraint(latents, mixtures)], to_codes.mean() + unevenness.sum()

    def codec(self, model: Model) -> Codec:
        codes = model.mechanisms["μ"]
        return Codec(self.encoder, model.mechanisms["X"], codes.means, log_variances=2 * codes.log_scales)


class LinearCritics(nn.Module):
    """The released code's divergence: both semi-duals of entropic transport, each with a linear potential.

    Every call first takes five ascent steps on the potentials.
    """

    _EPSILON, _ASCENT_STEPS = 0.1, 5

    def __init__(self) -> None:
        super().__init__()
        slopes = torch.empty(2, CODE_SIZE).uniform_(-(CODE_SIZE**-0.5), CODE_SIZE**-0.5)
        self.slopes = nn.Parameter(slopes, requires_grad=False)
        self.adam = torch.optim.Adam([self.slopes], 1e-3, weight_decay=0.1, amsgrad=True)
        self._kernels = [torch.empty(0)] * 2
        self.saved_adam: dict[str, Any] | None = None

    def forward(self, backward: Tensor, model: Tensor) -> Tensor:
        with torch.autocast("cuda" if backward.is_cuda else "cpu", enabled=False):
            self._move_adam_to_device()
            sides, before = ((backward, model), (model, backward)), self.slopes.clone()
            with torch.no_grad():
                kernels = [self._kernel(index, *side) for index, side in enumerate(sides)]
                for _ in range(self._ASCENT_STEPS):
                    gradients = []
                    for (kernel, _), (_, others), change in zip(kernels, sides, self.slopes - before, strict=True):
                        tilt = (others @ change / self._EPSILON).exp()
                        reached = tilt * (kernel.T @ (kernel @ tilt).reciprocal()) / len(kernel)
                        gradients.append(others.T @ reached - others.mean(0))
                    self.slopes.grad = mean_over_ranks(torch.stack(gradients))
                    self.adam.step()
            first, second = (
                self._dual(*kernel, *side, slope, slope - old)
                for kernel, side, slope, old in zip(kernels, sides, self.slopes, before, strict=True)
            )
        return first + second

    def _kernel(self, index: int, points: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """exp((potential − cost) / ε) with each row divided by its largest entry, and the logarithm of that entry.

        The ascent steps only rescale its columns, so it is computed once for all of them. On a CPU its memory is
        reused, since mapping fresh pages takes longer than exp does.
        """
        origin, kernel = others.mean(0), self._kernels[index]
        points, centred = points - origin, others - origin
        if kernel.shape != (len(points), len(others)) or not (kernel.is_cpu and points.is_cpu):
            kernel = self._kernels[index] = points.new_empty(len(points), len(others))
        offsets = (others @ self.slopes[index] - centred.square().sum(1)) / self._EPSILON
        peaks = torch.addmm(offsets, points, centred.T, alpha=2 / self._EPSILON, out=kernel).amax(1)
        kernel.sub_(peaks.unsqueeze(1)).clamp_min_(_LOG_NEGLIGIBLE).exp_()
        return kernel, peaks - points.square().sum(1) / self._EPSILON

    def _dual(
        self, kernel: Tensor, peaks: Tensor, points: Tensor, others: Tensor, slope: Tensor, change: Tensor
    ) -> Tensor:
        """E potential − ε E log E exp((potential − cost) / ε). Its gradient moves each point along the plan."""
        with torch.no_grad():
            tilt = (others @ change / self._EPSILON).exp()
            totals = kernel @ tilt
            value = (others @ slope).mean() - self._EPSILON * ((peaks + totals.log()).mean() - math.log(len(others)))
            rows = (len(points) * totals).reciprocal()
            to_points = 2 * (points / len(points) - rows[:, None] * (kernel @ (tilt[:, None] * others)))
            mass, sources = tilt * (kernel.T @ rows), tilt[:, None] * (kernel.T @ (rows[:, None] * points))
            to_others = 2 * (mass[:, None] * others - sources) + (1 / len(others) - mass)[:, None] * slope
        return envelope(value, (points, to_points), (others, to_others))

    def _move_adam_to_device(self) -> None:
        """Load Adam's state onto the device of the slopes, which is known only during a step.

        A fused Adam keeps its step count there, which the replay of a CUDA graph needs.
        """
        if self.saved_adam is not None or not self.adam.state:
            state = self.get_extra_state()
            groups = [group | {"fused": True, "capturable": self.slopes.is_cuda} for group in state["param_groups"]]
            self.adam.load_state_dict(state | {"param_groups": groups})
            self.saved_adam = None

    def get_extra_state(self) -> dict[str, Any]:
        return self.saved_adam or self.adam.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.saved_adam = state
