"""The trained codec that every image method produces. It maps images to integer codes, and back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from otpdag.errors import InputError
from otpdag.images.codebook import nearest, nearest_mahalanobis
from otpdag.images.metrics import full_precision
from otpdag.images.networks import CODE_SIZE, STRIDE, Decoder, to_pixels

# The latent positions that are processed at once. More are faster for many images, but a single image is padded to this
# size.
_POSITIONS_PER_BLOCK = 1024
# The sweeps of the search for better codes. Each costs a forward and a backward pass of the decoder, and four visit
# every position once.
_SEARCH_SWEEPS = 8


class Codec(nn.Module):
    """An encoder, a codebook `means` and a decoder.

    Three buffers are 0 unless a method sets them. `log_variances` selects Mahalanobis quantisation, `potential` is
    subtracted from each code's squared distance, and `curvature` turns on the search for better codes.
    """

    means: Tensor
    log_variances: Tensor
    potential: Tensor
    curvature: Tensor

    def __init__(self, encoder: nn.Module, decoder: Decoder, means: Tensor, **given: Tensor) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.register_buffer("means", means.detach())
        shapes = {
            "log_variances": means.shape,
            "potential": means.shape[:1],
            "curvature": (CODE_SIZE, CODE_SIZE),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, given.get(name, means.new_zeros(shape)).detach())

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        return _in_equal_blocks(self._encode, images, images[0, ::STRIDE, ::STRIDE, 0].numel(), self.means.device)

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        return _in_equal_blocks(self._decode, codes, codes[0].numel(), self.means.device)

    def _decode(self, codes: Tensor) -> Tensor:
        return ((self.decoder.run(self.means[codes]) + 0.5) * 255).round().clamp(0, 255).byte()

    def _encode(self, images: Tensor) -> Tensor:
        pixels = to_pixels(images)
        if self.log_variances.any():
            return nearest_mahalanobis(self.encoder(pixels), self.means, self.log_variances)
        codes = nearest(self.encoder(pixels), self.means, self.potential)
        return self._search(pixels, codes) if self.curvature.any() else codes

    def _search(self, pixels: Tensor, codes: Tensor) -> Tensor:
        """Improve the codes by block coordinate descent on the reconstruction error itself.

        Each sweep takes a quarter of the positions, no two of them adjacent. It gives each the code that minimises a
        quadratic model of the error. An image keeps the best codes that any sweep gave it.
        """
        curved_means = self.means @ self.curvature
        quadratic_terms = (curved_means * self.means).sum(-1)
        best, best_cost = codes, pixels.new_full((len(codes), 1, 1), torch.inf)
        for sweep in range(_SEARCH_SWEEPS + 1):
            with torch.enable_grad():
                latents = self.means[codes].requires_grad_()
                cost = (self.decoder.run(latents).clamp(-0.5, 0.5) - pixels).square().sum((1, 2, 3)).view(-1, 1, 1)
            best, best_cost = torch.where(cost < best_cost, codes, best), torch.minimum(cost, best_cost)
            if sweep < _SEARCH_SWEEPS:
                (gradient,) = torch.autograd.grad(cost, latents, torch.ones_like(cost))
                block = (slice(None), slice(sweep % 2, None, 2), slice((sweep + sweep // 2) % 2, None, 2))
                codes = codes.clone()
                codes[block] = (
                    (gradient[block] - 2 * curved_means[codes[block]]) @ self.means.T + quadratic_terms
                ).argmin(-1)
        return best


class ForeignCodec(nn.Module):
    """Wraps the `encode` and `decode` of a user's baseline, which work on arrays. A model file cannot store them."""

    def __init__(self, fitted: Any) -> None:
        super().__init__()
        self.calls = fitted and (fitted.encode, fitted.decode)

    def encode(self, images: Tensor) -> Tensor:
        return self._call(0, images)

    def decode(self, codes: Tensor) -> Tensor:
        return self._call(1, codes)

    def _call(self, index: int, values: Tensor) -> Tensor:
        if not self.calls:
            raise InputError("This codec is a baseline's, and a model file holds no code: it has only `codebook_`.")
        return torch.as_tensor(self.calls[index](values.numpy()))


def decoder_curvature(decoder: Decoder, latents: Tensor) -> Tensor:
    """The Gauss–Newton matrix JᵀJ (D, D) of the pixels with respect to one position's latent.

    It is averaged over the positions, and estimated from one random probe.
    """
    with torch.enable_grad():
        latents = latents.detach().requires_grad_()
        pixels = decoder.run(latents)
    probe = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0)).to(pixels)
    gradients = torch.autograd.grad(pixels, latents, probe)[0].flatten(0, -2)
    return gradients.T @ gradients / len(gradients)


def _in_equal_blocks(
    function: Callable[[Tensor], Tensor], items: Tensor, positions: int, device: torch.device
) -> Tensor:
    """Kernels round differently at different batch sizes, so every block is padded to the same size."""
    size, answers = max(1, _POSITIONS_PER_BLOCK // positions), []
    with full_precision():
        for block in items.split(size):
            padded = block[torch.arange(size) % len(block)].to(device)
            answers.append(function(padded)[: len(block)].cpu())
    return torch.cat(answers)
