"""Figures of reconstructed images, and of how often each code is used."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from otpdag.canvas import METHOD_COLOURS, canvas, frameless, literal


def strip(images: np.ndarray) -> np.ndarray:
    """Up to eight images (N, H, W, C) side by side, in RGB."""
    joined = np.hstack(list(images[:8]))
    return joined[..., :3] if joined.shape[-1] >= 3 else joined[..., :1].repeat(3, -1)


def to_text(picture: np.ndarray) -> str:
    """A PNG in base64, for a JSON record."""
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "png")
    return base64.b64encode(content.getvalue()).decode()


def from_text(text: str) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))


def sheet(strips: Mapping[str, np.ndarray]) -> Figure:
    """A figure with one labelled strip of images in each row."""
    figure, axes = canvas(len(strips), 1, 8.5, 0.2 + 0.85 * len(strips))
    for panel, (label, picture) in zip(axes.flat, strips.items(), strict=True):
        panel.imshow(picture, interpolation="nearest")
        frameless(panel)
        panel.set_ylabel(literal(label), rotation=0, ha="right", va="center", fontsize=9)
    return figure


class Usage(NamedTuple):
    method: str
    counts: np.ndarray  # of each code
    remark: str = ""  # follows the method's name in the legend


def code_usage(panels: Mapping[str, Sequence[Usage]]) -> Figure:
    """A panel for each title, with a line for each method."""
    figure, axes = canvas(1, len(panels), 0.5 + 4 * len(panels), 3.4, sharey=True)
    for panel, (title, lines) in zip(axes.flat, panels.items(), strict=True):
        for method, counts, remark in lines:
            shares = np.sort(counts)[::-1] / np.mean(counts)
            panel.semilogy(shares[shares > 0], label=literal(method + remark), color=METHOD_COLOURS.get(method))
        panel.set_title(literal(title), fontsize=10)
        panel.set_xlabel("codes in use, commonest first")
        panel.legend(frameon=False, fontsize=8)
    axes[0, 0].set_ylabel("use, relative to an even share")
    return figure
