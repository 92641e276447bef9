"""Escape users' words so that they stay plain text in CSV, Markdown and LaTeX."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from otpdag.files import write_text

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    **{character: "\\" + character for character in "&%$#_{}"},
    "*": "{*}",
    **{"†": r"\dag{}", "‡": r"\ddag{}"},
    **{"–": "--", "−": "$-$", "±": r"$\pm$", "×": r"$\times$", "\N{EM SPACE}": r"\quad{}"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "λ": r"$\lambda$"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
}


def spreadsheet_text(cell: Any) -> Any:
    """Put an apostrophe before a cell that starts like a formula, so that a spreadsheet does not run it."""
    formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if formula else cell


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(spreadsheet_text))
    write_text(path, safe.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n"))


def markdown(text: str) -> str:
    """Escape Markdown's special characters. An underscore inside a word, as in `otp_paper`, needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))


def latex(text: str) -> str:
    return "".join(map(_latex_character, " ".join(text.splitlines())))


def _latex_character(character: str) -> str:
    """Escape one character. pdfLaTeX stops at most non-Western ones, so under it they print as code points."""
    western = ord(character) < 0x100 and unicodedata.normalize("NFD", character)[0].isascii()
    if character in _LATEX or (western and character.isprintable()):
        return _LATEX.get(character, character)
    code = f"U+{ord(character):04X}"
    return rf"\ifdefined\Umathcode {character}\else {code}\fi{{}}" if character.isprintable() else code
