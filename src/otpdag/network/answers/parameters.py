"""Lists a fitted graph's parameters node by node, as the user declared them and in the user's units."""

from functools import partial

import numpy as np
import pandas as pd
from torch import nn

from otpdag.fit.curvature import Reading
from otpdag.network.declaring.dag import Declaration
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.tables import readable, readable_vector


def readings(network: Network) -> list[Reading]:
    """For each node but the inputs, how to read its parameters and on which scale to make their intervals."""
    result = []
    for name, given in network.dag.given.items():
        if given.node.given:
            continue
        columns = list(getattr(given.family, "columns", [name]))
        mechanisms = [network.mechanisms[column] for column in columns]
        read = partial(_tables, network, columns) if given.mechanism is None else partial(_own, mechanisms[-1].module)
        result.append(Reading(name, mechanisms, read, partial(_links, given, mechanisms[0])))
    return result


def _tables(network: Network, columns: list[str]) -> pd.DataFrame:
    parts = {
        column: readable(network.mechanisms[column], network.dag.declared[column], network.variables)
        for column in columns
    }
    return readable_vector(parts) if len(parts) > 1 else parts[columns[0]]


def _own(module: nn.Module) -> pd.DataFrame:
    """The parameters of a user's module, as one row with a column for each number."""
    values = {
        f"{name}[{','.join(map(str, index))}]" if parameter.numel() > 1 else name: float(parameter.detach()[index])
        for name, parameter in module.named_parameters()
        for index in np.ndindex(*parameter.shape)
    }
    return pd.DataFrame([values], dtype=float)


def _links(given: Declaration, table: nn.Module, frame: pd.DataFrame) -> list[str]:
    """For each column of a node's parameters, the scale on which its interval is symmetric."""
    if given.mechanism is not None:
        return ["identity"] * frame.shape[1]
    if hasattr(given.family, "columns"):
        return ["log" if column.endswith(": variance") else "identity" for column in frame.columns]
    n_extras = len(given.family.extras)
    link = given.family.link if table.slopes is None else "identity"
    return [link] * (frame.shape[1] - n_extras) + ["log"] * n_extras
