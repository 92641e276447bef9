"""A node's built-in mechanism: made from its declaration, and read back in the user's units."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otpdag.errors import InputError
from otpdag.families.base import Variable
from otpdag.families.table import Table
from otpdag.models.network.dag import Declaration

_PSEUDO_ROWS = 0.1  # per category, so that a combination unseen in training stays possible


def split_parents(declared: Declaration, variables: Mapping[str, Variable]) -> tuple[list[str], list[str]]:
    """The discrete parents, and the continuous ones."""
    parents = declared.node.parents
    return [p for p in parents if variables[p].size], [p for p in parents if not variables[p].size]


def build_table(declared: Declaration, variables: Mapping[str, Variable], n_rows: int) -> Table:
    family, own = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    sizes = [variables[parent].size for parent in discrete]

    def given(name: str, low: float, high: float, *event: int) -> Tensor:
        where = f"`{name}` of node {declared.node.name!r}"
        try:
            array = np.broadcast_to(np.asarray(getattr(family, name), np.float64), (*sizes, *event))
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} must be numbers of shape {(*sizes, *event)}.") from error
        if not (((array >= low) & (array <= high)).all() and (not event or np.allclose(array.sum(-1), 1))):
            raise InputError(f"{where} must lie in [{low:g}, {high:g}]{', and sum to 1' if event else ''}.")
        return torch.tensor(array).reshape(-1, *event)

    kept = family.of_node()
    mean, shape = kept.typical_mean(own), (math.prod(sizes), own.size) if own.size else (math.prod(sizes),)
    natural = kept.to_natural(torch.full(shape, mean, dtype=torch.float64))
    table = Table(kept, natural, sizes, len(continuous), _PSEUDO_ROWS * (own.size or 1) / n_rows, mean)
    for name, values in family.frozen(own, given).items():
        if continuous and name == "natural":
            raise InputError(f"The mean of node {declared.node.name!r} cannot be frozen: it has continuous parents.")
        table.get_parameter(name).requires_grad_(False).copy_(values)
    return table


def readable(table: Table, declared: Declaration, variables: Mapping[str, Variable]) -> pd.DataFrame:
    """One row per combination of discrete parents. Linear models are on the scale of their link."""
    family, own = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    natural = table.natural.detach()
    columns: list[Any]
    if table.slopes is None:
        values = table.family.to_mean(natural).reshape(len(natural), -1).numpy()
        if family.support == "labels":
            columns = list(own.labels)
        else:
            values = values[:, -1:]
            columns = [family.mean_name]
    else:
        centres, scales = np.array([(variables[p].centre, variables[p].scale) for p in continuous]).T
        slopes = table.slopes.detach().numpy() / scales
        values = np.concatenate([(natural.numpy() - slopes @ centres)[..., None], slopes], -1)
        columns = ["intercept", *continuous]
        if own.size:  # log-odds against the first category
            values = (values - values[:, :1])[:, 1:].reshape(len(values), -1)
        if family.support == "labels":
            columns = [f"{label}: {term}" for label in own.labels[1:] for term in columns]
    extras = family.readable_extras(table)
    values, columns = np.column_stack([values, *(each.detach() for each in extras.values())]), [*columns, *extras]
    if family.support == "reals":
        values *= own.scale
        values[:, 0] += own.centre
    index: Any = None
    if discrete:
        index = pd.MultiIndex.from_product([variables[parent].labels for parent in discrete], names=discrete)
        index = index.get_level_values(0) if len(discrete) == 1 else index
    return pd.DataFrame(values, index, columns)
