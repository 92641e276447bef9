"""W&B: one run per job. Nothing that goes wrong here may cost a result."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from sklearn.base import clone

from otpdag.errors import import_extra
from otpdag.estimators.base import Estimator
from otpdag.experiments.tasks.base import Task
from otpdag.records import Record

_LOSS_POINTS, _PICTURE_POINTS = 100, 5


@contextmanager
def _harmless(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"W&B failed to {action}: {error}", stacklevel=1)


def start_run(logger: Mapping[str, Any], results: Path, **identity: Any) -> Any:
    """Offline if the server cannot be reached, and None if even that fails."""
    wandb = import_extra("wandb", "wandb")
    results.mkdir(parents=True, exist_ok=True)
    for mode in dict.fromkeys([logger["mode"] or os.environ.get("WANDB_MODE", "online"), "offline"]):
        with _harmless(f"start in {mode} mode"):
            settings = wandb.Settings(init_timeout=logger["timeout"], finish_timeout=logger["timeout"], console="off")
            where = {"project": logger["project"], "entity": logger["entity"], "dir": results}
            return wandb.init(mode=mode, settings=settings, **where, **identity)
    return None


@contextmanager
def tracked(logger: Mapping[str, Any], record: Record, results: Path) -> Iterator[Any]:
    """The job's W&B run, or None. It ends with the record's metrics and status."""
    run, task = None, record.task["name"]
    if logger["name"] == "wandb":
        run = start_run(
            logger,
            results,
            name=f"{record.data}-{record.method}-{record.seed}",
            group=record.experiment,
            job_type=task,
            tags=[task, record.method, f"seed={record.seed}", record.budget],
            config={**record.config, "seed": record.seed, "budget": record.budget, "record": record.key},
        )
    try:
        yield run
    finally:
        if run is not None:
            with _harmless("log the result"):
                run.log({f"{record.experiment}/{name}": value for name, value in record.metrics.items()})
            with _harmless("finish"):  # or the next job of the sweep would log into this run
                run.finish(exit_code=int(record.status == "failed"))


class Monitor(pl.Callback):
    """Logs the objective's terms and, more rarely, the task's validation scores and pictures."""

    def __init__(self, run: Any, task: Task, estimator: Estimator) -> None:
        self.run, self.task, self.estimator = run, task, estimator

    def on_train_batch_end(self, trainer: pl.Trainer, learner: Any, *_: Any) -> None:
        step = learner.progress.step

        def due(points: int) -> bool:
            return trainer.is_global_zero and (
                learner.finished or (step - 1) % max(1, learner.max_steps // points) == 0
            )

        with _harmless("log a step"):
            entries: dict[str, Any] = {}
            if due(_LOSS_POINTS):
                entries.update({f"objective/{name}": float(value) for name, value in learner.terms.items()})
            if due(_PICTURE_POINTS):
                fitted, image = clone(self.estimator)._finish(learner), import_extra("wandb", "wandb").Image
                entries.update({f"validation/{name}": value for name, value in self.task.validate(fitted).items()})
                entries.update({f"pictures/{name}": image(each) for name, each in self.task.pictures(fitted).items()})
            if entries:
                self.run.log(entries, step=step)
