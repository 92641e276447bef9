"""Checkpoints: one file a run, replaced atomically, that opens with `weights_only=True`."""

import io
import pickle
import time
import zipfile
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from otpdag.errors import InputError
from otpdag.files import atomic_write
from otpdag.training.learner import Learner

FORMAT_VERSION = 1


def save_checkpoint(learner: Learner, path: Path) -> None:
    adam = learner.adam.state_dict() if learner.adam else learner.adam_state
    content = io.BytesIO()  # torch would report a full disk as a RuntimeError without the file's name
    torch.save({"format_version": FORMAT_VERSION, "state_dict": learner.state_dict(), "adam": adam}, content)
    with atomic_write(path) as stream:
        stream.write(content.getbuffer())


def restore_checkpoint(learner: Learner, path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not check
                raise zipfile.BadZipFile("wrong checksum")
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"The checkpoint {path} comes from a newer otpdag; upgrade to resume it.")
        learner.load_state_dict(saved["state_dict"])
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError) as error:
        raise InputError(f"The checkpoint {path} is damaged ({error}). Delete it to start again.") from error
    learner.adam_state = saved["adam"]


class Checkpoints(pl.Callback):
    """Saves at most every `seconds`, and after the last step."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.saved_at = path, seconds, time.monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, learner: Any, *_: Any) -> None:
        if trainer.is_global_zero and (learner.finished or time.monotonic() - self.saved_at >= self.seconds):
            save_checkpoint(learner, self.path)
            self.saved_at = time.monotonic()
