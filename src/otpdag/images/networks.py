"""The convolutional encoder and decoder of the paper's Appendix C.3, which every method shares."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from otpdag.core.networks import MakeNetwork, build_network

# The length of a code's vector, and the side in pixels of the patch that it stands for. Both are the paper's.
CODE_SIZE, STRIDE = 64, 4
# The channels inside a residual block, as in the authors' code.
_RESIDUAL_WIDTH = 32


def to_pixels(images: Tensor) -> Tensor:
    """uint8 (N, H, W, C) -> float in [−½, ½]."""
    return images.float() / 255 - 0.5


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.ReLU(),
            nn.Conv2d(width, _RESIDUAL_WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_RESIDUAL_WIDTH, width, 1),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + super().forward(hidden)


class _ChannelsLast(nn.Module):
    """Convolutions on (N, H, W, C), whose output is float32 even under mixed precision."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run(self, grid: Tensor) -> Tensor:
        return self.layers(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()


class Encoder(_ChannelsLast):
    """Pixels (N, H, W, C) -> latents (N, H/4, W/4, 64)."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(
            nn.Conv2d(channels, width // 2, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width // 2, width, 4, 2, 1),
            Residual(width),
            Residual(width),
            nn.ReLU(),
            nn.Conv2d(width, CODE_SIZE, 1),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.run(pixels)


class PatchEncoder(nn.Module):
    """Gives another network the grid of patches, (N, H/4, W/4, 16 C)."""

    def __init__(self, channels: int, make: MakeNetwork) -> None:
        super().__init__()
        self.network = build_network(make, STRIDE**2 * channels, CODE_SIZE)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.unfold(1, STRIDE, STRIDE).unfold(2, STRIDE, STRIDE).flatten(3)).float()


def make_encoder(channels: int, width: int, backward: MakeNetwork | None) -> nn.Module:
    return Encoder(channels, width) if backward is None else PatchEncoder(channels, backward)


class Decoder(_ChannelsLast):
    """The mechanism of the image: latents -> a Gaussian around the pixels."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(
            nn.Conv2d(CODE_SIZE, width, 3, padding=1),
            Residual(width),
            Residual(width),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width // 2, 4, 2, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(width // 2, channels, 4, 2, 1),
        )

    def forward(self, latents: Tensor) -> Normal:
        pixels = self.run(latents)
        return Normal(pixels, pixels.new_ones(()), validate_args=False)
