"""Scores of reconstructed images: PSNR, SSIM (Wang et al. 2004) and the Fréchet distance (Heusel et al. 2017).

Images are uint8 arrays (N, H, W, C). No score depends on the batch size.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.stats import entropy
from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

# The authors' code resizes images to this side before it scores them.
RELEASED_SIZE = 256
# The score of an exact copy, in decibels. Its true PSNR is infinite, and would make the mean infinite too.
_MAX_PSNR = 100.0

PairScore = Callable[[Tensor, Tensor], Tensor]


def unit_batches(images: np.ndarray, batch_size: int, size: int | None, device: torch.device) -> Iterator[Tensor]:
    """Floats in [0, 1], (B, C, H, W). With `size`, the bytes are resized first, bicubically, as the authors do."""
    for first in range(0, len(images), batch_size):
        planes = images[first : first + batch_size].transpose(0, 3, 1, 2)
        if size is not None:
            planes = np.array(
                [
                    [Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC) for plane in image]
                    for image in planes
                ]
            )
        yield torch.tensor(planes).to(device) / 255


@torch.no_grad()
def mean_score(
    score: PairScore,
    originals: np.ndarray,
    copies: np.ndarray,
    size: int | None = None,
    batch_size: int = 2,
    device: torch.device | None = None,
) -> float:
    """The mean over images of a score per image."""
    batches = (unit_batches(images, batch_size, size, device or torch.device("cpu")) for images in (copies, originals))
    with full_precision():
        return float(torch.cat([score(*pair).flatten() for pair in zip(*batches, strict=True)]).double().mean())


def full_precision() -> Any:
    """A GPU's convolutions round to TF32 by default, which moves SSIM in its third digit."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def psnr(copies: Tensor, originals: Tensor) -> Tensor:
    return peak_signal_noise_ratio(copies, originals, 1.0, reduction="none", dim=(1, 2, 3)).clamp_max(_MAX_PSNR)


def ssim(copies: Tensor, originals: Tensor, uniform_window: bool = False) -> Tensor:
    """The mean over 11×11 windows that lie inside the image.

    They are Gaussian as usual or, as in the authors' code, uniform and with sample covariances.
    """
    k2 = 0.03 * (120 / 121) ** 0.5 if uniform_window else 0.03  # the same as scaling the covariances by 121 / 120
    _, local = structural_similarity_index_measure(
        copies, originals, gaussian_kernel=not uniform_window, data_range=1.0, k2=k2, return_full_image=True
    )
    return local[..., 5:-5, 5:-5].mean((1, 2, 3))


def code_perplexity(usage: np.ndarray) -> float:
    """exp of the entropy of code counts pooled over all images."""
    return float(np.exp(entropy(usage)))


def frechet_distance(features: np.ndarray, others: np.ndarray) -> float:
    """The squared Fréchet distance between Gaussians that are fitted to two samples (n, D)."""
    first, second = (
        np.linalg.qr((sample - sample.mean(0)) / np.sqrt(len(sample) - 1))[1]
        for sample in (features.astype(float), others.astype(float))
    )
    # With Σ = RᵀR, tr √(Σ₁Σ₂) is the nuclear norm of R₁R₂ᵀ, which holds for singular covariances too.
    overlap = np.linalg.norm(first @ second.T, "nuc")
    shift = np.square(features.mean(0, float) - others.mean(0, float)).sum()
    return float(shift + np.square(first).sum() + np.square(second).sum() - 2 * overlap)
