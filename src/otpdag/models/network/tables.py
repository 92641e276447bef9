"""A node's built-in mechanism: made from its declaration, and read back in the user's units."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from otpdag.core.mechanisms import CategoricalTable, NormalTable, PoissonTable, Table
from otpdag.errors import InputError
from otpdag.models.network.dag import Declaration
from otpdag.models.network.families import Bernoulli, Categorical, Normal, Poisson
from otpdag.models.network.variables import Variable

_PSEUDO_ROWS = 0.1  # per category, so that a combination unseen in training stays possible


def split_parents(declared: Declaration, variables: Mapping[str, Variable]) -> tuple[list[str], list[str]]:
    """The discrete parents, and the continuous ones."""
    parents = declared.node.parents
    return [p for p in parents if variables[p].size], [p for p in parents if not variables[p].size]


def build_table(declared: Declaration, variables: Mapping[str, Variable], n_rows: int) -> Table:
    family, own = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    sizes = [variables[parent].size for parent in discrete]
    rows = torch.zeros(math.prod(sizes), dtype=torch.float64)
    shape = (sizes, len(continuous), _PSEUDO_ROWS * (own.size or 1) / n_rows)

    def given(name: str, values: Any, low: float, high: float, *event: int) -> Tensor:
        where = f"`{name}` of node {declared.node.name!r}"
        if continuous and name != "sd":
            raise InputError(f"{where} cannot be frozen, since the node has continuous parents.")
        try:
            array = np.broadcast_to(np.asarray(values, np.float64), (*sizes, *event))
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} must be numbers of shape {(*sizes, *event)}.") from error
        if not (((array >= low) & (array <= high)).all() and (not event or np.allclose(array.sum(-1), 1))):
            raise InputError(f"{where} must lie in [{low:g}, {high:g}]{', and sum to 1' if event else ''}.")
        return torch.tensor(array).reshape(-1, *event)

    table: Table
    if isinstance(family, Normal):
        table = NormalTable(rows, rows.clone(), *shape)
        if family.mean is not None:
            freeze(table.natural, (given("mean", family.mean, -1e300, 1e300) - own.centre) / own.scale)
        if family.sd is not None:
            freeze(table.log_scale, (given("sd", family.sd, 1e-300, 1e300) / own.scale).log())
    elif isinstance(family, Poisson):
        table = PoissonTable(rows + math.log(own.centre + 0.01), *shape, own.centre + 0.01)
        if family.rate is not None:
            freeze(table.natural, table.to_natural(given("rate", family.rate, 0, 1e15)))
    else:
        table = CategoricalTable(rows.unsqueeze(-1).repeat(1, own.size), *shape, 1 / own.size)
        if family.probs is not None and isinstance(family, Categorical):
            freeze(table.natural, table.to_natural(given("probs", family.probs, 0, 1, own.size)))
        elif family.probs is not None:
            ones = given("probs", family.probs, 0, 1)
            freeze(table.natural, table.to_natural(torch.stack([1 - ones, ones], -1)))
    return table


def freeze(parameter: nn.Parameter, values: Tensor) -> None:
    parameter.requires_grad_(False).copy_(values)


def readable(table: Table, declared: Declaration, variables: Mapping[str, Variable]) -> pd.DataFrame:
    """One row per combination of discrete parents. Linear models are on the scale of their link."""
    family, own = declared.family, variables[declared.node.name]
    discrete, continuous = split_parents(declared, variables)
    natural = table.natural.detach()
    columns: list[Any]
    if table.slopes is None:
        values = table.to_mean(natural).reshape(len(natural), -1).numpy()
        if isinstance(family, Categorical):
            columns = list(own.labels)
        else:
            values = values[:, -1:]
            columns = [{Bernoulli: "p", Normal: "mean", Poisson: "rate"}[type(family)]]
    else:
        centres, scales = np.array([(variables[p].centre, variables[p].scale) for p in continuous]).T
        slopes = table.slopes.detach().numpy() / scales
        values = np.concatenate([(natural.numpy() - slopes @ centres)[..., None], slopes], -1)
        columns = ["intercept", *continuous]
        if own.size:  # log-odds against the first category
            values = (values - values[:, :1])[:, 1:].reshape(len(values), -1)
        if isinstance(family, Categorical):
            columns = [f"{label}: {term}" for label in own.labels[1:] for term in columns]
    if isinstance(table, NormalTable):
        values = np.column_stack([values, table.log_scale.detach().exp().numpy()]) * own.scale
        values[:, 0] += own.centre
        columns.append("sd")
    index: Any = None
    if discrete:
        index = pd.MultiIndex.from_product([variables[parent].labels for parent in discrete], names=discrete)
        index = index.get_level_values(0) if len(discrete) == 1 else index
    return pd.DataFrame(values, index, columns)
