"""The paper's graph for discrete codes of images (its Section 4.3), and the data that every method needs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from otpdag.core.graph import Graph, Node
from otpdag.core.model import BackwardMap, Model
from otpdag.core.networks import MakeNetwork
from otpdag.images.codec import Codec
from otpdag.images.networks import STRIDE, Decoder, make_encoder, to_pixels

IMAGE_GRAPH = Graph(
    [
        Node("c", plate="M"),
        Node("Z", ("c",), plate="M"),
        Node("μ", ("Z",), plate="M"),
        Node("X", ("Z", "μ"), observed=True),
    ]
)
# The size of the sample from which k-means places the first codes. More give a better start, in more time and memory.
LATENTS_PER_CODE = 4


class ImageMap(BackwardMap):
    """An encoder, and a rule that assigns its latents to codes. The terms of the objective are per pixel value."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def arcs(self, graph: Graph) -> list[tuple[str, str]]:
        return [("X", "Z"), ("X", "μ")]

    def codec(self, model: Model) -> Codec:
        return Codec(self.encoder, model.mechanisms["X"], model.mechanisms["μ"].means)


@dataclass
class ImageProblem:
    images: Tensor
    n_codes: int
    width: int
    seed: int
    validation: Tensor | None

    @property
    def n_positions(self) -> int:
        return self.images[0, ::STRIDE, ::STRIDE, 0].numel()

    def sample(self) -> Tensor:
        return self.images[:64]

    def networks(self, backward: MakeNetwork | None = None) -> tuple[nn.Module, Decoder]:
        channels = self.images.shape[-1]
        return make_encoder(channels, self.width, backward), Decoder(channels, self.width)

    @torch.no_grad()
    def latents(self, encoder: nn.Module) -> Tensor:
        """A sample (n, D) to start the codes from."""
        size = LATENTS_PER_CODE * self.n_codes
        latents = encoder(to_pixels(self.images[torch.randperm(len(self.images))[: size // self.n_positions + 1]]))
        return latents.flatten(0, -2)[torch.randperm(latents[..., 0].numel())[:size]]
