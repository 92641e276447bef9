"""The LightningModules that train image codecs in the paper's Section 4.3."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from otpdag.core.model import Model
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.settings import Settings
from otpdag.images.codebook import small_means
from otpdag.images.codec import Codec
from otpdag.images.model import IMAGE_GRAPH, ImageProblem
from otpdag.images.networks import CODE_SIZE
from otpdag.images.paper import GaussianCodes, LinearCritics, ReleasedCodeMap, TextCodeMap


class ImageLearner(Learner):
    mixed_precision = True

    def codec(self) -> Codec:
        return self.backward_map.codec(self.model)

    def scores(self, data: Tensor) -> dict[str, float]:
        codec = self.codec()
        errors = (codec.decode(codec.encode(data)).float() - data).square().mean((1, 2, 3))
        return {"psnr": float(10 * (255**2 / errors.clamp_min(1e-5)).log10().mean())}


class DiscreteImageModule(TransportModule, ImageLearner):
    """Section 4.3: Table 4."""

    @classmethod
    def as_published(cls, problem: ImageProblem, settings: Settings) -> Self:
        """The module of `otp_paper`. Codes are Gaussians, and each position has its own mixture weights over them."""
        encoder, decoder = problem.networks(settings.part("backward"))
        released = settings.reading == "code"
        if released:
            for layer in (*encoder.modules(), *decoder.modules()):
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    nn.init.normal_(layer.weight, std=0.02)
        start = (torch.randn(problem.n_codes, CODE_SIZE), 1.0) if released else (small_means(problem.n_codes).data, 0.1)
        model = Model(IMAGE_GRAPH, {"X": decoder, "μ": GaussianCodes(*start, problem.n_positions)})
        settings = replace(settings, divergence=settings.part("divergence") or LinearCritics())
        batches = Batches(problem, problem.images, settings.batch_size)
        return cls([model], batches, settings, [(ReleasedCodeMap if released else TextCodeMap)(encoder)])
