"""`prepare` and `adopt`, and what a fit says of itself."""

import warnings

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from otpdag import DAG, BayesianNetwork, Normal, Poisson, PoissonHMM, TopicModel, load
from otpdag.fit.loop import train
from otpdag.io.series import generated_counts

COUNTS = generated_counts(0).splits["train"][0]


@pytest.mark.filterwarnings("ignore")
def test_a_plain_trainer_gives_the_model_that_fit_gives(every_fit):
    estimator, data = every_fit
    module, batches = estimator.set_params(max_steps=5).prepare(*data)
    trainer = pl.Trainer(accelerator="cpu", enable_progress_bar=False, enable_model_summary=False)
    trainer.fit(module, datamodule=batches)
    np.testing.assert_equal(estimator.adopt(module)._stored()[1], clone(estimator).fit(*data)._stored()[1])
    assert "objective/loss" in trainer.logged_metrics and any("training/" in name for name in trainer.logged_metrics)


@pytest.mark.filterwarnings("ignore")
def test_early_stopping_on_validation_data():
    estimator = PoissonHMM(4, method="otp_amortised", random_state=0)
    module, batches = estimator.prepare(COUNTS, validation=(COUNTS[::2], None))
    stop = pl.callbacks.EarlyStopping("validation/nats", min_delta=1e6, patience=1)
    trainer = pl.Trainer(accelerator="cpu", callbacks=[stop], val_check_interval=10, enable_progress_bar=False)
    trainer.fit(module, datamodule=batches)
    with pytest.warns(ConvergenceWarning, match="Its schedule has 400"):
        estimator.adopt(module)
    assert (estimator.n_steps_, estimator.converged_) == (20, False)
    assert trainer.logged_metrics["validation/nats"] == pytest.approx(-estimator.score(COUNTS[::2]) / 100, rel=1e-5)
    with pytest.raises(ValueError, match="takes the module"):
        TopicModel().adopt(module)


@pytest.mark.parametrize("method", ["otp", "otp_amortised", "map", "batch_em"])
def test_a_whole_fit_converges_in_silence_and_a_short_one_warns(method):
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        assert PoissonHMM(4, method=method, random_state=0).fit(COUNTS).converged_
    with pytest.warns(ConvergenceWarning, match="stopped after 3 steps"):
        assert not PoissonHMM(4, method=method, max_steps=3, init="random", random_state=0).fit(COUNTS).converged_


def test_the_history_has_the_terms_of_j_and_the_weights_in_force_and_is_saved():
    PoissonHMM(4, eta=3, random_state=0).fit(COUNTS).save("model")
    history = load("model").history_
    terms = history.eval("reconstruction + epsilon * information + eta * push_forward")
    np.testing.assert_allclose(history["loss"], terms)
    assert history["eta"].iloc[[0, -1]].tolist() == [3, 0]


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        return torch.poisson(self.rate.expand_as(x)).double()


class Waiting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.tensor(10.0))

    def forward(self, x):
        return torch.distributions.Exponential(1 / self.mean.expand_as(x))


@pytest.mark.stops_early
@pytest.mark.parametrize(
    ("mechanism", "message"), [(Counter, "never had a gradient.*y.rate"), (Waiting, "still moving.*y.mean")]
)
def test_a_parameter_that_cannot_get_there_is_named(mechanism, message):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.poisson(2, 200), "y": rng.exponential(3, 200)})
    dag = DAG().observed("x", Poisson()).observed("y", Normal(), ["x"], mechanism())
    net = BayesianNetwork(dag, method="otp_amortised", max_steps=100, n_init=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match=message):
        assert not net.fit(frame).converged_
    if mechanism is Waiting:  # the default's quasi-Newton steps do get there
        assert net.set_params(method="otp").fit(frame).parameters_["y"].mean.item() == pytest.approx(
            frame["y"].mean(), rel=0.01
        )


@pytest.mark.parametrize(("name", "halved"), [("bars", False), ("poisson", False), ("images", True)])
def test_mixed_precision_reaches_only_images_and_allows_clipping(tasks, name, halved):
    estimator, data = tasks[name]
    full, mixed = (estimator.set_params(method="otp_paper", max_steps=2).prepare(*data)[0] for _ in range(2))
    train(full, gradient_clip_val=1)
    train(mixed, gradient_clip_val=1, precision="bf16-mixed")
    assert mixed.history().equals(full.history()) != halved
    assert mixed.history()["loss"][2] == pytest.approx(full.history()["loss"][2], rel=0.05)
