"""`ImageCodec`, the public estimator for discrete codes of images (the paper's Section 4.3)."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole
from otpdag.fit.batches import Batches
from otpdag.fit.estimator import Estimator, check_size, documented, to_arrays, to_tensors
from otpdag.fit.external import attribute
from otpdag.fit.learner import Learner
from otpdag.fit.loop import torch_device
from otpdag.fit.method import Recipe
from otpdag.fit.settings import Settings
from otpdag.images.codec import Codec, ForeignCodec
from otpdag.images.model import LATENTS_PER_CODE, ImageProblem
from otpdag.images.networks import CODE_SIZE, STRIDE, Decoder, make_encoder
from otpdag.images.recipes import RECIPES
from otpdag.memory import check_memory


@documented
@dataclass(eq=False, repr=False)
class ImageCodec(Estimator):
    """A vector-quantised autoencoder, in which one integer code stands for each patch of 4×4 pixels.

    Images are uint8 arrays of shape (n_images, height, width, channels). Height and width must be multiples of 4.

    Parameters
    ----------
    n_codes : int, default=512
        The size of the codebook.
    method : str or Method, default="otp"
        "otp" assigns codes by optimal transport, "otp_amortised" learns them by gradient alone, and "otp_paper" follows
        the paper. The baselines are "vqvae", and "vqvae_ema", whose codebook follows moving averages.
    width : int, default=64
        The number of channels in the hidden layers of the encoder and the decoder.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, 64)
        The latent vector of each code.
    n_channels_ : int
        The number of colour channels of the images.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import ImageCodec
    >>> images = np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), dtype=np.uint8)
    >>> codec = ImageCodec(8, width=8, max_steps=20, random_state=0).fit(images)
    >>> codes = codec.encode(images)
    >>> codes.shape, codec.decode(codes).shape
    ((16, 2, 2), (16, 8, 8, 3))
    """

    n_codes: int = 512
    _: KW_ONLY
    width: int = 64

    if TYPE_CHECKING:
        _codec: Codec | ForeignCodec = field(init=False)

    def fit(self, images: Any, y: None = None) -> Self:
        """Learn the encoder, the codebook and the decoder.

        Parameters
        ----------
        images : uint8 array of shape (n_images, height, width, channels)
            The training images, with one to four channels.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        ImageCodec
            This estimator, fitted.
        """
        return self._fit(images, None)

    def prepare(self, images: Any, *, validation: Any = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(images, validation)

    def encode(self, images: Any) -> np.ndarray:
        """Map images to codes.

        Parameters
        ----------
        images : uint8 array of shape (n_images, height, width, channels)
            Their height and width may differ from those of the training images.

        Returns
        -------
        integer array of shape (n_images, height / 4, width / 4)
            The code of each patch.
        """
        check_is_fitted(self)
        pixels = _as_images(images)
        if pixels.shape[-1] != self.n_channels_:
            raise InputError(f"The images have {pixels.shape[-1]} channels, but the codec has {self.n_channels_}.")
        return self._codec.to(torch_device(self.device)).encode(pixels).numpy()

    def decode(self, codes: Any) -> np.ndarray:
        """Map codes to images.

        Parameters
        ----------
        codes : integer array of shape (n_images, rows, columns)
            Codes from 0 to ``n_codes - 1``.

        Returns
        -------
        uint8 array of shape (n_images, 4 * rows, 4 * columns, channels)
            The reconstructed images.
        """
        check_is_fitted(self)
        codes, n_codes = np.asarray(codes), len(self.codebook_)
        if codes.dtype.kind not in "iu" or codes.ndim != 3 or codes.size == 0:
            raise InputError(f"Codes must be integers of shape (N, H/4, W/4), not {codes.dtype} {codes.shape}.")
        if codes.min() < 0 or codes.max() >= n_codes:
            raise InputError(f"Codes must be in the range 0 to {n_codes - 1}, not {codes.min()} to {codes.max()}.")
        return self._codec.to(torch_device(self.device)).decode(torch.from_numpy(codes.astype(np.int64))).numpy()

    def recipes(self) -> Mapping[str, Recipe]:
        return RECIPES

    def _problem(self, seed: int, *data: Any) -> ImageProblem:
        check_whole("n_codes", self.n_codes)
        check_whole("width", self.width, least=2)
        check_size("n_codes", self.n_codes, LATENTS_PER_CODE * self.n_codes**2)
        check_size("width", self.width, 16 * self.width**2)
        images, validation = data
        held_out = None if validation is None else _as_images(validation)
        pixels, batch_size = _as_images(images), self._settings().batch_size or 1
        if self.device == "cpu":  # a step keeps about ten feature maps, at a quarter of the pixels or fewer
            positions = min(batch_size, len(pixels)) * pixels.shape[1] * pixels.shape[2]
            what = f"A batch of images of {pixels.shape[1]}×{pixels.shape[2]} (data.size, batch_size)"
            check_memory(what, positions * (6 * self.width + self.n_codes / 2 + 50))
        return ImageProblem(pixels, self.n_codes, self.width, seed, held_out)

    def _adopt(self, module: Any) -> None:
        self._keep(module.codec().state_dict(), module.settings.backward)

    def _baseline_arguments(self, problem: ImageProblem, *data: Any) -> dict[str, Any]:
        return {"X": problem.images.numpy(), "n_codes": problem.n_codes}

    def _borrow(self, fitted: Any, problem: ImageProblem) -> None:
        self.codebook_ = attribute(
            fitted, "codebook_", (problem.n_codes, np.shape(getattr(fitted, "codebook_", [0]))[-1])
        )
        self._codec, self.n_channels_ = ForeignCodec(fitted), problem.images.shape[-1]

    def _keep(self, state: Mapping[str, Tensor], backward: Any) -> None:
        first, last = (state[f"decoder.layers.{index}.weight"] for index in (0, 6))
        shape, network = (last.shape[1], len(first)), Settings(backward=backward).part("backward")
        if network is None and "encoder.layers.0.weight" not in state:
            raise InputError(
                f"This codec encodes with your own network, {backward}, and a model file holds no code. "
                "Pass it again: otpdag.load(path, backward=...)."
            )
        with seeded(0):
            codec = Codec(make_encoder(*shape, network), Decoder(*shape), torch.empty(len(state["means"]), CODE_SIZE))
        codec.load_state_dict(state)
        self._codec, self._backward = codec.requires_grad_(False).eval(), backward
        self.codebook_, self.n_channels_ = codec.means.numpy().copy(), shape[0]

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if isinstance(self._codec, ForeignCodec):
            return self._arguments(), {"codebook_": self.codebook_, "n_channels_": np.array(self.n_channels_)}
        # A method may have chosen the encoder, and the file keeps only the method's name.
        chosen = {} if self._backward == "convolutional" else {"backward": self._backward}
        return self._arguments() | chosen, to_arrays(self._codec.state_dict())

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        estimator = cls(**params)
        if "codebook_" in arrays:
            estimator.codebook_, estimator.n_channels_ = arrays["codebook_"], int(arrays["n_channels_"])
            estimator._codec = ForeignCodec(None)
        else:
            estimator._keep(to_tensors(arrays), estimator.backward)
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
