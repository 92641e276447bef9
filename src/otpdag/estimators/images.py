"""The public image codec."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from otpdag.baselines.vqvae import VQVAE, Autoencoder
from otpdag.errors import InputError, check_whole
from otpdag.estimators.base import Estimator, check_size, load_arrays, seeded, to_arrays
from otpdag.models.quantized.codebook import Centroids, small_means
from otpdag.models.quantized.codec import Codec
from otpdag.models.quantized.networks import CODE_SIZE, STRIDE, Decoder, Encoder, to_pixels
from otpdag.models.quantized.otp import CoupledCodec
from otpdag.models.quantized.paper import PaperCodec
from otpdag.models.quantized.presets import PRESETS
from otpdag.models.settings import Settings
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner
from otpdag.training.loop import torch_device
from otpdag.training.otp import OTPModule

_LATENTS_PER_CODE = 4  # in the sample that k-means starts from


@dataclass(eq=False, repr=False)
class ImageCodec(Estimator):
    """Learns `n_codes` discrete codes, each standing for 4×4 pixels of uint8 images (N, H, W, C).

    method: "otp", "otp_paper", "vqvae" or "vqvae_ema".
    width: the channels of the encoder and decoder.

    After `fit`: `codebook_` (n_codes, 64) and `n_channels_`.
    """

    n_codes: int = 512
    _: KW_ONLY
    width: int = 64

    def fit(self, images: Any, y: None = None) -> Self:
        return self._fit(images)

    def encode(self, images: Any) -> np.ndarray:
        """Integer codes (N, H/4, W/4). Images may have another size than in training."""
        check_is_fitted(self)
        pixels = _as_images(images)
        if pixels.shape[-1] != self.n_channels_:
            raise InputError(f"The images have {pixels.shape[-1]} channels, but the codec has {self.n_channels_}.")
        return self._codec.to(torch_device(self.device)).encode(pixels).numpy()

    def decode(self, codes: Any) -> np.ndarray:
        """uint8 images (N, H, W, C)."""
        check_is_fitted(self)
        codes, n_codes = np.asarray(codes), len(self.codebook_)
        if codes.dtype.kind not in "iu" or codes.ndim != 3 or codes.size == 0:
            raise InputError(f"Codes must be integers of shape (N, H/4, W/4), not {codes.dtype} {codes.shape}.")
        if codes.min() < 0 or codes.max() >= n_codes:
            raise InputError(f"Codes must be in the range 0 to {n_codes - 1}, not {codes.min()} to {codes.max()}.")
        return self._codec.to(torch_device(self.device)).decode(torch.from_numpy(codes.astype(np.int64))).numpy()

    def _presets(self) -> Mapping[str, Settings]:
        return PRESETS

    def _learner(self, settings: Settings, seed: int, *data: Any) -> Learner:
        check_whole("n_codes", self.n_codes)
        check_whole("width", self.width, least=2)
        check_size("n_codes", self.n_codes, _LATENTS_PER_CODE * self.n_codes**2)
        check_size("width", self.width, 16 * self.width**2)
        images = _as_images(*data)
        networks = Encoder(images.shape[-1], self.width), Decoder(images.shape[-1], self.width)
        batches, n_positions = (
            Batches(images, settings.batch_size, seed),
            images[0, ::STRIDE, ::STRIDE, 0].numel(),
        )
        if self.method == "otp_paper":
            return OTPModule([PaperCodec(*networks, self.n_codes, n_positions)], batches, settings)
        if self.method == "vqvae":
            return VQVAE([Autoencoder(*networks, small_means(self.n_codes))], batches, settings)
        size = _LATENTS_PER_CODE * self.n_codes
        with torch.no_grad():
            latents = networks[0](to_pixels(images[torch.randperm(len(images))[: size // n_positions + 1]]))
        sample = latents.flatten(0, -2)[torch.randperm(latents[..., 0].numel())[:size]]
        centroids = Centroids(self.n_codes, sample if settings.init == "data" else None)
        if self.method == "vqvae_ema":
            return VQVAE([Autoencoder(*networks, centroids)], batches, settings)
        return OTPModule([CoupledCodec(*networks, centroids, search=bool(settings.polish))], batches, settings)

    def _adopt(self, model: Any) -> None:
        self._keep(to_arrays(model.codec()))

    def _keep(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.codebook_ = arrays["means"].copy()
        self.n_channels_ = arrays["encoder.layers.0.weight"].shape[1]
        shape = self.n_channels_, len(arrays["decoder.layers.0.weight"])
        with seeded(0):
            self._codec = Codec(Encoder(*shape), Decoder(*shape), torch.empty(len(self.codebook_), CODE_SIZE))
        load_arrays(self._codec.requires_grad_(False), arrays)

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.get_params(), to_arrays(self._codec)

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        estimator = cls(**params)
        estimator._keep(arrays)
        return estimator


def _as_images(images: Any) -> Tensor:
    try:
        array = np.asarray(images)
    except ValueError as error:
        raise InputError("The images must all have the same shape.") from error
    if array.dtype != np.uint8:
        raise InputError(f"Images must have dtype uint8, in the range 0 to 255, not {array.dtype}.")
    if array.ndim != 4 or array.size == 0 or array.shape[-1] > 4:
        raise InputError(f"Images must have shape (N, H, W, C), with 1 to 4 channels last; got {array.shape}.")
    if array.shape[1] % STRIDE or array.shape[2] % STRIDE:
        raise InputError(f"Height and width must be multiples of {STRIDE}; got shape {array.shape}.")
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
