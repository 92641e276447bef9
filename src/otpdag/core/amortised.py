"""Networks for amortised backward maps."""

from itertools import pairwise

from torch import nn


def perceptron(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers between consecutive `widths`, with an activation after all but the last."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])
