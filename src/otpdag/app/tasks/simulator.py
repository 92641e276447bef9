"""A simulator: one of ours with a known truth, or a user's with a table of data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.config import located
from otpdag.app.tasks.base import Metrics, Task
from otpdag.app.tasks.series import steps_of_file
from otpdag.core.families import Normal
from otpdag.errors import InputError, check_whole
from otpdag.io.downloads import Source
from otpdag.io.frames import family_of_cells, label_columns, typed_frame
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.tables import read_table
from otpdag.memory import check_memory
from otpdag.simulator.estimator import SimulatorModel


class Simulation(Task):
    estimator, data_sets = SimulatorModel, ("sir", "queue", "g_and_k", "toggle_switch", "diffusion", "file")
    always_writes = True

    def load(self) -> None:
        self.simulator, self.bounds = located(self.options["simulator"]), self.options["bounds"]
        self.design: pd.DataFrame | None = None
        if self.options.get("inputs") and not self.own_data:
            raise InputError("task.inputs names columns of a file, so it needs data=file.")
        if self.saved:
            raise InputError("task=simulator applies no saved model. In Python: otpdag.load(path, simulator=...).")
        if not self.own_data:
            check_whole("task.n_rows", self.options["n_rows"])
            check_memory(f"task.n_rows={self.options['n_rows']}", 3000 * self.options["n_rows"])
            self.benchmark = benchmark = self.loader()
            self.rows = pd.DataFrame(benchmark.draw(self.options["n_rows"], self.seed))
            self.source = Source(benchmark.label, f"generated: {benchmark.label}")
            if self.simulator is None:
                self.simulator, self.bounds = benchmark.function, benchmark.bounds | (self.bounds or {})
        elif self.simulator is None:
            raise InputError("Name your simulator: task.simulator._target_=MODULE.FUNCTION, and its task.bounds.")
        elif self.options.get("series"):
            self._load_series()
        else:
            path, columns = self.path(), self.columns()
            named = [*map(str, np.atleast_1d(self.options.get("inputs") or []))]
            sheet = read_table(path, [*(columns or ()), *named], self.dialect())
            # pandas saves its index without a name
            families = dict.fromkeys(columns or [name for name in sheet.cells if name and name not in named], Normal())
            conditions = {name: family_of_cells(sheet, name) for name in named}
            leave_out_odd_rows(sheet, [*families, *named], label_columns(conditions))
            self.account, self.rows = sheet.account(list(families), {"Inputs": named}), typed_frame(sheet, families)
            self.design = typed_frame(sheet, conditions) if named else None
            self.source = Source.of_files(path.name, path)

    def _load_series(self) -> None:
        if self.options.get("inputs"):
            raise InputError("A series takes no task.inputs. Leave out one of task.series and task.inputs.")
        steps = steps_of_file(self, self.columns())
        if len(steps.lengths) > 1:
            raise InputError(
                f"task.series=true fits one series, and column {steps.roles['sequence']!r} names "
                f"{len(steps.lengths):,}. Save each to a file of its own."
            )
        self.rows = steps.filled(typed_frame(steps.sheet, dict.fromkeys(steps.features, Normal())))
        self.source = Source.of_bytes(self.path().name, self.rows.to_csv().encode())

    def parameters(self) -> dict[str, Any]:
        given = {name: self.options.get(name) for name in ("series", "robust", "max_calls", "n_jobs")}
        return {"simulator": self.simulator, "bounds": self.bounds or None, **given}

    def training_data(self) -> tuple[Any, ...]:
        return (self.rows,)

    def training_options(self, name: str) -> dict[str, Any]:
        return {"inputs": self.design}

    def recovery(self, fitted: SimulatorModel) -> Metrics:
        known = not self.own_data and set(self.benchmark.truth) == set(fitted.parameters_.index)
        return {"error": self.benchmark.error(fitted.parameters_)} if known else {}

    def evaluate(self, fitted: SimulatorModel) -> Metrics:
        self.check = fitted.check()
        estimates = fitted.parameters_[:20].add_prefix("estimate of ")
        counts = {"left_out": fitted.outliers_.sum(), "calls": fitted.n_calls_}
        return {**estimates, **self.recovery(fitted), "p_value": self.check.p_value, **counts}

    def pictures(self, fitted: SimulatorModel) -> dict[str, Figure]:
        return {"check": self.check.figure} if hasattr(self, "check") else {}

    def outputs(self, fitted: SimulatorModel) -> dict[str, Any]:
        try:
            estimates = pd.concat([fitted.parameters_, fitted.intervals()], axis=1)
        except InputError as error:  # the fit itself must not be lost
            warnings.warn(str(error), stacklevel=1)
            estimates = fitted.parameters_.to_frame()
        files = {"estimates.csv": estimates.reset_index(names="parameter")}
        if fitted.robust or fitted.outliers_.any():
            files["outliers.csv"] = self.rows[fitted.outliers_].reset_index(names="row", allow_duplicates=True)
        return files | ({"optima.csv": fitted.optima_} if len(fitted.optima_) > 1 else {})
