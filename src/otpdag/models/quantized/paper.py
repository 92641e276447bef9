"""`otp_paper` for images: the objective of Appendix C.3."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.costs import squared_distances, squared_error
from otpdag.core.coupling import Atoms, Coupling
from otpdag.core.divergences import categorical_kl, wasserstein
from otpdag.core.model import Model, Weights
from otpdag.core.relaxations import gaussian
from otpdag.models.quantized.codebook import copy_gradient, nearest_mahalanobis, small_means
from otpdag.models.quantized.codec import Codec
from otpdag.models.quantized.networks import Decoder, Encoder, to_pixels
from otpdag.models.quantized.otp import IMAGE_GRAPH
from otpdag.transport.exact import exact

_UNIFORMITY = 1000.0  # η_r / η at the paper's η_r = 1 and η = 0.001
_FIRST_VARIANCE = 0.01


class PaperCodec(Model):
    """Each of the M positions has its own weights π over K shared Gaussians (μ, Σ)."""

    def __init__(self, encoder: Encoder, decoder: Decoder, n_codes: int, n_positions: int) -> None:
        super().__init__(IMAGE_GRAPH, {"X": decoder}, {"X": squared_error})
        self.encoder, self.means = encoder, small_means(n_codes)
        self.log_variances = nn.Parameter(torch.full_like(self.means, math.log(_FIRST_VARIANCE)))
        self.code_logits = nn.Parameter(torch.zeros(n_positions, n_codes))

    def backward_arcs(self) -> list[tuple[str, str]]:
        return [("X", "Z"), ("X", "μ")]

    def backward_map(self, images: Tensor, weights: Weights) -> Coupling:
        """ψ(Z, μ) decodes both the latent and its code, and pays for both."""
        pixels = to_pixels(images)
        latents = self.encoder(pixels)
        quantised = copy_gradient(latents, self.means[nearest_mahalanobis(latents, self.means, self.log_variances)])
        both = torch.cat([quantised, latents])
        atoms = Atoms(pixels.repeat(2, 1, 1, 1), (both,), pixels.new_full((), 1 / pixels.numel()))
        return Coupling({"X": atoms}, marginals={"Z": latents.flatten(1, 2).transpose(0, 1)})

    def divergences(self, coupling: Coupling) -> dict[str, Tensor]:
        latents, weights = coupling.marginals["Z"], self.code_logits.softmax(-1)  # (M, B, D), (M, K)
        with torch.autocast(latents.device.type, enabled=False):
            picks = torch.multinomial(weights, latents.shape[1], replacement=True)
            draws = gaussian(F.embedding(picks, self.means), F.embedding(picks, self.log_variances).exp())
            expected = (weights @ self.means.detach()).unsqueeze(1)
            mixture = draws + (expected - expected.detach())  # the gradient is copied from each pick to π
            uniform = torch.full_like(weights, -math.log(weights.shape[1]))
            return {
                "Z": wasserstein(latents, mixture).mean(),
                "μ": exact(squared_distances(latents, self.means), target=weights).value.mean(),
                "c": _UNIFORMITY * categorical_kl(weights, uniform).sum(),
            }

    def codec(self) -> Codec:
        return Codec(self.encoder, self.mechanisms["X"], self.means, log_variances=self.log_variances)
