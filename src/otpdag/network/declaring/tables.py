"""Builds a node's built-in mechanism from its declaration, and converts its parameters to and from the user's units."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from otpdag.core.families.base import Variable
from otpdag.core.families.coefficients import coefficients
from otpdag.core.families.table import Table, checked_fields
from otpdag.errors import InputError
from otpdag.network.declaring.dag import Declaration

# The prior's weight for each label, in rows. It keeps an unseen combination possible, and biases rare ones a little.
PSEUDO_ROWS = 0.1


def split_parents(declared: Declaration, variables: Mapping[str, Variable]) -> tuple[list[str], list[str]]:
    """A node's discrete parents, and its continuous ones."""
    parents = declared.node.parents
    return [p for p in parents if variables[p].size], [p for p in parents if not variables[p].size]


def build_table(declared: Declaration, variables: Mapping[str, Variable], prior_weight: float) -> Table:
    """Make a node's table, with any frozen values. `prior_weight` is the smoothing divided by the number of rows."""
    family, variable = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    sizes = [variables[parent].size for parent in discrete]

    given = checked_fields(family, f"node {declared.node.name!r}", sizes)
    kept = family.of_node()
    mean, shape = (
        kept.typical_mean(variable),
        (math.prod(sizes), variable.size) if variable.size else (math.prod(sizes),),
    )
    natural = kept.to_natural(torch.full(shape, mean, dtype=torch.float64))
    table = Table(kept, natural, sizes, len(continuous), PSEUDO_ROWS * (variable.size or 1) * prior_weight, mean)
    table.suit([variable])
    for name, values in family.frozen(variable, given).items():
        if continuous and name == "natural":
            raise InputError(f"The mean of node {declared.node.name!r} cannot be frozen: it has continuous parents.")
        table.get_parameter(name).requires_grad_(False).copy_(values)
    return table


def readable_vector(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A vector node's means or regressions and its covariance, from each column's regression on the earlier ones."""
    names, first = list(parts), next(iter(parts.values()))
    terms = list(first.columns[:-1])
    links = np.zeros((len(first), len(names), len(names)))
    for index, part in enumerate(parts.values()):
        links[:, index, :index] = part.to_numpy()[:, len(terms) : -1]
    spread, values = (
        np.linalg.inv(np.eye(len(names)) - links),
        np.stack([part.to_numpy()[:, [*range(len(terms)), -1]] for part in parts.values()], 1),
    )
    roots, pairs = spread * values[:, None, :, -1], np.triu_indices(len(names))
    columns = [f"{name}: {term}" for name in names for term in terms]
    columns += [
        f"{names[i]}: variance" if i == j else f"{names[i]}, {names[j]}: covariance"
        for i, j in zip(*pairs, strict=True)
    ]
    covariances = (roots @ roots.transpose(0, 2, 1))[:, *pairs]
    return pd.DataFrame(
        np.hstack([(spread @ values[..., :-1]).reshape(len(first), -1), covariances]), first.index, columns
    )


def readable(table: Table, declared: Declaration, variables: Mapping[str, Variable]) -> pd.DataFrame:
    """A table's parameters in the user's units, with a row for each combination of discrete parents.

    The coefficients of a regression are on the scale of its link function.
    """
    family, variable = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    natural, extras = table.natural.detach(), family.readable_extras(table)
    if table.slopes is None:
        values = table.family.to_mean(natural).reshape(len(natural), -1).numpy()
        labelled = family.support == "labels"
        values, columns = (values, list(variable.labels)) if labelled else (values[:, -1:], [family.mean_name])
    else:
        inputs, labels = (
            {name: variables[name] for name in continuous},
            variable.labels if family.support == "labels" else (),
        )
        lines = coefficients(natural, table.slopes, inputs, labels, list(extras))
        values, columns = lines.to_numpy(), list(lines)
    values, columns = (
        np.column_stack([values, *(extra.detach().numpy() for extra in extras.values())]),
        [*columns, *extras],
    )
    if family.support == "reals":  # of its extras, only the first has units
        values[:, : len(columns) + 1 - len(extras)] *= variable.scale
        values[:, 0] += variable.centre
    index: Any = None
    if discrete:
        index = pd.MultiIndex.from_product([variables[parent].labels for parent in discrete], names=discrete)
        index = index.get_level_values(0) if len(discrete) == 1 else index
    return pd.DataFrame(values, index, columns)


def take_readable(table: Table, declared: Declaration, variables: Mapping[str, Variable], values: np.ndarray) -> None:
    """Set a table's parameters from values in the layout of `readable`."""
    family, variable, entries = declared.family, variables[declared.node.name], torch.tensor(values)
    if family.support == "reals":
        entries[:, 0] -= variable.centre
        entries[:, : entries.shape[1] + 1 - len(family.extras)] /= variable.scale
    for name in reversed(family.extras):
        table.get_parameter(name).copy_(entries[:, -1].log())
        entries = entries[:, :-1]
    if table.slopes is None:
        means = torch.hstack([1 - entries, entries]) if family.support == "bits" else entries
        table.natural.copy_(table.family.to_natural(means).view_as(table.natural))
        return
    if variable.size:  # the first category's log-odds are 0
        entries = torch.nn.functional.pad(entries.reshape(len(entries), variable.size - 1, -1), (0, 0, 1, 0))
    parents = [variables[parent] for parent in split_parents(declared, variables)[1]]
    centres, scales = entries.new_tensor([(parent.centre, parent.scale) for parent in parents]).T
    table.slopes.copy_(entries[..., 1:] * scales)
    table.natural.copy_(entries[..., 0] + entries[..., 1:] @ centres)
