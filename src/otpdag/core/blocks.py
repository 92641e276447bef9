"""Cutting a long array into blocks of rows, so that the temporary arrays of a computation stay in a CPU's cache."""

from torch import Tensor

# Longer blocks need more memory and leave the cache. Shorter ones spend more of their time in Python.
_BLOCK_ROWS = 2**15


def blocks_of(rows: Tensor) -> list[slice]:
    """Slices that cover the first axis. A GPU takes all the rows at once."""
    size = _BLOCK_ROWS if rows.is_cpu else len(rows)
    return [slice(first, first + size) for first in range(0, len(rows), size)]
