"""What the two programs on MNIST share."""

from functools import cache

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from otpdag.io.images import mnist


@cache
def digits() -> tuple[Tensor, Tensor]:
    """10,000 training and 1,000 test digits, as rows of 32 × 32 black or white pixels."""
    images = mnist()
    return torch.tensor(images.train[:10_000] > 127).flatten(1).float(), torch.tensor(images.test[:1000] > 127).flatten(
        1
    ).float()


def network(n_inputs: int, n_outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_inputs, 256), nn.SiLU(), nn.Linear(256, n_outputs))


def show(axes: Axes, pixels: np.ndarray, title: str) -> None:
    axes.imshow(pixels[:32].reshape(4, 8, 32, 32).swapaxes(1, 2).reshape(128, 256), cmap="gray_r")
    axes.set(title=title, xticks=[], yticks=[])
