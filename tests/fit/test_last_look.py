"""A fit that has plainly failed says so, and is not `converged_`."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from otpdag import DAG, BayesianNetwork, Gamma, Normal, Poisson, VonMises
from otpdag.core.families.base import Variable
from otpdag.fit.sanity_checks import independent_log_likelihood

RNG = np.random.default_rng(0)
LINE = pd.DataFrame({"x": (x := RNG.normal(size=100)), "y": RNG.normal(5 + 2 * x)})
REGRESSION = DAG().input("x").observed("y", Normal(), ["x"])


class ThroughOrigin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        return torch.distributions.Normal(self.slope * x, 1)


@pytest.mark.parametrize("method", ["otp", "otp_amortised", "batch_em"])
def test_a_model_that_is_worse_than_independent_columns(method):
    dag = DAG().input("x").observed("y", Normal(), ["x"], ThroughOrigin())
    with pytest.warns(ConvergenceWarning, match="worse than treating the columns as independent"):
        assert not BayesianNetwork(dag, method=method, max_steps=20, n_init=1, random_state=0).fit(LINE).converged_


def test_a_fit_that_ends_worse_than_it_began():
    with pytest.warns(ConvergenceWarning, match="worse than it began"):
        net = BayesianNetwork(REGRESSION, method="otp_amortised", learning_rate=30, max_steps=30, random_state=0)
        assert not net.fit(LINE).converged_


def test_the_end_of_a_schedule_is_not_convergence():
    """Steps this small leave the loss flat."""
    with pytest.warns(ConvergenceWarning, match="stopped after"):
        net = BayesianNetwork(REGRESSION, method="otp_amortised", learning_rate=1e-9, max_steps=30, random_state=0)
        assert not net.fit(LINE).converged_


@pytest.mark.stops_early
@pytest.mark.parametrize("name", ["network", "hmm"])
def test_the_papers_recipe_says_what_it_is_for(tasks, name):
    estimator, data = tasks[name]
    with pytest.warns(UserWarning, match="for checking the paper"):
        estimator.set_params(method="otp_paper", max_steps=1).fit(*data)


@pytest.mark.parametrize(
    ("family", "values", "peer"),
    [
        (Poisson(), RNG.poisson(7, 200) * 1.0, lambda x: stats.poisson(x.mean()).logpmf(x)),
        (Gamma(), RNG.gamma(3, 1e6, 200), lambda x: stats.gamma(*stats.gamma.fit(x, floc=0)).logpdf(x)),
        (VonMises(), RNG.vonmises(3, 5, 200), lambda x: stats.vonmises(*stats.vonmises.fit(x, fscale=1)).logpdf(x)),
    ],
)
def test_the_independent_model_is_just_below_scipys_fit(family, values, peer):
    ours = independent_log_likelihood(family, Variable.of_numbers(values), torch.tensor(values))
    assert 0 < peer(values).sum() - ours < 0.03 * len(values)


def test_the_command_line_says_so_only_of_a_users_own_data(otpdag_cli, capsys, recwarn):
    LINE.abs().round()[["y"]].to_csv("counts.csv", index=False)
    for data, own in (("data=generated_counts", False), ("data=file data.path=counts.csv", True)):
        otpdag_cli("task=poisson method=otp_paper budget=smoke", data)
        said = "".join([*capsys.readouterr(), *(str(warning.message) for warning in recwarn)])
        assert ("for checking the paper" in said) == own
