"""Figures that need no display, and that print users' words as they are."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from otpdag.files import atomic_write

METHOD_COLOURS = {
    "otp": "#0072B2",
    "otp_amortised": "#E69F00",
    "otp_paper": "#D55E00",
    "batch_em": "#009E73",
    "map": "#CC79A7",
}


def literal(text: object) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def canvas(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure of `width` × `height` inches, and its (rows, columns) array of axes."""
    figure = Figure((width, height), dpi=110, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def frameless(axes: Any) -> None:
    """Unlike `axis("off")`, this keeps the labels."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png")
