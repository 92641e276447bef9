"""Carry out one run. If its record exists it is skipped; otherwise it trains from its last checkpoint and is scored."""

import math
import re
import shutil
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from filelock import FileLock
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger

from otpdag.app import hardware
from otpdag.app.config import built
from otpdag.app.environment import describe_environment
from otpdag.app.given import check_known, check_used, given_keys
from otpdag.app.preparation import PreparedRun, budgeted, prepare_run, unresolved_record
from otpdag.app.tracking import tracked, upload
from otpdag.canvas import save
from otpdag.core.families.table import tables_of
from otpdag.errors import InputError, NotApplicableError
from otpdag.escaping import write_csv
from otpdag.files import atomic_write, digest, write_text
from otpdag.fit.learner import Learner
from otpdag.fit.loop import train
from otpdag.fit.method import Method
from otpdag.loading import load, own_code
from otpdag.records import Record, as_stored, mark_last_run, read_record, under_other_code

# How many times a fit logs, and validates, by default. More points give finer curves and a slower fit.
_LOG_POINTS, _VALIDATION_POINTS = 100, 5
# The folder that keeps a simulator's calls until its run is complete.
_JOURNAL = "calls"
_TRAINING_METRICS = ("steps", "epochs", "seconds")
_SETTING = re.compile(r"\+*(ablation=|(task|data|method)[./]|trainer\.precision)")  # overrides that tell runs apart


def run(source: DictConfig, in_sweep: bool = False, overrides: Sequence[str] = ()) -> tuple[Record, bool] | None:
    """The run's record, and whether it was there already. A failure is recorded, and then raised.

    Of several ranks, only the first has a record. The others return None.
    """
    config = _resolved(source)
    results, unresolved = Path(config["results"]), unresolved_record(config)
    swept = {"overrides": [override for override in overrides if _SETTING.match(override)]}
    unresolved.environment = swept
    keys = given_keys(overrides, OmegaConf.to_yaml(source))
    check_known(keys, config)
    try:
        prepared = prepare_run(config, in_sweep)
        check_used(keys, prepared, config, in_sweep)
    except Exception as error:
        if in_sweep:
            with tracked(_resolved(source, results / unresolved.folder)["logger"], unresolved, results):
                _record_error(unresolved, error, results)
                mark_last_run(results, unresolved)
        raise
    job, record = Job(prepared, source), prepared.record
    unused = tuple(f"method{joint}{name}=" for name in prepared.lacking for joint in "./")
    record.environment = {
        "overrides": [override for override in swept["overrides"] if not override.lstrip("+").startswith(unused)]
    }
    if not hardware.is_first_rank(config["trainer"]):
        if _finished(record, results, config["rescore"]) is None:
            job.train_only()
        return None
    if prepared.lacking:
        warnings.warn(
            f"{record.method} has no {' or '.join(prepared.lacking)}, so it runs once, without.", stacklevel=1
        )
    if prepared.task.account:
        print(*prepared.task.account, sep="\n", flush=True)
    unresolved.path(results).unlink(missing_ok=True)
    mark_last_run(results, record)
    with job.lock():  # another sweep may be on the same run
        finished = _finished(record, results, config["rescore"])
        if finished and (not (prepared.task.own_data or prepared.task.always_writes) or job.files_are_intact(finished)):
            again = config["rescore"] and finished.status == "complete"
            record = job.rescore(finished) if again else finished
            upload(job.config["logger"], record, results, again)
        else:
            for other in under_other_code(record, results):
                if other.status == "failed":  # the edit may have fixed it
                    other.path(results).unlink(missing_ok=True)
            job.execute()
    if record.status == "not_applicable" and not in_sweep:
        raise NotApplicableError(record.error)
    return record, record is finished


def _resolved(source: DictConfig, folder: Path | None = None, name: str = "main") -> dict[str, Any]:
    source.fit.folder, source.fit.name = str(folder), name
    return cast(dict[str, Any], OmegaConf.to_container(source, resolve=True))


def _finished(record: Record, results: Path, rescore: bool) -> Record | None:
    """The stored record of this run, unless it failed.

    With `rescore`, a run under an earlier version of the user's code also counts. By rescoring, the user says that
    their edit changed only the scores.
    """
    earlier = [other for other in under_other_code(record, results) if other.status == "complete"] if rescore else []
    stored = read_record(record.path(results)) if record.path(results).exists() else None
    return stored if stored and stored.status != "failed" else next(iter(earlier), None)


def _record_error(record: Record, error: Exception, results: Path) -> None:
    record.status = "not_applicable" if isinstance(error, NotApplicableError) else "failed"
    record.error, record.metrics, record.details = f"{type(error).__name__}: {error}", {}, {}
    with suppress(OSError):  # on a full disk, the first error is the one to show
        record.write(results)


def _checked(metrics: dict[str, Any]) -> dict[str, float | None]:
    for name, value in metrics.items():
        if value is not None and not math.isfinite(value):
            raise FloatingPointError(f"The score {name} is {value}.")
    return {name: None if value is None else float(value) for name, value in metrics.items()}


class Job:
    """The work of one run, in its own folder."""

    def __init__(self, prepared: PreparedRun, source: DictConfig) -> None:
        self.prepared, self.source, self.results = prepared, source, Path(source.results)
        self.folder = self.results / prepared.record.folder
        self.config = _resolved(source, self.folder)
        self.model_file = self.folder / "model.otpdag"

    def lock(self) -> Any:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return FileLock(self.folder / ".lock").acquire()
        except OSError as error:
            raise InputError(f"Cannot write checkpoints to the folder {self.folder}: {error.strerror}.") from error

    def files_are_intact(self, record: Record) -> bool:
        """Whether every file that the run wrote is still as it was."""
        folder = self.results / record.folder
        return (folder / self.model_file.name).is_file() and all(
            (folder / name).is_file() and digest(folder / name) == checksum
            for name, checksum in record.environment.get("files", {}).items()
        )

    def execute(self) -> None:
        record = self.prepared.record
        with tracked(self.config["logger"], record, self.results) as logger:
            try:
                with hardware.claim(self.config["trainer"]) as (device, options):
                    self._train_and_score(device, options, logger)
                record.status = "complete"
                record.write(self.results)
                shutil.rmtree(self.folder / _JOURNAL, ignore_errors=True)
            except Exception as error:
                _record_error(record, error, self.results)
                if record.status == "failed":
                    raise

    def rescore(self, finished: Record) -> Record:
        """Score a finished run's saved model again. Until that has worked, its record stays as it is."""
        model_file = self.results / finished.folder / self.model_file.name
        if not model_file.is_file():
            raise InputError(f"rescore needs the run's model, {model_file}. Delete its record to train it again.")
        task, fitted = self.prepared.task, load(model_file, **own_code(self.prepared.estimator))
        with hardware.claim(self.config["trainer"]) as (device, _):
            task.announce(device)
            scores = _checked(task.evaluate(fitted.set_params(device=device)))
        # Only the main model is saved, so what a task takes from its others is kept.
        kept = {
            name: value
            for name, value in finished.metrics.items()
            if name in _TRAINING_METRICS or len(task.training_sets()) > 1
        }
        record = replace(finished, metrics=kept | scores)
        if finished.key == self.prepared.record.key:
            record.write(self.results)
            return record
        record = replace(record, config=self.prepared.record.config, hashed_config=None)  # it moves to the present code
        shutil.copytree(model_file.parent, self.folder, ignore=shutil.ignore_patterns(".lock"), dirs_exist_ok=True)
        record.write(self.results)
        finished.path(self.results).unlink()
        shutil.rmtree(model_file.parent)
        return record

    def train_only(self) -> None:
        """The part of a distributed run that the other ranks share."""
        with hardware.claim(self.config["trainer"]) as (_, options), suppress(NotApplicableError):
            for name in self.prepared.task.training_sets():
                self._train(name, options, None)

    def _train(self, name: str, options: dict[str, Any], logger: Logger | None) -> Learner:
        task, estimator, trainer = self.prepared.task, cast(Any, self.prepared.estimator), self.config["trainer"]
        validation = task.validation_data() if name == "main" else None
        estimator = task.adapted(name, estimator)
        if hasattr(estimator, "journal"):
            estimator = copy(estimator).set_params(journal=self.folder / _JOURNAL)
        module, _ = estimator.prepare(*task.training_sets()[name], validation=validation, **task.training_options(name))
        made = map(built, filter(None, _resolved(self.source, self.folder, name)["callbacks"].values()))
        callbacks = [callback(task, estimator) if isinstance(callback, partial) else callback for callback in made]
        options = {
            "callbacks": callbacks,
            "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
            "enable_progress_bar": self.config["verbose"],
            **options,
            **hardware.strategy(trainer),
        }
        if logger:
            options["logger"] = logger
            options["log_every_n_steps"] = trainer["log_every_n_steps"] or math.ceil(module.max_steps / _LOG_POINTS)
        # Every rank must validate together, and only the first has the logger.
        if ("_target_" in self.config["logger"] and name == "main") or trainer["val_check_interval"]:
            interval = trainer["val_check_interval"] or math.ceil(module.max_steps / _VALIDATION_POINTS)
            options.update(limit_val_batches=1, val_check_interval=min(interval, module.max_steps))
        added = {key: built(value) for key, value in hardware.added(trainer).items()}
        checkpoint = self.folder / f"{name}.ckpt" if options["enable_checkpointing"] else None
        train(module, self._checkpoint(name), get_class(trainer["_target_"]), checkpoint, **options | added)
        return module

    def _checkpoint(self, name: str) -> Path | None:
        """The checkpoint to resume from, if there is one for the present revision of the method."""
        path, record = self.folder / f"{name}.ckpt", self.prepared.record
        if path.exists():
            print(f"Resuming {path}.", flush=True)
            return path
        for revision in range(1, record.method_revision):
            earlier = replace(record, revisions={"method": revision} if revision > 1 else {}, hashed_config=None)
            if (other := self.results / as_stored(earlier, self.config, self.results).folder / path.name).exists():
                print(f"Starting afresh: {record.method} has been revised since {other}, which is kept.", flush=True)
        return None

    def _train_and_score(self, device: str, options: dict[str, Any], logger: Logger | None) -> None:
        began, task, record = time.perf_counter(), self.prepared.task, self.prepared.record
        fitted = self.prepared.estimator.set_params(device=device)
        task.announce(device)
        if task.own_data and isinstance(fitted.method, Method):
            fitted.method.caution()
        modules, cpu_seconds, resumed = {}, {}, (self.folder / "main.ckpt").exists()
        for name in () if task.saved else task.training_sets():
            used = time.process_time()
            modules[name] = self._train(name, options, logger if name == "main" else None)
            cpu_seconds[name] = time.process_time() - used - modules[name].progress.notes.pop("curve_cpu_seconds", 0)
        models = {name: copy(fitted).adopt(module) for name, module in modules.items()}
        fitted, module = models.pop("main", fitted), modules.get("main")
        metrics, record.details = task.evaluate(fitted, **models), task.details(fitted, module)
        if solver := getattr(fitted, "solver_", None):  # an external baseline or an older model file has none
            record.details["solver"] = solver
        if module is not None:
            metrics.update(steps=module.progress.step, epochs=module.progress.epochs, seconds=module.progress.seconds)
            record.details.update(
                self._training_details(module, fitted), cpu_seconds=None if resumed else cpu_seconds["main"]
            )
        record.metrics = _checked(metrics)
        files = self._write_outputs(fitted)
        record.environment = {
            **record.environment,
            **describe_environment(device),
            **({"runs_per_gpu": self.config["trainer"]["runs_per_gpu"]} if device != "cpu" else {}),
            "files": {name: digest(self.folder / name) for name in files},
            "total_seconds": time.perf_counter() - began,
        }

    def _training_details(self, module: Learner, fitted: Any) -> dict[str, Any]:
        """What the record keeps about how training went, and about the model's graph."""
        progress, eta = module.progress, fitted.history_.get("eta")
        details = {**progress.notes, "converged": fitted.converged_, "idle": bool(progress.idle)}
        if any(table.collapsed() for table in tables_of(module.model)):
            details["collapsed"] = True
        if progress.step < module.usual_steps and not progress.converged:
            by_budget = "max_steps" in budgeted(self.config, fitted.method)
            if by_budget or not fitted.converged_:
                details["cut_short"] = "budget" if by_budget else "settings"
        if eta is not None and eta.any() and not eta.iloc[-1]:
            details["remarks"] = {
                "method.eta": f"{fitted.method.name} anneals η to 0 within {eta[eta > 0].index[-1]} steps, so it "
                "changes only the way to an optimum. Set method.polish=false to keep it to the end."
            }
        if module.backward_map is not None:
            graph = module.model.graph
            details.update(graph=[asdict(node) for node in graph], backward_arcs=module.backward_map.arcs(graph))
        return details

    def _write_outputs(self, fitted: Any) -> list[str]:
        """Write the model and the task's output files, and return their names."""
        task, files = self.prepared.task, dict[str, Any]()
        if task.own_data or task.always_writes:
            files = task.outputs(fitted) | {f"{name}.png": figure for name, figure in task.pictures(fitted).items()}
        if task.account:
            files["what_was_read.txt"] = "".join(f"{line}\n" for line in task.account)
        for name, content in files.items():
            if isinstance(content, pd.DataFrame):
                write_csv(self.folder / name, content)
            elif isinstance(content, str):
                write_text(self.folder / name, content)
            elif isinstance(content, dict):
                with atomic_write(self.folder / name) as stream:
                    np.savez_compressed(stream, **content)
            else:
                save(content, self.folder / name)
        fitted.inputs_ = task.inputs
        fitted.save(self.model_file)
        return [*files, self.model_file.name]
