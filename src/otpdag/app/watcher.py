"""A Lightning callback that lets a task look at a model while it trains."""

import math
import time
from typing import Any

import pytorch_lightning as pl

from otpdag.app.tasks.base import Task
from otpdag.app.tracking import harmless
from otpdag.core.seeding import seeded
from otpdag.fit.estimator import Estimator

# The shares of the steps at which to take a snapshot, and a point of the learning curve. The curve also has the last
# step. Its early points are spaced for a log axis, and each point costs one scoring of the model.
_SNAPSHOTS = (0.01, 0.1, 1 / 3, 2 / 3, 1)
_CURVE = (1 / 270, 1 / 90, 1 / 30, *(tenths / 10 for tenths in range(1, 10)))  # and the last step


class Watcher(pl.Callback):
    """Keeps snapshots and a learning curve for the record, and gives the logger pictures and scores of recovery."""

    def __init__(self, task: Task, estimator: Estimator, fit: str) -> None:
        self.task, self.estimator = task, estimator
        self.keeps_curve = fit == "main" and type(task).curve_point is not Task.curve_point

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        progress = module.progress
        if self.task.keeps_snapshots and progress.step in {math.ceil(share * module.max_steps) for share in _SNAPSHOTS}:
            snapshot = self.task.snapshot(self.estimator._so_far(module))
            progress.notes.setdefault("snapshots", {})[str(progress.step)] = snapshot
        if self.keeps_curve and trainer.is_global_zero:
            steps = {math.ceil(round(share * module.max_steps, 6)) for share in _CURVE}
            if module.finished or progress.step in steps:
                self._extend_curve(module)

    def _extend_curve(self, module: Any) -> None:
        notes, began = module.progress.notes, time.process_time()
        with harmless("score a point of the learning curve"), seeded(0):
            scores = self.task.curve_point(self.estimator._so_far(module))
            point = {name: float(value) for name, value in scores.items() if value is not None and math.isfinite(value)}
            if point:
                notes.setdefault("learning_curve", []).append({"step": module.progress.step, **point})
        notes["curve_cpu_seconds"] = notes.get("curve_cpu_seconds", 0) + time.process_time() - began

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not (trainer.is_global_zero and trainer.logger):
            return
        with harmless("log a step"):
            fitted, step = self.estimator._so_far(module), module.progress.step - 1
            scores = {f"recovery/{name}": float(value) for name, value in self.task.recovery(fitted).items()}
            if scores:
                trainer.logger.log_metrics(scores, step)
            if hasattr(trainer.logger, "log_image"):
                for name, figure in self.task.pictures(fitted).items():
                    trainer.logger.log_image(f"pictures/{name}", [figure], step)
