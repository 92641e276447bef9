"""The method `otp_amortised` for images, which trains the encoder and the codebook by gradient alone.

Its push-forward term is the Wasserstein distance from the encoder's latents to equally likely codes. It is computed by
stochastic ascent on the semi-dual (Genevay et al. 2016).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.model import Model, Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.images.codebook import copy_gradient, nearest
from otpdag.images.model import ImageMap
from otpdag.images.networks import to_pixels

# How many times faster Adam moves a code than a weight. Faster codes keep up with the encoder, but are noisier.
_CODE_GAIN = 3.0
# The step size of the dual potentials. A larger one balances the codes sooner, but follows the noise of a batch.
_DUAL_RATE = 0.02
# The share of the potentials that is lost at each step. More lets the use of the codes be less even.
_POTENTIAL_DECAY = 0.003


class PointCodes(nn.Module):
    """Equally likely codes. They are stored divided by a gain, so that Adam moves them faster than a weight."""

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        self.shrunk = nn.Parameter(means / _CODE_GAIN)

    @property
    def means(self) -> Tensor:
        return self.shrunk * _CODE_GAIN


class NearestCodeMap(ImageMap):
    """Gives the decoder the nearest code of each latent.

    The push-forward term compares the latents of all positions with the codes, which are repeated to the same number.
    """

    def forward(self, model: Model, images: Tensor, weights: Weights) -> Coupling:
        pixels, means = to_pixels(images), model.mechanisms["μ"].means
        latents = self.encoder(pixels)
        quantised = copy_gradient(latents, means[nearest(latents, means)])
        points = latents.flatten(0, -2)
        indices = torch.arange(max(len(points), len(means)), device=means.device)
        pooled, repeated = (F.embedding(indices % len(sample), sample) for sample in (points, means))
        atoms = Atoms(pixels, (quantised,), pixels.new_full((), 1 / pixels.numel()))
        return Coupling({"X": atoms}, [Constraint(pooled, repeated, weight=1 / points.shape[1])])


class SemiDual(nn.Module):
    """The squared Wasserstein distance W₂² to `n_codes` fixed points, by the semi-dual.

    The potentials take one ascent step at each call, and persist between calls. The codes are therefore balanced over
    the whole data, and not within each batch of images.
    """

    potential: Tensor

    def __init__(self, n_codes: int) -> None:
        super().__init__()
        self.register_buffer("potential", torch.zeros(n_codes))

    def forward(self, backward: Tensor, model: Tensor) -> Tensor:
        means = model[: len(self.potential)]
        codes = nearest(backward, means, self.potential)
        cost = (backward - F.embedding(codes, means)).square().sum(-1).mean()
        with torch.no_grad():
            shares = torch.zeros_like(self.potential).index_add_(0, codes, cost.new_full(codes.shape, 1 / len(codes)))
            shortfall = (1 - len(means) * shares).clamp_min(-4)
            self.potential.mul_(1 - _POTENTIAL_DECAY).add_(mean_over_ranks(cost * shortfall), alpha=_DUAL_RATE)
        return cost
