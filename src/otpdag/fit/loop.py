"""Trains a `Learner` in a Lightning Trainer that prints nothing, and chooses its device."""

import logging
import re
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from otpdag.errors import InputError
from otpdag.fit.checkpoints import SafeCheckpoints
from otpdag.fit.learner import Learner
from otpdag.fit.signals import CheckpointOnSignal

_TRAINER_DEFAULTS: dict[str, Any] = {
    "max_epochs": -1,  # the module stops the fit
    "logger": False,
    "log_every_n_steps": 0,
    "limit_val_batches": 0,
    "num_sanity_val_steps": 0,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "use_distributed_sampler": False,
}


def train(
    learner: Learner,
    resume: Path | None = None,
    make_trainer: Callable[..., pl.Trainer] = pl.Trainer,
    checkpoint: Path | None = None,
    **options: Any,
) -> None:
    """Train to the last step, and leave the learner on the CPU. `options` are the Trainer's.

    `checkpoint` is written when a signal warns that the process is about to end.
    """
    # Without a strategy, Lightning must not take Slurm's variables to mean that this process is one of several ranks.
    plugins = [SafeCheckpoints(), *([] if "strategy" in options else [LightningEnvironment()])]
    with _quiet(), _plain_interrupts(checkpoint), torch.enable_grad():
        options["callbacks"] = [*options.get("callbacks", ()), CheckpointOnSignal(checkpoint)]
        trainer = make_trainer(**{**_TRAINER_DEFAULTS, **options, "plugins": [*plugins, *options.get("plugins", ())]})
        learner.check_trainer(trainer)
        trainer.fit(learner, datamodule=learner.batches, ckpt_path=resume)


def torch_device(device: str | torch.device) -> torch.device:
    if str(device) != "cpu" and torch.cuda.device_count() and not torch.cuda.is_available():
        raise InputError(
            f"This machine has a GPU, but torch {torch.__version__} cannot use it: the driver is probably too old for "
            f"CUDA {torch.version.cuda}. Install a build that suits it (see docs/sweeps.md), or ask for the CPU."
        )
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
    """Silence Lightning's banners and hints, which concern a Trainer that the user never sees."""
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
def _plain_interrupts(checkpoint: Path | None) -> Iterator[None]:
    """Restore the usual effects of Ctrl-C and SIGTERM.

    Lightning turns Ctrl-C into an exit that ignores further ones, and SIGTERM into an exit that reports success.
    """
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise error.__context__ from None
        if error.code is None:
            advice = " Repeat the command to resume it." if checkpoint and checkpoint.exists() else ""
            raise SystemExit(f"error: stopped by SIGTERM.{advice}") from error
        raise
