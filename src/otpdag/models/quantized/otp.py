"""`otp` for images: semi-discrete transport from the latents to evenly used codes."""

import torch
from torch import Tensor

from otpdag.core.costs import squared_error
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.graph import Graph, Node
from otpdag.core.model import Model, Weights
from otpdag.core.ranks import mean_over_ranks
from otpdag.models.quantized.codebook import Centroids, copy_gradient, nearest
from otpdag.models.quantized.codec import Codec, decoder_curvature
from otpdag.models.quantized.networks import Decoder, Encoder, to_pixels

IMAGE_GRAPH = Graph(
    [
        Node("c", plate="M"),
        Node("Z", ("c",), plate="M"),
        Node("μ", ("Z",), plate="M"),
        Node("X", ("Z", "μ"), observed=True),
    ]
)

# The weight of KL(code usage ‖ uniform), and the largest potential, in units of the mean transport cost.
# The cap matters where one latent, such as a blank background, fills most positions and cannot be spread.
_BALANCE, _MAX_POTENTIAL = 0.6, 0.4
_DUAL_RATE = 0.05


class CoupledCodec(Model):
    """A latent goes to argmin ‖z − μ‖² − potential. Terms average over pixels and latent coordinates.

    The dual potentials persist from step to step, so a step costs no more than a nearest-code search, and
    the map of one image needs no other.
    """

    potential: Tensor

    def __init__(self, encoder: Encoder, decoder: Decoder, centroids: Centroids, search: bool) -> None:
        super().__init__(IMAGE_GRAPH, {"X": decoder}, {"X": squared_error})
        self.encoder, self.centroids, self.search = encoder, centroids, search
        self.register_buffer("potential", torch.zeros_like(centroids.shares))

    def backward_arcs(self) -> list[tuple[str, str]]:
        return [("X", "Z"), ("X", "μ")]

    def backward_map(self, images: Tensor, weights: Weights) -> Coupling:
        pixels = to_pixels(images)
        latents = self.encoder(pixels)
        codes = nearest(latents, self.centroids.means, self.potential)
        quantised = copy_gradient(latents, self.centroids.means[codes])
        atoms = Atoms(pixels, (quantised,), pixels.new_full((), 1 / pixels.numel()))
        return Coupling({"X": atoms}, marginals={"Z": latents.flatten(0, -2), "c": codes.flatten()})

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        return {"Z": self._transport_costs(coupling).mean()}

    def _transport_costs(self, coupling: Coupling) -> Tensor:
        return (coupling.marginals["Z"] - self.centroids.means[coupling.marginals["c"]]).square()

    def advance(self, coupling: Coupling, weights: Weights, rate: float) -> None:
        latents, costs = coupling.marginals["Z"].detach(), self._transport_costs(coupling).sum(-1)
        n_codes, cumulative = len(self.potential), costs.cumsum(0)
        # As in k-means++, a dead code goes where latents are served worst.
        spare = torch.searchsorted(cumulative, torch.rand_like(self.potential) * cumulative[-1])
        self.centroids.update(latents, coupling.marginals["c"], latents[spare.clamp_max(len(latents) - 1)])
        if weights.eta > 0:
            shortfall = (-_BALANCE * (self.centroids.shares * n_codes).log()).clamp(-_MAX_POTENTIAL, _MAX_POTENTIAL)
            self.potential.lerp_(shortfall * mean_over_ranks(costs.mean()), _DUAL_RATE)

    def codec(self) -> Codec:
        means, decoder, extras = self.centroids.means, self.mechanisms["X"], {"potential": self.potential}
        if self.search:
            codes = torch.randint(len(means), (64, 8, 8), generator=torch.Generator().manual_seed(0))
            extras["curvature"] = decoder_curvature(decoder, means[codes])
        return Codec(self.encoder, decoder, means, **extras)
