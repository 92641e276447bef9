"""The baseline VQ-VAE (van den Oord et al. 2017). Its codebook follows either gradients or moving averages."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.images.codebook import Centroids, copy_gradient, nearest
from otpdag.images.codec import Codec
from otpdag.images.modules import ImageLearner
from otpdag.images.networks import Decoder, to_pixels

# The weight β of the loss that keeps the latents near their codes, as in the VQ-VAE paper.
_COMMITMENT = 0.25


class Autoencoder(nn.Module):
    def __init__(self, encoder: nn.Module, decoder: Decoder, codebook: nn.Parameter | Centroids) -> None:
        super().__init__()
        self.encoder, self.decoder, self.codebook = encoder, decoder, codebook

    @property
    def means(self) -> Tensor:
        return self.codebook.means if isinstance(self.codebook, Centroids) else self.codebook


class VQVAEModule(ImageLearner):
    algorithm = "the VQ-VAE loss"

    replays = True

    def codec(self) -> Codec:
        return Codec(self.model.encoder, self.model.decoder, self.model.means)

    def terms(self, start: int, batch: Tensor) -> dict[str, Tensor]:
        model, pixels = self.start(start), to_pixels(batch)
        latents = model.encoder(pixels)
        codes = nearest(latents, model.means)
        quantised = F.embedding(codes, model.means)
        reconstruction = F.mse_loss(model.decoder.run(copy_gradient(latents, quantised)), pixels)
        commitment = F.mse_loss(latents, quantised.detach())
        loss = reconstruction + _COMMITMENT * commitment
        if isinstance(model.codebook, Centroids):
            points = latents.detach().flatten(0, -2)
            replacements = points[torch.randint(len(points), (len(model.means),), device=points.device)]
            model.codebook.update(points, codes.flatten(), replacements)
        else:
            loss = loss + F.mse_loss(quantised, latents.detach())
        return {"loss": loss, "reconstruction": reconstruction, "commitment": commitment}
