"""Writes a checkpoint when a signal announces the end of the process, as Slurm's does before a time limit."""

import os
import signal
import threading
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

_WARNINGS = [number for number in signal.Signals if number.name in ("SIGUSR1", "SIGUSR2")]  # Windows has neither
_PATIENCE = 20.0  # seconds to wait for a step to end; by default, Slurm kills a job 30 seconds after SIGTERM


class CheckpointOnSignal(pl.Callback):
    """Holds a signal back until the step has ended, writes the checkpoint, and then lets the signal take effect.

    A handler that the process had, such as submitit's, decides what that is. Without one, SIGTERM ends the fit, and a
    warning does not. A step that takes too long is not waited for, since the handler may have a job to requeue.
    """

    def __init__(self, checkpoint: Path | None) -> None:
        self.checkpoint, self.waits = checkpoint, True
        self.held: dict[int, threading.Timer] = {}

    def setup(self, *_: Any, **__: Any) -> None:
        """Note the process's handlers before Lightning sets its own. Lightning restores them when the fit ends."""
        numbers = [signal.SIGTERM, *(_WARNINGS if self.checkpoint else ())]
        self.handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}

    def on_train_start(self, *_: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in self.handlers:
                signal.signal(number, self._hold)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.strategy.reduce_boolean_decision(bool(self.held), all=False):  # all ranks must save at one step
            if self.checkpoint:
                trainer.save_checkpoint(self.checkpoint)
            self._release()
        self.waits = True

    def on_train_end(self, *_: Any) -> None:
        self.waits = False
        self._release()

    def on_exception(self, *_: Any) -> None:
        for timer in self.held.values():
            timer.cancel()

    def _hold(self, number: int, _: Any) -> None:
        if number not in self.held:
            self.held[number] = timer = threading.Timer(_PATIENCE, self._insist, [number])
            timer.start()
        if not self.waits:
            self._release()

    def _insist(self, number: int) -> None:
        self.waits = False
        os.kill(os.getpid(), number)  # handlers run in the main thread

    def _release(self) -> None:
        held, self.held = self.held, {}
        for timer in held.values():
            timer.cancel()
        for number in held:
            if callable(self.handlers[number]):
                self.handlers[number](number, None)
        if signal.SIGTERM in held and not callable(self.handlers[signal.SIGTERM]):
            raise SIGTERMException
