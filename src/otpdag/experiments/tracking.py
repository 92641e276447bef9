"""A job's Lightning logger. Nothing that goes wrong with W&B may cost a result."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from otpdag.errors import import_extra
from otpdag.experiments.config import factory, wired
from otpdag.records import Record


@contextmanager
def harmless(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"The logger failed to {action}: {error}", stacklevel=1)


def start_wandb(node: Mapping[str, Any], results: Path, **identity: Any) -> WandbLogger | None:
    """Offline if the server cannot be reached, and None if even that fails."""
    wandb, make = import_extra("wandb", "wandb"), factory(wired("logger", {"name": "wandb", **node}), "name", "timeout")
    results.mkdir(parents=True, exist_ok=True)
    settings = wandb.Settings(init_timeout=node["timeout"], finish_timeout=node["timeout"], console="off")
    for mode in dict.fromkeys([node["mode"] or os.environ.get("WANDB_MODE", "online"), "offline"]):
        with harmless(f"start in {mode} mode"):
            logger = make(save_dir=results, mode=mode, settings=settings, resume=None, **identity)
            if logger.experiment is not None:  # asking for the run starts it
                return logger
    return None


@contextmanager
def tracked(node: dict[str, Any], record: Record, results: Path) -> Iterator[Logger | None]:
    """The job's logger, or None. It starts with the record's config, and ends with its metrics and status."""
    make, task = factory(wired("logger", node), "name"), record.task["name"]
    if make and make.func is TensorBoardLogger:
        import_extra("tensorboard", "tensorboard")
    if make and issubclass(make.func, WandbLogger):
        name, tags = (
            f"{record.data}-{record.method}-{record.seed}",
            [task, record.method, f"seed={record.seed}", record.budget],
        )
        logger = start_wandb(node, results, name=name, group=record.experiment, job_type=task, tags=tags)
    else:
        logger = make and make()
    if not logger:
        yield None
        return
    try:
        logger.log_hyperparams({**record.config, "seed": record.seed, "budget": record.budget, "record": record.key})
        yield logger
    finally:
        with harmless("log the result"):
            scores = {f"{record.experiment}/{name}": each for name, each in record.metrics.items() if each is not None}
            logger.log_metrics(scores, int(record.metrics.get("steps") or 0))
            logger.finalize("failed" if record.status == "failed" else "success")
        if isinstance(logger, WandbLogger):
            with harmless("finish"):  # or the next job of the sweep would log into this run
                logger.experiment.finish(exit_code=int(record.status == "failed"))
