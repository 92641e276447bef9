"""The method `otp` for images: semi-discrete optimal transport from the latents to evenly used codes.

The codes follow online k-means. Their even use is a soft constraint, as in unbalanced transport (Chizat et al. 2018).
"""

import torch
from torch import Tensor, nn

from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.model import Model, Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.images.codebook import Centroids, copy_gradient, nearest
from otpdag.images.codec import Codec, decoder_curvature
from otpdag.images.model import ImageMap
from otpdag.images.networks import to_pixels

# The weight of KL(code usage ‖ uniform), and the largest potential, in units of the mean transport cost.
# Larger values use the codes more evenly, but send more latents to a code that is not their nearest.
# The cap matters where one latent, such as a blank background, fills most positions and cannot be spread.
_BALANCE, _MAX_POTENTIAL = 0.6, 0.4
# The step size of the dual potentials. A larger one balances the codes sooner, but follows the noise of a batch.
_DUAL_RATE = 0.05


class CodeCoupling(ImageMap):
    """Sends a latent z to the code argmin ‖z − μ‖² − potential. The push-forward term is the mean squared distance.

    The dual potentials persist between steps. So a step costs no more than a search for the nearest codes, and the
    codes of one image do not depend on the other images.
    """

    potential: Tensor

    def __init__(self, encoder: nn.Module, centroids: Centroids, search: bool) -> None:
        super().__init__(encoder)
        self.centroids, self.search = centroids, search
        self.register_buffer("potential", torch.zeros_like(centroids.shares))

    def forward(self, model: Model, images: Tensor, weights: Weights) -> Coupling:
        pixels = to_pixels(images)
        latents = self.encoder(pixels)
        codes = nearest(latents, self.centroids.means, self.potential)
        means = self.centroids.means[codes]
        atoms = Atoms(pixels, (copy_gradient(latents, means),), pixels.new_full((), 1 / pixels.numel()))
        costs = (latents - means).square().flatten(0, -2)
        statistics = {"latents": latents.flatten(0, -2), "codes": codes.flatten(), "costs": costs}
        return Coupling({"X": atoms}, penalty=costs.mean(), statistics=statistics)

    def advance(self, model: Model, coupling: Coupling, weights: Weights, rate: float) -> None:
        latents, costs = coupling.statistics["latents"].detach(), coupling.statistics["costs"].sum(-1)
        n_codes, cumulative = len(self.potential), costs.cumsum(0)
        # As in k-means++, an unused code restarts at a latent that is drawn in proportion to its squared error.
        replacements = torch.searchsorted(cumulative, torch.rand_like(self.potential) * cumulative[-1])
        self.centroids.update(latents, coupling.statistics["codes"], latents[replacements.clamp_max(len(latents) - 1)])
        if weights.eta > 0:
            shortfall = (-_BALANCE * (self.centroids.shares * n_codes).log()).clamp(-_MAX_POTENTIAL, _MAX_POTENTIAL)
            self.potential.lerp_(shortfall * mean_over_ranks(costs.mean()), _DUAL_RATE)

    def codec(self, model: Model) -> Codec:
        means, decoder, extras = self.centroids.means, model.mechanisms["X"], {"potential": self.potential}
        if self.search:
            codes = torch.randint(len(means), (64, 8, 8), generator=torch.Generator().manual_seed(0))
            extras["curvature"] = decoder_curvature(decoder, means[codes])
        return Codec(self.encoder, decoder, means, **extras)
