"""Running a learner in a quiet Lightning Trainer."""

import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch

from otpdag.errors import InputError
from otpdag.training.learner import Learner


def train(
    learner: Learner, callbacks: Sequence[pl.Callback] = (), verbose: bool = False, **trainer_options: Any
) -> None:
    """Train to the last step, and leave the learner on the CPU."""
    if learner.finished:
        return
    with _quiet(), _flushing_denormals(), torch.enable_grad():
        pl.Trainer(
            max_epochs=1,
            callbacks=list(callbacks),
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=verbose,
            use_distributed_sampler=False,
            **trainer_options,
        ).fit(learner)


def torch_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise InputError(f"Unknown device {device!r}. Use 'cpu', 'cuda', 'cuda:N' or 'auto'.")
    chosen = torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {device!r} is not available: torch sees {torch.cuda.device_count()} GPUs.")
    return chosen


def device_options(device: str | torch.device) -> dict[str, Any]:
    """Trainer arguments for one device."""
    chosen = torch_device(device)
    return {"accelerator": chosen.type, "devices": [chosen.index or 0] if chosen.type == "cuda" else 1}


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning's banners and hints concern a Trainer that the user never sees."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Vanishing gradients and probabilities reach denormal sizes, which slow a CPU tenfold."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
