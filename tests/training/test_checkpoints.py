import errno
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from otpdag import BayesianNetwork, ImageCodec, PoissonHMM, TopicModel
from otpdag.training.checkpoints import Checkpoints, restore_checkpoint, save_checkpoint
from otpdag.training.loop import train

PATH = Path("run.ckpt")


class StopAtFour(pl.Callback):
    def on_train_batch_end(self, trainer, learner, *_):
        trainer.should_stop = learner.progress.step == 4


def poisson():
    return PoissonHMM(2, method="map", max_steps=9, random_state=0)._start([1, 5, 9, 30, 2], None, None)


@pytest.mark.parametrize("name", ["otp", "otp_paper", "svi", "map", "images", "network"])
def test_a_resumed_run_ends_with_identical_weights(name, small_bars, pictures, clinic):
    shared = {"max_steps": 9, "random_state": 0, "batch_size": 16}
    start = {
        "map": poisson,
        "images": lambda: ImageCodec(8, width=8, **shared)._start(pictures),
        "network": lambda: BayesianNetwork(clinic[0], **shared)._start(clinic[1]),
    }.get(name, lambda: TopicModel(6, method=name, **shared)._start(small_bars.counts[:40]))
    unbroken, resumed = start(), start()
    train(unbroken)
    train(start(), [Checkpoints(PATH, seconds=0), StopAtFour()])
    restore_checkpoint(resumed, PATH)
    assert resumed.progress.step == 4
    train(resumed)
    torch.testing.assert_close(resumed.starts.state_dict(), unbroken.starts.state_dict(), rtol=0, atol=0)


def test_a_failed_save_names_the_file_and_keeps_the_last_checkpoint(monkeypatch):
    learner = poisson()
    save_checkpoint(learner, PATH)
    train(learner)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="run.ckpt: No space"):
        save_checkpoint(learner, PATH)
    restore_checkpoint(learner, PATH)
    assert learner.progress.step == 0
    assert list(Path().iterdir()) == [PATH]


def test_a_checkpoint_of_format_1_still_resumes():
    resumed, unbroken = poisson(), poisson()
    restore_checkpoint(resumed, Path(__file__).parents[1] / "stored/v1/poisson_map.ckpt")
    assert resumed.progress.step == 4
    train(resumed)
    train(unbroken)
    torch.testing.assert_close(resumed.starts.state_dict(), unbroken.starts.state_dict())


def test_a_damaged_checkpoint_is_named():
    save_checkpoint(poisson(), PATH)
    PATH.write_bytes(PATH.read_bytes().replace(b"race_losses", b"race_lossez"))
    with pytest.raises(ValueError, match="run.ckpt is damaged"):
        restore_checkpoint(poisson(), PATH)


def test_a_nan_loss_is_a_failure():
    learner = poisson()
    torch.nn.init.constant_(learner.starts[0].mechanisms["X"].natural, torch.nan)
    with pytest.raises(FloatingPointError, match="nan"):
        train(learner)
