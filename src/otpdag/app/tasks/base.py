"""The interface between the runner and a task."""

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


def as_names(given: Any) -> list[str]:
    """One name or several, as a list of text. Hydra reads a name such as 2020 as a number."""
    return [*map(str, np.atleast_1d(given))]


class Task(ABC):
    """A data set, the estimator to fit to it, and the way to score the fit.

    A subclass sets `estimator`, and defines `load`, `parameters`, `training_data` and `evaluate`. The runner creates
    the task, which loads its data at once. The estimator is fitted to `training_data` and to nothing else.

    Parameters
    ----------
    data : dict
        The run's `data` config.
    loader : callable or None
        The function that `data` names, with its arguments bound. A user's file has none, and the task reads it.
    seed : int
        The run's seed.
    saved : estimator, optional
        The model that `model=` names, which is scored in place of training one.
    **options
        The run's `task` config.

    Attributes
    ----------
    estimator : type
        The class of the estimator.
    source : Source
        Where the data came from. `load` sets it.
    own_data : bool
        Whether the data are a user's file.
    inputs : dict
        How the training file was read, such as its vocabulary, columns or image size. It is saved with the model, so
        that a new file is read in the same way.

    Examples
    --------
    >>> import otpdag
    >>> from otpdag.tasks import Source, Task
    >>> class Counts(Task):
    ...     estimator = otpdag.PoissonHMM
    ...
    ...     def load(self):
    ...         self.counts = self.loader()
    ...         self.source = Source.of_bytes("my counts", repr(self.counts).encode())
    ...
    ...     def parameters(self):
    ...         return {"n_components": self.options["n_states"]}
    ...
    ...     def training_data(self):
    ...         return (self.counts,)
    ...
    ...     def evaluate(self, fitted):
    ...         return {"log_likelihood": fitted.score(self.counts)}
    >>> Counts({"name": "mine"}, lambda: [[3], [30], [4]], seed=0, n_states=2).parameters()
    {'n_components': 2}
    """

    estimator: ClassVar[type[Estimator]]
    data_sets: ClassVar[tuple[str, ...]] = ()  # the options in conf/data that suit the task
    source: Source
    keeps_snapshots = False
    always_writes = False  # whether to write `outputs` and `pictures` for built-in data too, and not only for a file

    def __init__(
        self, data: dict[str, Any], loader: Callable[[], Any], seed: int, saved: Any = None, **options: Any
    ) -> None:
        self.options, self.data, self.loader, self.seed, self.saved = options, data, loader, seed, saved
        self.own_data = data["name"] == "file"
        self.inputs: dict[str, Any] = dict(getattr(saved, "inputs_", {}))
        self.account: list[str] = []  # lines that say how a user's file was read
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
        """Figures of the fitted model, by name, for the dashboard and the run's folder."""
        return {}

    def training_sets(self) -> dict[str, tuple[Any, ...]]:
        """The arguments of each fit, by name. Models other than "main" reach `evaluate` as keyword arguments."""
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
        """The existing file or folder that `data.<key>` names."""
        if self.data[key] is None:
            raise InputError(f"data=file needs data.{key}=FILE for task={self.options['name']}.")
        path = Path(str(self.data[key])).expanduser()
        if not path.exists():
            raise InputError(f"data.{key}: there is no file or folder at {path}.")
        return path

    def column(self, key: str) -> str | None:
        return None if self.data.get(key) is None else str(self.data[key])

    def setting(self, key: str) -> Any:
        """An option of `data`, as given or else as a saved model's file was read. It is saved with the model."""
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
        return None if given is None else as_names(given)

    def held_out(self, n_items: int, last: bool = False) -> np.ndarray:
        """Which items `data.holdout` keeps from training: the same ones for every seed and method."""
        share = 0 if self.saved else self.data.get("holdout", 0)
        if not (isinstance(share, int | float) and 0 <= share < 1) or (
            share and not 0 < round(share * n_items) < n_items
        ):
            raise InputError(f"data.holdout={share} must be a share that splits {n_items} items in two, such as 0.2.")
        order = np.arange(n_items)[::-1] if last else np.random.default_rng(0).permutation(n_items)
        return order < round(share * n_items)
