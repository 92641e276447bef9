"""Keeping users' words as text in CSV, Markdown and LaTeX."""

import re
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
    **{
        "±": r"$\pm$",
        "α": r"$\alpha$",
        "λ": r"$\lambda$",
        "ε": r"$\epsilon$",
        "η": r"$\eta$",
        "×": r"$\times$",
    },
}


def spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it."""
    formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if formula else cell


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(spreadsheet_text))
    write_text(path, safe.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n"))


def markdown(text: str) -> str:
    """An underscore inside a word is no markup, so `otp_paper` stays as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))


def latex(text: str) -> str:
    return " ".join(text.splitlines()).translate(str.maketrans(_LATEX))
