"""Blocks of rows, stacked tables, groups of items and the joint Normal all leave a fit's steps as they were."""

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from scipy import special, stats
from stand_in_device import second_device

import otpdag
from otpdag import DAG, BayesianNetwork, Bernoulli, Categorical, MultivariateNormal, Normal, Poisson
from otpdag.fit.loop import device_options, train
from otpdag.network.fitting import natural_steps, stacking
from otpdag.network.inference import coupling as otp
from otpdag.network.inference import items, joint_normal

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The graph is not ident"
)


def with_gaps(values, rng):
    return pd.DataFrame(values, dtype=float).add_prefix("x").mask(rng.random(values.shape) < 0.1)


def item_response(rng):
    chances = special.expit(rng.normal(size=18) + rng.normal(size=(201, 1)) * rng.uniform(0.7, 2, 18))
    frame, dag = with_gaps(rng.random(chances.shape) < chances, rng), DAG().hidden("trait", Normal())
    for name in frame:
        dag.observed(name, Bernoulli(), ["trait"])
    return dag, frame


def latent_classes(rng):
    classes = rng.choice(2, 201, p=[0.3, 0.7])
    frame = with_gaps(rng.binomial(2, rng.uniform(0.1, 0.9, (2, 18))[classes]), rng)
    dag = DAG().input("age").hidden("class", Categorical(2))
    for name in frame:
        dag.observed(name, Categorical(3), ["class"])
    dag.observed("visits", Poisson(), ["class", "age"]).tie("x0", "x1")
    return dag, frame.assign(age=rng.normal(size=201), visits=rng.poisson(1 + 3 * classes))


def chain_with_gaps(rng):
    frame, dag = with_gaps(rng.normal(size=(101, 19)).cumsum(1), rng), DAG()
    for index, name in enumerate(frame):
        dag.observed(name, Normal(), list(frame.columns[max(0, index - 1) : index]))
    return dag, frame


def binary_chain(rng):
    frame, dag = with_gaps(rng.normal(size=(101, 19)).cumsum(1) > 0, rng), DAG()
    for index, name in enumerate(frame):
        dag.observed(name, Bernoulli(), list(frame.columns[max(0, index - 1) : index]))
    return dag, frame


def hidden_chain(rng):
    frame = pd.DataFrame(rng.normal(rng.normal(size=(101, 17)).cumsum(1))).add_prefix("x")
    dag = DAG().input("dose")
    for index, name in enumerate(frame):
        dag.hidden(f"z{index}", Normal(), [f"z{index - 1}" if index else "dose"]).observed(
            name, Normal(), [f"z{index}"]
        )
    return dag, frame.assign(dose=rng.normal(size=101))


def assert_same_fit(first, second):
    pd.testing.assert_frame_equal(first.history_, second.history_, rtol=1e-7, atol=1e-9)
    for name, table in first.parameters_.items():
        pd.testing.assert_frame_equal(table, second.parameters_[name], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("make", [item_response, latent_classes, chain_with_gaps, binary_chain, hidden_chain])
def test_blocks_and_shortcuts_take_the_steps_of_one_node_at_a_time_on_all_rows(make, monkeypatch):
    rng = np.random.default_rng(0)
    dag, frame = make(rng)
    weights, options = rng.uniform(0.5, 2, len(frame)), {"max_steps": 4, "n_init": 2, "epsilon": 0.9, "random_state": 0}

    def fit():
        estimator = BayesianNetwork(dag, **options)
        module, _ = estimator.prepare(frame, sample_weight=weights)
        train(module, **device_options("cpu"))
        return estimator.adopt(module), module

    quick, module = fit()
    assert module._stacks and module.block_size >= len(frame)
    with monkeypatch.context() as patch:
        patch.setattr(otp.RowCoupling, "rows_per_block", lambda *_: len(frame) // 2)  # the last has one row
        blocked, module = fit()
    assert module.batches.per_epoch == 1
    monkeypatch.setattr(stacking, "_LEAST_MEMBERS", 1000)
    monkeypatch.setattr(items, "_LEAST_ITEMS", 1000)
    monkeypatch.setattr(joint_normal, "_DENSE_NODES", ())
    plain, module = fit()
    assert not module._stacks
    assert_same_fit(quick, plain)
    assert_same_fit(blocked, plain)


def test_many_items_in_blocks_reach_a_maximum_of_the_gauss_hermite_likelihood(monkeypatch):
    monkeypatch.setattr(otp.RowCoupling, "rows_per_block", lambda *_: 120)
    dag, frame = item_response(np.random.default_rng(0))
    net = BayesianNetwork(dag, smoothing=0, n_init=1, random_state=0).fit(frame)
    values = torch.tensor(pd.concat([net.parameters_[name] for name in frame]).to_numpy(), requires_grad=True)
    nodes, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(121))
    answers = torch.tensor(frame.to_numpy()).unsqueeze(1)
    logs = torch.distributions.Bernoulli(logits=values[:, 0] + nodes[:, None] * values[:, 1]).log_prob(
        answers.nan_to_num(0)
    )
    total = ((logs * ~answers.isnan()).sum(-1) + (weights / weights.sum()).log()).logsumexp(1).sum()
    assert net.converged_ and len(frame) * net.score(frame) == pytest.approx(total.item(), abs=1e-3)
    assert torch.autograd.grad(total, values)[0].abs().max() < 0.05


def test_the_loss_of_a_long_hidden_chain_is_that_of_its_dense_normal():
    dag, frame = hidden_chain(np.random.default_rng(0))
    before, after = (BayesianNetwork(dag, max_steps=steps, n_init=1, random_state=0).fit(frame) for steps in (1, 2))
    names = list(before.parameters_)
    tables = pd.concat(before.parameters_).droplevel(1).reindex(columns=["intercept", "sd", "dose", *names]).fillna(0)
    tables.loc[:, "intercept"] += [table.get("mean", [0])[0] for table in before.parameters_.values()]
    effects = np.linalg.inv(np.eye(len(names)) - tables[names])[[names.index(name) for name in frame.columns[:-1]]]
    means = (tables["intercept"].to_numpy() + np.outer(frame["dose"], tables["dose"])) @ effects.T
    root, seen = effects * tables["sd"].to_numpy(), frame.iloc[:, :-1]
    log_likelihood = stats.multivariate_normal(cov=root @ root.T).logpdf(seen - means).mean()
    assert after.history_["loss"].iloc[-1] == pytest.approx(-log_likelihood - np.log(seen.std(ddof=0)).sum())


def test_a_stacked_fit_resumes_where_it_stopped(tmp_path):
    dag, frame = item_response(np.random.default_rng(0))

    class SaveOnce(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if module.progress.step == 6:
                trainer.save_checkpoint(tmp_path / "six.ckpt")

    fits = []
    for options in ({"callbacks": [SaveOnce()]}, {"resume": tmp_path / "six.ckpt"}):
        estimator = BayesianNetwork(dag, max_steps=9, n_init=2, random_state=0)
        module, _ = estimator.prepare(frame)
        train(module, **options, **device_options("cpu"))
        fits.append(estimator.adopt(module))
    assert_same_fit(*fits)


@pytest.mark.parametrize("make", [item_response, hidden_chain])
def test_stacks_and_blocks_run_on_a_second_device(make, monkeypatch):
    monkeypatch.setattr(otp.RowCoupling, "rows_per_block", lambda *_: 100)
    dag, frame = make(np.random.default_rng(0))
    local, remote = (BayesianNetwork(dag, max_steps=2, n_init=1, random_state=0).prepare(frame)[0] for _ in range(2))
    train(local)
    with second_device() as options:
        train(remote, **options)
    np.testing.assert_allclose(remote.history()["loss"], local.history()["loss"])
    torch.testing.assert_close(remote.model.state_dict(), local.model.state_dict())


def test_a_step_whose_regressions_exceed_the_memory_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(otp.RowCoupling, "rows_per_block", lambda *_: 50)
    monkeypatch.setattr(natural_steps, "check_memory", lambda what, size: otpdag.memory.check_memory(what, 1e12 * size))
    dag, frame = latent_classes(np.random.default_rng(0))
    with pytest.raises(ValueError, match="201 rows, which a smaller batch_size would reduce, needs"):
        BayesianNetwork(dag, n_init=1).fit(frame)
    assert BayesianNetwork(dag, n_init=1, batch_size=50, max_steps=2).fit(frame).n_steps_ == 2


class WideDecoder(torch.nn.Module):
    def __init__(self, loadings):
        super().__init__()
        self.layer = torch.nn.Linear(2, len(loadings))
        self.layer.weight.data, self.layer.bias.data = torch.tensor(loadings), torch.zeros(len(loadings))

    def forward(self, a, b):
        means = self.layer(torch.stack([a, b], -1))
        return torch.distributions.Independent(torch.distributions.Normal(means, 1.0), 1)


def test_a_wide_mechanism_has_a_small_proposal_and_the_posterior_of_factor_analysis():
    rng = np.random.default_rng(0)
    loadings = 0.1 * rng.normal(size=(110, 2))
    frame = pd.DataFrame(rng.normal(rng.normal(size=(20, 2)) @ loadings.T)).add_prefix("x")
    dag = DAG().hidden("a", Normal(0, 1)).hidden("b", Normal(0, 1))
    dag.observed("x", MultivariateNormal(list(frame)), ["a", "b"], WideDecoder(loadings))
    BayesianNetwork(dag, max_steps=1, n_init=1, learning_rate=1e-9, random_state=0).fit(frame).save("model")
    net = otpdag.load("model", {"x": WideDecoder(loadings)})
    assert net._fitted.coupling.proposal.linear.out_features == 112 * 4
    frame.iloc[0, 5] = np.nan
    for row, means in zip(frame.to_numpy(), net.infer(frame).xs("mean", axis=1, level=1).to_numpy(), strict=True):
        shown = loadings[~np.isnan(row)]
        np.testing.assert_allclose(
            means, np.linalg.solve(np.eye(2) + shown.T @ shown, shown.T @ row[~np.isnan(row)]), atol=0.15
        )
