"""Checks a pandas frame against a graph, and encodes it as a tensor of rows."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from otpdag.core.columns import check_frame, describe_column, encoded, label_indices, refuse_dates
from otpdag.core.families import Bernoulli, Categorical, Family, Normal
from otpdag.core.families.base import Variable
from otpdag.errors import InputError
from otpdag.fit.checks import as_floats
from otpdag.memory import check_memory
from otpdag.network.declaring.dag import DAG, AsInData
from otpdag.network.declaring.graph_files import MAX_TABLE_ENTRIES
from otpdag.network.declaring.ties import common_units


def resolved(dag: DAG, frame: pd.DataFrame) -> DAG:
    """The graph with a family for every input, chosen from its column.

    A column holds numbers if most of its values are numbers, so that a stray word in it is reported as an error.
    """
    undecided = [name for name, declared in dag.given.items() if isinstance(declared.family, AsInData)]
    check_frame(frame, undecided)
    families: dict[str, Family] = {}
    for name in undecided:
        refuse_dates(column := frame[name])
        numbers = pd.to_numeric(pd.Series(column.dropna().unique(), dtype=object), errors="coerce").notna().mean() > 0.5
        labelled = isinstance(column.dtype, pd.CategoricalDtype) or not numbers
        families[name] = Bernoulli() if pd.api.types.is_bool_dtype(column) else Categorical() if labelled else Normal()
    return dag.with_families(families)


def describe(dag: DAG, frame: pd.DataFrame) -> dict[str, Variable]:
    """Each node's labels or units, parents first. It refuses a table that is too large, before that is allocated."""
    graph = dag.graph()
    check_frame(frame, graph.observed)
    variables: dict[str, Variable] = {}
    shared = {name: pooled for group in common_units(dag) for pooled in [_pooled(dag, group, frame)] for name in group}
    for node in graph:
        variable = shared.get(node.name) or describe_column(
            node.name, dag.declared[node.name].family, frame[node.name] if node.observed else None
        )
        entries = math.prod(variables[parent].size or 1 for parent in node.parents) * (variable.size or 1)
        if entries > MAX_TABLE_ENTRIES:
            raise InputError(
                f"The table of {node.name!r} would hold {entries:,} entries, and the limit is "
                f"{MAX_TABLE_ENTRIES:,}. Give it fewer discrete parents or categories."
            )
        check_memory(f"The table of {node.name!r}", 300 * entries)
        if node.observed and variable.size:
            _note_labels(node.name, variable.labels, frame[node.name], dag.declared[node.name].family)
        variables[node.name] = variable
    return variables


def _pooled(dag: DAG, group: list[str], frame: pd.DataFrame) -> Variable:
    """The labels or units that a group of tied nodes share, from all their columns together."""
    families = [dag.declared[name].family for name in group]
    columns = [frame[name] for name in group if dag.declared[name].node.observed]
    joined = pd.concat(columns, ignore_index=True).rename(", ".join(group)) if columns else None
    descriptions = [describe_column(name, family, joined) for name, family in zip(group, families, strict=True)]
    if len({tuple(variable.labels) for variable in descriptions}) > 1:
        raise InputError(f"Tied nodes need {', '.join(group)} to have the same labels.")
    return descriptions[0]


def encode(dag: DAG, variables: Mapping[str, Variable], frame: pd.DataFrame, inputs_only: bool = False) -> Tensor:
    """The frame as a float64 tensor (rows, nodes + 1). Hidden nodes are NaN, and the last column is the weight."""
    graph = dag.graph()
    check_frame(frame, shown := graph.inputs if inputs_only else graph.observed)
    check_memory(f"A table of {len(frame):,} rows", 50 * len(frame) * len(variables))
    rows = np.full((len(frame), len(variables) + 1), np.nan)
    for index, (name, variable) in enumerate(variables.items()):
        if name in shown:
            rows[:, index] = encoded(dag.declared[name].family, variable, frame[name])
        if graph[name].given and (gaps := np.isnan(rows[:, index])).any():
            raise InputError(
                f"The input {name!r} is missing in row {frame.index[gaps][0]}. It has no model: fill it in, drop the "
                "row, or declare it with `observed`."
            )
    rows[:, -1] = 1
    return torch.from_numpy(rows)


def _note_labels(name: str, labels: Sequence[Any], column: pd.Series, family: Family) -> None:
    """Warn of labels that look like a mistake."""
    if isinstance(labels, range) and isinstance(family, Categorical):
        seen = np.unique(label_indices(column, labels, False))
        if 0 not in seen and len(seen) > 1:
            message = (
                f"Categorical({len(labels)}) gives {name!r} the labels 0 to {len(labels) - 1}, and 0 never occurs."
            )
            warnings.warn(f"{message} List the labels to choose others.", stacklevel=1)
    spellings = Counter(str(label).casefold() for label in labels) if not isinstance(labels, range) else Counter()
    if twins := [label for label in labels if spellings and spellings[str(label).casefold()] > 1]:
        warnings.warn(
            f"Labels of {name!r} differ only in case, and are kept apart: {', '.join(twins[:10])}.", stacklevel=1
        )


def digest_of(rows: Tensor) -> str:
    """A hash of the rows that does not depend on their order."""
    return f"{pd.util.hash_pandas_object(pd.DataFrame(rows.numpy().round(9)), index=False).to_numpy().sum():x}"


def with_labels(dag: DAG, frame: pd.DataFrame) -> DAG:
    """The graph with all the frame's labels listed, so that a fit to some rows knows the labels of the rest."""
    labels = {name: variable.labels for name, variable in describe(dag, frame).items()}
    listed = [
        name for name, declared in dag.given.items() if declared.family.support == "labels" and declared.node.observed
    ]
    return dag.with_families(
        {name: Categorical(list(labels[name]), getattr(dag.given[name].family, "probs", None)) for name in listed}
    )


def counted(frame: pd.DataFrame, sample_weight: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Check the weights, and drop the rows of weight 0, so that those affect nothing, not even a column's scale."""
    if sample_weight is None:
        return frame, None
    check_frame(frame, [])
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (len(frame),) or not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(f"sample_weight must be {len(frame)} finite numbers, one a row, none negative and not all 0.")
    return frame[weights > 0], weights[weights > 0]


def weighted_rows(
    dag: DAG, variables: Mapping[str, Variable], frame: pd.DataFrame, weights: np.ndarray | None
) -> Tensor:
    rows = encode(dag, variables, frame)
    if weights is not None:
        rows[:, -1] = rows.new_tensor(weights)
    return rows
