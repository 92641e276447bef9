"""What the runner asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.errors import InputError
from otpdag.fit.estimator import Estimator
from otpdag.io.downloads import Source
from otpdag.io.layout import Dialect

Metrics = dict[str, Any]


class Task(ABC):
    """Loads its data when made. The estimator is fitted to `training_data` and nothing else.

    `data` is the config that `loader` was made from; a user's file has no loader, and the task reads it.
    `inputs` is how a saved model's training file was read (its vocabulary, columns or image size), to be
    kept for a new file. Without a saved model, the task fills it in.
    """

    estimator: ClassVar[type[Estimator]]
    data_sets: ClassVar[tuple[str, ...]] = ()  # those in conf/data that suit it
    source: Source
    keeps_snapshots = False
    always_writes = False  # its `outputs` and `pictures`, which others write for a user's own data only

    def __init__(
        self, data: dict[str, Any], loader: Callable[[], Any], seed: int, saved: Any = None, **options: Any
    ) -> None:
        self.options, self.data, self.loader, self.seed, self.saved = options, data, loader, seed, saved
        self.own_data = data["name"] == "file"
        self.inputs: dict[str, Any] = dict(getattr(saved, "inputs_", {}))
        self.account: list[str] = []  # of how a user's file was read
        self.load()

    @abstractmethod
    def load(self) -> None:
        """Get the data, as by `self.loader()`, and set `self.source`. The task's config is in `self.options`."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The estimator's own arguments. None takes its default."""

    @abstractmethod
    def training_data(self) -> tuple[Any, ...]:
        """The arguments of the estimator's `fit`."""

    @abstractmethod
    def evaluate(self, fitted: Any) -> Metrics:
        """Scores by name, for the record. None is a score that was not measured."""

    def pictures(self, fitted: Any) -> dict[str, Figure]:
        """For the dashboard, by name."""
        return {}

    def training_sets(self) -> dict[str, tuple[Any, ...]]:
        """One model is fitted to each. Those after "main" reach `evaluate` as keyword arguments."""
        return {"main": self.training_data()}

    def training_options(self, name: str) -> dict[str, Any]:
        """Keyword arguments for the estimator's `prepare`."""
        return {}

    def validation_data(self) -> Any:
        """Data that the "main" fit does not train on, and never the test split."""
        return None

    def recovery(self, fitted: Any) -> Metrics:
        """Cheap scores against the truth, where that is known, for a dashboard."""
        return {}

    def curve_point(self, fitted: Any) -> Metrics:
        """Cheap scores of a fit that is still training, for the record's learning curve."""
        return {}

    def announce(self, device: str) -> None:  # noqa: B027
        """Before training: load what scoring needs, and say what will not be measured."""

    def snapshot(self, fitted: Any) -> Any:
        """What to keep of the model at a few steps of training, if `keeps_snapshots`."""
        return None

    def details(self, fitted: Any, module: Any) -> dict[str, Any]:
        """What the report's figures need. `module` is None for a saved estimator."""
        return {}

    def outputs(self, fitted: Any) -> dict[str, pd.DataFrame | dict[str, Any]]:
        """For a user's own data: tables and arrays to write beside the model, by file name."""
        return {}

    def path(self, key: str = "path") -> Path:
        if self.data[key] is None:
            raise InputError(f"data=file needs data.{key}=FILE for task={self.options['name']}.")
        path = Path(str(self.data[key])).expanduser()
        if not path.exists():
            raise InputError(f"data.{key}: there is no file or folder at {path}.")
        return path

    def column(self, key: str) -> str | None:
        return None if self.data.get(key) is None else str(self.data[key])

    def setting(self, key: str) -> Any:
        """The option as given or, failing that, as a saved model's file was read. It is kept for the next file."""
        if self.data.get(key) is not None:
            self.inputs[key] = self.data[key]
        return self.inputs.get(key)

    def dialect(self) -> Dialect:
        of_this_file = {key: self.data.get(key) for key in ("separator", "skip_rows", "keep_rows")}
        kept = ("encoding", "header", "quotes", "decimal", "thousands", "date_format", "order")
        return Dialect(**of_this_file, **{key: self.setting(key) for key in kept})

    def adapted(self, name: str, estimator: Any) -> Any:
        """The estimator for one of the `training_sets`."""
        return estimator

    def columns(self) -> list[str] | None:
        given = self.data["columns"] or self.data["column"]
        return None if given is None else [str(name) for name in np.atleast_1d(given)]

    def held_out(self, n_items: int, last: bool = False) -> np.ndarray:
        """Which items `data.holdout` keeps from training: the same ones for every seed and method."""
        share = 0 if self.saved else self.data.get("holdout", 0)
        if not (isinstance(share, int | float) and 0 <= share < 1) or (
            share and not 0 < round(share * n_items) < n_items
        ):
            raise InputError(f"data.holdout={share} must be a share that splits {n_items} items in two, such as 0.2.")
        order = np.arange(n_items)[::-1] if last else np.random.default_rng(0).permutation(n_items)
        return order < round(share * n_items)
