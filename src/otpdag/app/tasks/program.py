"""The task for a user's Pyro program, fitted to the columns of a table or the arrays of a loader."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.config import located
from otpdag.app.tasks.base import Metrics, Task
from otpdag.core.seeding import seeded
from otpdag.errors import InputError
from otpdag.io.downloads import Source
from otpdag.io.tables import read_table
from otpdag.programs.estimator import PyroModel

# A record keeps only this many, so that tables stay readable. estimates.csv has them all.
_MOST_ESTIMATES = 20


class PyroProgram(Task):
    estimator, data_sets = PyroModel, ("file",)
    always_writes = True

    def load(self) -> None:
        with seeded(self.seed):  # a class may draw its networks' first weights
            self.model, self.guide = located(self.options["model"]), located(self.options["guide"])
        if self.model is None:
            raise InputError("Name your Pyro model: task.model._target_=MODULE.FUNCTION.")
        if self.own_data:
            arrays, self.source = self._read_table(), Source.of_files(self.path().name, self.path())
        else:
            arrays = [*map(np.asarray, self.loader())]
            self.source = Source.of_bytes(self.data["name"], b"".join(array.tobytes() for array in arrays))
        held_out = self.held_out(len(arrays[0]), last=True)  # the last, since the rows may be the steps of a chain
        self.rows, self.new_rows = (tuple(array[part] for array in arrays) for part in (~held_out, held_out))

    def _read_table(self) -> list[np.ndarray]:
        """An array for each argument of the model. Whole numbers become integers, so that they can index."""
        declared = inspect.signature(getattr(self.model, "forward", self.model)).parameters.values()
        arguments = self.options["arguments"] or [given.name for given in declared if given.default is given.empty]
        columns = [str(column) for argument in arguments for column in np.atleast_1d(argument)]
        sheet = read_table(self.path(), columns, self.dialect())
        self.account, frame = sheet.account(columns, {}), pd.DataFrame({name: sheet.numbers(name) for name in columns})
        arrays = [frame[argument].to_numpy() for argument in arguments]
        return [array.astype(int) if array.ndim == 1 and (array % 1 == 0).all() else array for array in arrays]

    def parameters(self) -> dict[str, Any]:
        return {"model": self.model, "guide": self.guide}

    def training_data(self) -> tuple[Any, ...]:
        return self.rows

    def evaluate(self, fitted: PyroModel) -> Metrics:
        estimates = _estimates(fitted)[:_MOST_ESTIMATES].add_prefix("estimate of ")
        held_out = {"held_out_log_likelihood": fitted.score(*self.new_rows)} if len(self.new_rows[0]) else {}
        return {"log_likelihood": fitted.score(*self.rows), **held_out, **estimates}

    def pictures(self, fitted: PyroModel) -> dict[str, Figure]:
        return {"check": fitted.check(*self.rows, n_simulations=39).figure}

    def outputs(self, fitted: PyroModel) -> dict[str, Any]:
        files: dict[str, Any] = {"estimates.csv": _estimates(fitted).rename_axis("parameter").reset_index()}
        for place, (name, frame) in enumerate(fitted.infer(*self.rows).items()):
            titles = [" ".join(map(str, [name, *np.atleast_1d(column)])) for column in frame.columns]
            files[f"hidden_{place}.csv"] = frame.set_axis(titles, axis=1)
        return files


def _estimates(fitted: PyroModel) -> pd.Series:
    """Every number of every parameter, but for the weights of networks, whose names Pyro joins with $$$."""
    numbers = {
        name + (f"[{','.join(map(str, index))}]" if index else ""): float(values[index])
        for name, values in fitted.parameters_.items()
        if "$$$" not in name
        for index in np.ndindex(values.shape)
    }
    return pd.Series(numbers, name="estimate", dtype=float)
