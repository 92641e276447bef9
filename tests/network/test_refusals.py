"""What a graph cannot do is refused by name, with a remedy that works."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions, nn

from otpdag import (
    DAG,
    BayesianNetwork,
    Bernoulli,
    Beta,
    Categorical,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
    VonMises,
)
from otpdag.errors import InputError


def fit(dag, frame):
    return BayesianNetwork(dag, max_steps=2, n_init=1).fit(frame)


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("family", "values", "remedy", "mended"),
    [
        (Gamma(), [0, 2.0, 3], "half the least positive value", lambda x: x.replace(0, 1.0)),
        (LogNormal(), [0, 2.0, 3], "set those cells to NaN", lambda x: x.replace(0, np.nan)),
        (Beta(), [0, 0.4, 1], r"\(x \* \(n - 1\) \+ 0.5\) / n", lambda x: (x * 2 + 0.5) / 3),
        (VonMises(), [0, 90.0, 350], "np.radians", np.radians),
        (Normal(), [*"aba"], "pd.get_dummies", lambda x: pd.get_dummies(x)["b"]),
    ],
)
def test_ordinary_values_outside_a_family(family, values, remedy, mended):
    dag, frame = DAG().observed("x", family), pd.DataFrame({"x": values})
    with pytest.raises(InputError, match=f"'x'.*{remedy}"):
        fit(dag, frame)
    frame["x"] = mended(frame["x"])
    assert np.isfinite(fit(dag, frame).score(frame))


class Giving(nn.Module):
    def __init__(self, law, part=None):
        super().__init__()
        self.law, self.shift, self.part = law, nn.Parameter(torch.zeros(())), part

    def forward(self, x):
        return self.law(x + self.shift)


LAWS = {
    "bit": lambda x: distributions.Bernoulli(logits=x),
    "three": lambda x: distributions.Categorical(logits=torch.stack([x, -x, 0 * x], -1)),
    "count": lambda x: distributions.Poisson(x.exp()),
    "real": lambda x: distributions.Normal(x, 1),
    "positive": lambda x: distributions.LogNormal(x, 1),
    "share": lambda x: distributions.Beta(x.exp(), 1),
    "bits": lambda x: distributions.Independent(distributions.Bernoulli(logits=torch.stack([x, x], -1)), 1),
    "pair": lambda x: distributions.Independent(distributions.Normal(torch.stack([x, x], -1), 1), 1),
}


@pytest.mark.parametrize(
    ("family", "suitable"),
    [
        (Bernoulli(), {"bit"}),
        (Categorical(3), {"three"}),
        (Poisson(), {"count"}),
        (Normal(), {"real", "positive", "share"}),
        (Gamma(), {"positive", "share"}),
        (Beta(), {"share"}),
        (MultivariateNormal(["y", "w"]), {"pair"}),
    ],
)
def test_a_mechanism_gives_a_distribution_of_its_nodes_values(family, suitable):
    values = [0, 1, 1] if family.support in ("bits", "labels", "counts") else [0.2, 0.5, 0.7]
    frame = pd.DataFrame({"x": [0.0, 1, 2], "y": values, "w": values})
    for kind, law in LAWS.items():
        net = BayesianNetwork(DAG().input("x").observed("y", family, ["x"], Giving(law)), n_init=1)
        if kind in suitable:
            net.prepare(frame)
        else:
            with pytest.raises(InputError, match="mechanism of '[yw]' returns"):
                net.prepare(frame)


def test_mechanisms_that_share_a_submodule():
    frame, part = pd.DataFrame(np.eye(3), columns=[*"xab"]), nn.Linear(1, 1)
    dag = DAG().input("x")
    for name in "ab":
        dag.observed(name, Normal(), ["x"], Giving(LAWS["real"], part))
    with pytest.raises(InputError, match="'a' and 'b' share the parameter 'part.weight'"):
        BayesianNetwork(dag).prepare(frame)
    BayesianNetwork(dag.tie("a", "b")).prepare(frame)


@pytest.mark.stops_early
def test_infer_points_to_query_for_a_blank_column():
    frame = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [0.1, 0.9, 2.2, 2.9]})
    net = fit(DAG().input("x").observed("y", Normal(), ["x"]), frame)
    with pytest.warns(UserWarning, match=r"hidden nodes only.*query\('y'"):
        net.infer(frame.assign(y=np.nan))
    assert net.query("y", {"x": 2})["mean"] == pytest.approx(2, abs=0.1)
