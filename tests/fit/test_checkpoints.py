import errno
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from otpdag import PoissonHMM
from otpdag.fit.loop import train

PATH, STORED = Path("run.ckpt"), Path(__file__).parents[1] / "stored"


class SaveAt(pl.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, learner, *_):
        if learner.progress.step == self.step:
            trainer.save_checkpoint(PATH)


class Steps(pl.Callback):
    def __init__(self):
        self.taken = []

    def on_train_batch_end(self, trainer, learner, *_):
        self.taken.append(learner.progress.step)


def poisson():
    return PoissonHMM(2, method="map", max_steps=9, random_state=0).prepare([1, 5, 9, 30, 2])[0]


def steps_after(learner, checkpoint):
    train(learner, checkpoint, callbacks=[steps := Steps()])
    return steps.taken


def tensors(learner):
    return {name: each for name, each in learner.state_dict().items() if torch.is_tensor(each)}


def test_a_resumed_run_ends_with_identical_weights_and_history(every_fit):
    estimator, data = every_fit
    if estimator._settings().batch_size:
        estimator.set_params(batch_size=7)
    unbroken, resumed = (estimator.set_params(max_steps=7).prepare(*data)[0] for _ in range(2))
    train(unbroken, callbacks=[SaveAt(2)])
    assert steps_after(resumed, PATH)[0] == 3
    torch.testing.assert_close(tensors(resumed), tensors(unbroken), rtol=0, atol=0)
    assert resumed.history().equals(unbroken.history())


def test_a_failed_save_names_the_file_and_keeps_the_last_checkpoint(monkeypatch):
    train(poisson(), callbacks=[SaveAt(2)])

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="run.ckpt: No space"):
        train(poisson(), callbacks=[SaveAt(5)])
    assert steps_after(poisson(), PATH)[0] == 3
    assert list(Path().iterdir()) == [PATH]


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_a_stored_checkpoint_still_resumes(version):
    resumed, unbroken = poisson(), poisson()
    assert steps_after(resumed, STORED / version / "poisson_map.ckpt") == [5, 6, 7, 8, 9]
    train(unbroken)
    torch.testing.assert_close(resumed.starts.state_dict(), unbroken.starts.state_dict())


@pytest.mark.parametrize("name", ["bars", "chorales", "images", "network"])
def test_format_1_checkpoints_of_otp_resume_with_their_backward_maps(tasks, name, monkeypatch):
    monkeypatch.setattr("otpdag.topics.otp._COMMON_PSEUDO_COUNT", 0)  # the word prior of format 1
    estimator, data = tasks[name]
    estimator.set_params(max_steps=9, n_init=None if name == "images" else 1)
    resumed, unbroken = (estimator.prepare(*data)[0] for _ in range(2))
    assert steps_after(resumed, STORED / f"v1_more/{name}_otp.ckpt")[0] == 5
    train(unbroken)
    if name in ("bars", "chorales"):  # the others' starts depend on the version of torch
        torch.testing.assert_close(tensors(resumed), tensors(unbroken), rtol=1e-3, atol=1e-3)
    assert resumed.history()["loss"][9] == pytest.approx(unbroken.history()["loss"][9], rel=0.1)


@pytest.mark.parametrize(("name", "method"), [("topics", "otp_paper"), ("poisson", "batch_em")])
def test_format_2_checkpoints_resume_though_constants_came_and_went(tasks, name, method):
    estimator, data = tasks[name]
    unbroken, resumed = (estimator.set_params(method=method, max_steps=5).prepare(*data)[0] for _ in range(2))
    train(unbroken, callbacks=[SaveAt(2)])
    saved = torch.load(PATH)
    state = {key: each for key, each in saved["state_dict"].items() if not key.endswith("potential")}
    identity = {"backward_maps.0.network.lstm.weight_ih_l0": torch.eye(200)} if name == "topics" else {}
    torch.save(saved | {"format_version": 2, "state_dict": state | identity}, PATH)
    assert steps_after(resumed, PATH)[0] == 3
    torch.testing.assert_close(tensors(resumed), tensors(unbroken), rtol=0, atol=0)


def test_a_checkpoint_of_a_revised_method_goes_on_from_its_model():
    learner = PoissonHMM(2, method="otp_amortised", max_steps=9, random_state=0).prepare([1, 5, 9, 30, 2])[0]
    path = STORED / "v2_more/poisson_otp_amortised.ckpt"
    saved = torch.load(path)["state_dict"]

    class Check(pl.Callback):
        def on_train_start(self, trainer, learner):
            rates = saved[f"starts.{int(saved['race_losses'].argmin())}.mechanisms.members.1.natural"]
            self.same = all(each.mechanisms["X"].natural.equal(rates) for each in learner.starts)

    with pytest.warns(UserWarning, match="revised"):
        train(learner, path, callbacks=[check := Check()])
    assert check.same and learner.finished


def test_a_damaged_checkpoint_is_named():
    train(poisson(), callbacks=[SaveAt(2)])
    PATH.write_bytes(PATH.read_bytes().replace(b"race_losses", b"race_lossez"))
    with pytest.raises(ValueError, match="run.ckpt is damaged"):
        train(poisson(), PATH)


def test_a_nan_loss_is_a_failure():
    learner = poisson()
    torch.nn.init.constant_(learner.starts[0].mechanisms["X"].natural, torch.nan)
    with pytest.raises(FloatingPointError, match="nan"):
        train(learner)
