"""Every method on every task, on a stand-in for a GPU."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from stand_in_device import DEVICE, operations, second_device, waits

from otpdag import DAG, HMM, BayesianNetwork, Bernoulli, BernoulliHMM, Gamma, ImageCodec, Normal, PoissonHMM
from otpdag.fit.loop import train
from otpdag.simulator.recipes import SEARCH
from scripts.bench.curved_graphs import curved_graph


class Watch(pl.Callback):
    def __init__(self):
        self.waits, self.operations = [], []

    def on_train_batch_end(self, trainer, learner, *_):
        self.waits.append(waits.copy())
        self.operations.append(operations.copy())
        if learner.progress.step == 1:
            trainer.save_checkpoint("run.ckpt")
        waits.clear()
        operations.clear()


def test_the_stand_in_refuses_mixed_devices_and_counts_waits():
    with second_device():
        waits.clear()
        remote = torch.ones(3, device=DEVICE) * 2
        assert (waits, remote.sum().item(), len(waits)) == (["elsewhere"], 6, 1)
        with pytest.raises(RuntimeError, match="mixes devices"):
            remote + torch.ones(3)


@pytest.mark.stops_early
def test_a_fit_on_a_second_device_matches_the_cpu_resumes_and_seldom_waits(every_fit, monkeypatch):
    monkeypatch.setattr("otpdag.topics.baselines._MAX_SWEEPS", 5)  # a device takes them all
    estimator, data = every_fit
    settings = estimator.set_params(max_steps=5)._settings()
    estimator.set_params(n_init=settings.n_init and min(2, settings.n_init), batch_size=settings.batch_size and 4)
    if settings.batch_size and isinstance(estimator, PoissonHMM | BernoulliHMM):
        estimator.set_params(batch_size=1)
        data = (np.tile(data[0], (3, 1)), data[1] * 3)
    local, remote, resumed = (estimator.prepare(*data)[0] for _ in range(3))
    train(local)
    with second_device() as options:
        train(remote, callbacks=[watch := Watch()], **options)
    with second_device() as options:
        train(resumed, "run.ckpt", limit_val_batches=1, val_check_interval=2, **options)
    np.testing.assert_allclose(remote.history()["loss"], local.history()["loss"], rtol=0.02)
    assert resumed.history().equals(remote.history())
    np.testing.assert_equal(estimator.adopt(resumed)._stored()[1], estimator.adopt(remote)._stored()[1])
    # L-BFGS reads each trial of its line search, and the simplex runs on the CPU.
    needless = [each for each in watch.waits[3] if not each.startswith(("fit/em", "ot/exact"))]
    assert len(needless) <= 2 or estimator.recipes() is SEARCH, needless  # a function runs on the CPU
    assert not isinstance(estimator, ImageCodec) or needless == watch.waits[3]


@pytest.mark.parametrize("name", ["bars", "topics"])
def test_a_step_of_otp_paper_on_text_is_few_operations_and_its_transport_is_exact(tasks, name):
    estimator, data = tasks[name]
    local, remote = (estimator.set_params(method="otp_paper", max_steps=4).prepare(*data)[0] for _ in range(2))
    train(local)
    with second_device() as options:
        train(remote, callbacks=[watch := Watch()], **options)
    assert len(watch.operations[2]) <= 600 and {"lstm", "lstm_backward"} <= set(watch.operations[2])
    assert sum(line.startswith("ot/exact") for line in watch.waits[2]) == 2  # the costs go, and the plan comes back
    np.testing.assert_allclose(remote.history()["push_forward"], local.history()["push_forward"], rtol=1e-5)


@pytest.mark.stops_early
def test_images_are_encoded_and_decoded_without_tf32(tasks):
    estimator, (images,) = tasks["images"]
    estimator.set_params(method="vqvae", max_steps=1).fit(images)
    allowed = set()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: allowed.add(torch.backends.cudnn.allow_tf32)):
        estimator.decode(estimator.encode(images))
    assert allowed == {False}


@pytest.mark.parametrize("kind", ["forward", "finished", "items", "switching"])
def test_other_models_run_on_a_second_device(kind):
    graph = curved_graph(0, 40)
    frame, items = graph.frame, DAG().hidden("z", Normal()).observed("x0", Bernoulli(), ["z"])
    estimator, data = {
        "forward": (BayesianNetwork(graph.dag(), method="otp_forward"), frame),
        "finished": (BayesianNetwork(graph.dag()), frame),
        "items": (BayesianNetwork(items, n_init=1), frame > frame.median()),
        "switching": (HMM(2, {"x0": Gamma()}, regressors={"x0": ["x1"]}, n_init=1), frame.abs()),
    }[kind]
    local, remote = (estimator.set_params(max_steps=3, random_state=0).prepare(data)[0] for _ in range(2))
    train(local)
    with second_device() as options:
        train(remote, **options)
    np.testing.assert_allclose(remote.history()["loss"], local.history()["loss"], rtol=0.1)
