"""Convert a user's table to a DataFrame, reading each column as its distribution family requires."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from otpdag.core.families import Categorical, Family, Normal
from otpdag.io.tables import Sheet
from otpdag.missing import MISSING_WORDS


def label_columns(families: Mapping[str, Family]) -> dict[str, Any]:
    """The columns that hold labels, with the categories that each declares."""
    return {
        name: getattr(family, "categories", None) for name, family in families.items() if family.support == "labels"
    }


def typed_frame(sheet: Sheet, families: Mapping[str, Family]) -> pd.DataFrame:
    def column(name: str, family: Family) -> object:
        if family.support != "labels":
            return sheet.numbers(name, "reals" if family.support == "bounded" else family.support)
        codes, words = sheet.words(name)
        if sheet.dialect.decimal == "comma":
            words = words.str.replace(r"^([+-]?\d*),(\d+)$", r"\1.\2", regex=True)
        return pd.Series(words.where(words != "").to_numpy()[codes], sheet.cells.index, object, copy=False)

    return pd.DataFrame(
        {name: column(name, family) for name, family in families.items()}, sheet.cells.index, copy=False
    )


def family_of_cells(sheet: Sheet, name: str) -> Family:
    """The family of an input column: normal if most of its distinct cells are numbers, or else categorical.

    A stray word among numbers is then reported as a fault, and does not turn the column into labels.
    """
    if sheet.is_numeric(name):
        return Normal()
    _, words = sheet.words(name)
    numbers = sheet.parsed(words[~words.str.lower().isin(MISSING_WORDS)])
    return Normal() if 2 * np.isfinite(numbers).sum() > len(numbers) else Categorical()
