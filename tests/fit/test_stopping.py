"""`converged_` means a maximum of the likelihood, which is checked here by optimisers that share no code with ours."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning
from statsmodels.api import OLS

from otpdag import DAG, HMM, BayesianNetwork, Categorical, Normal, Poisson
from otpdag.core.families import FAMILIES, Binomial
from otpdag.core.families.table import Table


def overlapping(seed):
    """Two Poisson groups so close that EM needs thousands of steps."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"n": rng.poisson(np.where(rng.random(600) < 0.4, 3.0, 5.0))})


@pytest.mark.parametrize(("kind", "method"), [("graph", "otp"), ("graph", "batch_em"), ("chain", "otp")])
def test_a_mixture_on_which_em_crawls(kind, method):
    frame = overlapping(len(kind + method))

    def loss(values):
        logs = stats.poisson.logpmf(frame.to_numpy(), np.exp(values[:2]))
        return -special.logsumexp(logs, 1, special.softmax([0, values[2]])).sum()

    options = {"method": method, "smoothing": 0, "random_state": 0, "n_init": 1}
    if kind == "graph":
        dag = DAG().hidden("z", Categorical(2)).observed("n", Poisson(), ["z"])
        model = BayesianNetwork(dag, **options).fit(frame)
        total = 600 * model.score(frame)
    else:  # sequences of one step are a mixture
        model = HMM(2, {"n": Poisson()}, **options).fit(frame, [1] * 600)
        total = model.score(frame, [1] * 600)
    best = optimize.minimize(loss, [1, 1.6, 0], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-8})
    assert model.converged_ and total == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("smoothing", [0, 1])
def test_a_maximum_on_a_boundary(smoothing):
    """With these correlations the factor is `a` itself, so the maximum is that of three regressions."""
    correlations = [[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]]
    frame = pd.DataFrame(np.random.default_rng(0).multivariate_normal([0] * 3, correlations, 500), columns=[*"abc"])
    dag = DAG().hidden("z", Normal())
    for name in frame:
        dag.observed(name, Normal(), ["z"])
    net = BayesianNetwork(dag, smoothing=smoothing, random_state=0).fit(frame)
    best = sum(OLS.from_formula(formula, frame).fit().llf for formula in ("a ~ 1", "b ~ a", "c ~ a"))
    assert net.converged_ and 500 * net.score(frame) == pytest.approx(best, abs=0.02 if smoothing else 1e-3)


def test_a_fit_that_is_cut_short_has_not_converged():
    dag = DAG().hidden("z", Categorical(2)).observed("n", Poisson(), ["z"])
    with pytest.warns(ConvergenceWarning, match="stopped after 40 steps"):
        net = BayesianNetwork(dag, max_steps=40, batch_size=100, n_init=1, random_state=0).fit(overlapping(0))
    assert not net.converged_


@pytest.mark.parametrize("name", ["bernoulli", "categorical", "poisson", "binomial"])
def test_the_finish_has_the_prior_of_the_natural_steps(name):
    family = Binomial(5) if name == "binomial" else FAMILIES[name]()
    table = Table(family, 2 * torch.randn(6, 4).double(), [6], pseudo_count=0.3, prior_mean=0.25)
    (gradient,) = torch.autograd.grad(family.prior_cost(table), table.natural)
    per_trial = getattr(family, "trials", 1)
    torch.testing.assert_close(gradient, per_trial * family.prior_gradient(table).detach())
