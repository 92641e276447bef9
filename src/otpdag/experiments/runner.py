"""One run: skip it if its record exists, or else train from the last checkpoint, score and record."""

import math
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
from filelock import FileLock
from sklearn.base import clone

from otpdag.core.model import Model
from otpdag.errors import InputError, NotApplicableError
from otpdag.escaping import write_csv
from otpdag.estimators.base import Estimator
from otpdag.experiments import hardware
from otpdag.experiments.cell import Cell, build_cell, unresolved_record
from otpdag.experiments.environment import describe_environment
from otpdag.experiments.tasks.base import Task
from otpdag.experiments.tracking import Monitor, tracked
from otpdag.files import atomic_write
from otpdag.pictures.canvas import save
from otpdag.records import Record, mark_last_run, read_record
from otpdag.training.checkpoints import Checkpoints, restore_checkpoint
from otpdag.training.learner import Learner
from otpdag.training.loop import train

_SNAPSHOTS = (0.01, 0.1, 1 / 3, 2 / 3, 1)  # shares of the steps


def run(config: dict[str, Any], in_sweep: bool = False) -> tuple[Record, bool]:
    """The run's record, and whether it was there already. A failure is recorded, and then raised."""
    results, unresolved = Path(config["results"]), unresolved_record(config)
    try:
        cell = build_cell(config)
    except Exception as error:
        if in_sweep:
            with tracked(config["logger"], unresolved, results):
                _record_error(unresolved, error, results)
                mark_last_run(results, unresolved)
        raise
    job, record = Job(cell, config), cell.record
    if not hardware.is_first_rank(config["trainer"]):
        if _finished(record, results) is None:
            job.train_only()
        return record, False
    unresolved.path(results).unlink(missing_ok=True)
    mark_last_run(results, record)
    with job.lock():  # another sweep may be on the same cell
        found = _finished(record, results)
        if found and (not cell.task.own_data or job.model_file.exists()):
            record = found
        else:
            job.execute()
    if record.status == "not_applicable" and not in_sweep:
        raise NotApplicableError(record.error)
    return record, record is found


def run_folder(record: Record, results: Path) -> Path:
    return results / "runs" / f"{record.data}-{record.method}-{record.key}"


def _finished(record: Record, results: Path) -> Record | None:
    found = read_record(record.path(results)) if record.path(results).exists() else None
    return found if found and found.status != "failed" else None


def _record_error(record: Record, error: Exception, results: Path) -> None:
    record.status = "not_applicable" if isinstance(error, NotApplicableError) else "failed"
    record.error, record.metrics, record.details = f"{type(error).__name__}: {error}", {}, {}
    with suppress(OSError):  # on a full disk, the first error is the one to show
        record.write(results)


class Snapshots(pl.Callback):
    def __init__(self, task: Task) -> None:
        self.task = task

    def on_train_batch_end(self, trainer: pl.Trainer, learner: Any, *_: Any) -> None:
        progress = learner.progress
        due = progress.step in {math.ceil(share * learner.max_steps) for share in _SNAPSHOTS}
        if due and (snapshot := self.task.snapshot(learner.model)) is not None:
            progress.notes.setdefault("snapshots", {})[str(progress.step)] = snapshot


class Job:
    """The work of one cell, in its own folder."""

    def __init__(self, cell: Cell, config: dict[str, Any]) -> None:
        self.cell, self.config, self.results = cell, config, Path(config["results"])
        self.folder = run_folder(cell.record, self.results)
        self.model_file = self.folder / "model.otpdag"

    def lock(self) -> Any:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return FileLock(self.folder / ".lock").acquire()
        except OSError as error:
            raise InputError(f"Cannot write checkpoints to the folder {self.folder}: {error.strerror}.") from error

    def execute(self) -> None:
        record = self.cell.record
        with tracked(self.config["logger"], record, self.results) as tracker:
            try:
                with hardware.claim(self.config["trainer"]) as (device, options):
                    self._measure(device, options, tracker)
                record.status = "complete"
                record.write(self.results)
            except Exception as error:
                _record_error(record, error, self.results)
                if record.status == "failed":
                    raise

    def train_only(self) -> None:
        """The part of a distributed run that the other ranks share."""
        with hardware.claim(self.config["trainer"]) as (_, options), suppress(NotApplicableError):
            for name, data in self.cell.task.training_sets().items():
                self._train(self.cell.estimator, name, data, options, [])

    def _train(
        self,
        estimator: Estimator,
        name: str,
        data: tuple[Any, ...],
        options: dict[str, Any],
        callbacks: list[Any],
    ) -> Learner:
        learner, checkpoint = estimator._start(*data), self.folder / f"{name}.ckpt"
        if "strategy" in options and not learner.distributable:
            raise InputError(
                f"method={estimator.method} takes no gradients, and cannot use trainer=ddp. Use one device."
            )
        if checkpoint.exists():
            restore_checkpoint(learner, checkpoint)
            print(f"Resuming {checkpoint} at step {learner.progress.step}.", flush=True)
        saver = Checkpoints(checkpoint, self.config["trainer"]["checkpoint_seconds"])
        train(learner, [*callbacks, saver], self.config["verbose"], **options)
        return learner

    def _measure(self, device: str, options: dict[str, Any], tracker: Any) -> None:
        began, task, record = time.perf_counter(), self.cell.task, self.cell.record
        fitted, learners, models = self.cell.estimator.set_params(device=device), {}, {}
        task.announce(device)
        for name, data in ({} if task.saved else task.training_sets()).items():
            watchers = (
                [Snapshots(task), *([Monitor(tracker, task, fitted)] if tracker else [])] if name == "main" else []
            )
            learners[name] = self._train(fitted, name, data, options, watchers)
            models[name] = clone(fitted)._finish(learners[name])
        fitted = models.pop("main", fitted)
        metrics, model = task.evaluate(fitted, **models), learners["main"].model if learners else None
        record.details = task.details(fitted, model)
        if learners:
            progress = learners["main"].progress
            metrics.update(steps=progress.step, epochs=progress.epochs, seconds=progress.seconds)
            record.details.update(progress.notes)
        if isinstance(model, Model):
            record.details.update(graph=[asdict(node) for node in model.graph], backward_arcs=model.backward_arcs())
        record.metrics = {name: None if value is None else float(value) for name, value in metrics.items()}
        for name, value in record.metrics.items():
            if value is not None and not math.isfinite(value):
                raise FloatingPointError(f"The score {name} is {value}.")
        self._write_outputs(fitted)
        record.environment = {**describe_environment(device), "total_seconds": time.perf_counter() - began}

    def _write_outputs(self, fitted: Any) -> None:
        task = self.cell.task
        if task.own_data:
            for name, content in task.outputs(fitted).items():
                if isinstance(content, pd.DataFrame):
                    write_csv(self.folder / name, content)
                else:
                    with atomic_write(self.folder / name) as stream:
                        np.savez_compressed(stream, **content)
            for name, figure in task.pictures(fitted).items():
                save(figure, self.folder / f"{name}.png")
        fitted.inputs_ = task.inputs
        fitted.save(self.model_file)
