"""Gives a Normal regression without unknowns the standard errors and t intervals of ordinary least squares."""

import numpy as np
import pandas as pd
from torch import Tensor

from otpdag.fit.information import long_form
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.tables import readable


def for_small_samples(errors: pd.DataFrame, network: Network, rows: Tensor) -> pd.DataFrame:
    """Correct the errors of such regressions for their residual degrees of freedom, and put those in "df"."""
    graph, columns, regressions = network.graph, network.columns(rows), []
    alone = {names[0] for names in network.ties() if len(names) == 1}
    for name in alone & set(network.reals) & set(errors.index.unique("node")):
        table, shown = network.mechanisms[name], ~columns[name].isnan()
        parents = {parent: columns[parent][shown] for parent in graph[name].parents}
        if (
            network.is_linear_normal(name)
            and table.log_scale.requires_grad
            and (shown.all() or (graph[name].observed and not graph.arcs[name]))
            and not any(column.isnan().any() for column in parents.values())
        ):
            index = table.row_index([network.known(parent, parents[parent]) for parent in network.arguments[name]])
            sizes = index.expand(int(shown.sum())).bincount(rows[shown, -1], len(table.natural)).numpy()
            means = readable(table, network.dag.declared[name], network.variables).iloc[:, :-1]
            size = pd.Series(sizes.repeat(means.shape[1]), long_form(name, means).index)
            regressions.append(pd.DataFrame({"size": size, "df": size - means.shape[1]}))
    if not regressions:
        return errors
    small = pd.concat(regressions).query("df > 0").reindex(errors.index)
    return errors.assign(
        df=small["df"].fillna(np.inf), se=errors["se"] * np.sqrt(small["size"] / small["df"]).fillna(1)
    )
