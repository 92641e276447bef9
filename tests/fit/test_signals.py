"""A signal that announces the end of the process writes a checkpoint before it takes effect."""

import signal
import sys
import time
from pathlib import Path

import pytest
import pytorch_lightning as pl

from otpdag import PoissonHMM
from otpdag.fit.loop import train

PATH = Path("run.ckpt")


def poisson():
    return PoissonHMM(2, method="map", max_steps=9, random_state=0).prepare([1, 5, 9, 30, 2])[0]


def sent(number, then=lambda: None):
    """In the middle of the fourth step."""

    def send(trainer, learner):
        if learner.progress.step == 3:
            signal.raise_signal(number)
            then()

    return [pl.callbacks.LambdaCallback(on_after_backward=send)]


def steps_left():
    steps = []
    note = pl.callbacks.LambdaCallback(on_train_batch_end=lambda *_: steps.append(1))
    train(resumed := poisson(), PATH, callbacks=[note])
    train(unbroken := poisson())
    assert resumed.history().equals(unbroken.history())
    return len(steps)


@pytest.fixture(params=[signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM])
def handled(request):
    """A signal on which the process requeues its job and exits, as under submitit."""
    before = signal.signal(request.param, handler := lambda *_: sys.exit(f"requeued; saved: {PATH.exists()}"))
    yield request.param
    assert signal.signal(request.param, before) is handler


def test_a_launchers_handler_runs_once_the_step_is_saved(handled):
    with pytest.raises(SystemExit, match="requeued; saved: True"):
        train(poisson(), checkpoint=PATH, callbacks=sent(handled))
    assert steps_left() == 5


def test_a_step_that_does_not_end_is_not_waited_for(handled, monkeypatch):
    monkeypatch.setattr("otpdag.fit.signals._PATIENCE", 0.01)
    with pytest.raises(SystemExit, match="requeued; saved: False"):
        train(poisson(), checkpoint=PATH, callbacks=sent(handled, then=lambda: time.sleep(30)))


def test_a_warning_with_no_handler_saves_and_goes_on():
    train(learner := poisson(), checkpoint=PATH, callbacks=sent(signal.SIGUSR1))
    assert learner.finished and steps_left() == 5


def test_sigterm_promises_to_resume_only_where_there_is_a_checkpoint():
    with pytest.raises(SystemExit, match=r"stopped by SIGTERM\.$"):
        train(poisson(), callbacks=sent(signal.SIGTERM))
    with pytest.raises(SystemExit, match="Repeat the command to resume it"):
        train(poisson(), checkpoint=PATH, callbacks=sent(signal.SIGTERM))
    assert steps_left() == 5
