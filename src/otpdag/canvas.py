"""Create and save Matplotlib figures without a display, and print users' words in them unchanged."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from otpdag.files import atomic_write

METHOD_COLOURS = {
    "otp": "#0072B2",
    "otp_amortised": "#E69F00",
    "otp_paper": "#D55E00",
    "batch_em": "#009E73",
    "map": "#CC79A7",
    "svi": "#56B4E9",
    "prodlda": "#CC79A7",
    "vqvae": "#009E73",
    "vqvae_ema": "#56B4E9",
}
# Together these cap a picture at 4,400 pixels a side. A higher resolution is sharper, and makes larger reports.
_DPI, _MOST_INCHES = 110, 40


def literal(text: object, most: int = 120) -> str:
    """Text that is safe to draw, shortened in the middle to `most` characters.

    Matplotlib would otherwise read what lies between two dollar signs as a formula.
    """
    whole = str(text)
    return (whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[1 - most // 2 :]}").replace("$", r"\$")


def canvas(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure of `width` × `height` inches, within what a viewer can open, and its (rows, columns) array of axes."""
    figure = Figure((min(width, _MOST_INCHES), min(height, _MOST_INCHES)), dpi=_DPI, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def frameless(axes: Any) -> None:
    """Hide the ticks and the frame. Unlike `axis("off")`, this keeps the labels."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def save(figure: Figure, path: Path) -> None:
    """Write a figure in the format of the path's suffix, and warn of characters that no font can draw."""
    with atomic_write(path) as stream:
        lacking = write(figure, stream, path.suffix[1:])
    if lacking:
        examples = " ".join(map(chr, sorted(lacking)[:5]))
        warnings.warn(f"No installed font has {examples}, so {path.name} shows boxes. Noto fonts do.", stacklevel=1)


def write(figure: Figure, stream: BinaryIO, form: str) -> set[int]:
    """Write a figure to a stream, and return the characters that no font has.

    If labels reach far beyond the figure, the resolution is lowered to keep the picture within its size limit.
    """
    texts = figure.findobj(Text)
    families, lacking = _fonts_for(
        {ord(character) for text in texts for character in text.get_text() if ord(character) > 0x24F}
    )
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        dpi = _DPI * min(1, _MOST_INCHES / max(figure.get_tightbbox().size))
        undated = {"CreationDate": None} if form == "pdf" else None
        figure.savefig(stream, format=form, dpi=dpi, bbox_inches="tight", metadata=undated)
    return lacking


def _fonts_for(characters: set[int]) -> tuple[list[str], set[int]]:
    """Installed fonts that have what the default one lacks, and the characters that none has."""
    lacking = characters - font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap().keys()
    families: list[str] = []
    for file in sorted(font_manager.findSystemFonts()) if lacking else ():
        with suppress(RuntimeError, OSError, NotImplementedError):  # such as a font of bitmaps
            font = font_manager.get_font(file)
            if covered := lacking & font.get_charmap().keys():
                font_manager.fontManager.addfont(file)  # it may be newer than matplotlib's list
                lacking, families = lacking - covered, [*families, font.family_name]
    return families, lacking
