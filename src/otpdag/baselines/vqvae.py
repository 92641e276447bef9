"""VQ-VAE (van den Oord et al. 2017), with a learned or a moving-average codebook."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.models.quantized.codebook import Centroids, copy_gradient, nearest
from otpdag.models.quantized.codec import Codec
from otpdag.models.quantized.networks import Decoder, Encoder, to_pixels
from otpdag.training.learner import Learner

_COMMITMENT = 0.25


class Autoencoder(nn.Module):
    def __init__(self, encoder: Encoder, decoder: Decoder, codebook: nn.Parameter | Centroids) -> None:
        super().__init__()
        self.encoder, self.decoder, self.codebook = encoder, decoder, codebook

    @property
    def means(self) -> Tensor:
        return self.codebook.means if isinstance(self.codebook, Centroids) else self.codebook

    def codec(self) -> Codec:
        return Codec(self.encoder, self.decoder, self.means)


class VQVAE(Learner):
    def update(self, models: Sequence[Autoencoder], batch: Tensor) -> list[dict[str, Tensor]]:
        (model,), pixels = models, to_pixels(batch)
        latents = model.encoder(pixels)
        codes = nearest(latents, model.means)
        quantised = F.embedding(codes, model.means)
        reconstruction = F.mse_loss(model.decoder.run(copy_gradient(latents, quantised)), pixels)
        commitment = F.mse_loss(latents, quantised.detach())
        loss = reconstruction + _COMMITMENT * commitment
        if isinstance(model.codebook, Centroids):
            points = latents.detach().flatten(0, -2)
            spare = points[torch.randint(len(points), (len(model.means),), device=points.device)]
            model.codebook.update(points, codes.flatten(), spare)
        else:
            loss = loss + F.mse_loss(quantised, latents.detach())
        self.descend(loss)
        return [{"reconstruction": reconstruction, "commitment": commitment, "loss": loss}]
