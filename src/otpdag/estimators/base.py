"""What every estimator shares: its settings, seeding, training and saving."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from otpdag.errors import InputError, check_whole
from otpdag.estimators.storage import write_model
from otpdag.models.settings import TUNABLE, Settings, resolve
from otpdag.training.learner import Learner
from otpdag.training.loop import device_options, train

MAX_PARAMETERS = 500_000_000


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    check_whole("random_state", random_state, least=0)
    return int(random_state) % 2**32


def check_size(name: str, value: int, n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise InputError(f"{name}={value} needs {n_parameters:,} parameters; the limit is {MAX_PARAMETERS:,}.")


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator, ABC):
    """A setting left at None takes the default of `method`; `docs/method.md` explains each."""

    method: str = "otp"
    random_state: Any = None
    max_steps: int | None = None
    device: str = "cpu"
    verbose: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    eta: float | None = None
    epsilon: float | None = None
    tau: float | None = None
    n_init: int | None = None
    init: str | None = None
    polish: bool | None = None

    _arrays: ClassVar[tuple[str, ...]] = ()  # the fitted attributes that define the model
    _automatic: ClassVar[tuple[str, ...]] = ()  # the settings whose default, for `otp`, depends on the data

    @abstractmethod
    def _presets(self) -> Mapping[str, Settings]: ...

    @abstractmethod
    def _learner(self, settings: Settings, seed: int, *data: Any) -> Learner:
        """Check the data, and build the method's LightningModule at its start."""

    @abstractmethod
    def _adopt(self, model: Any) -> None:
        """Set the fitted attributes from a trained model."""

    def _settings(self) -> Settings:
        overrides = {name: getattr(self, name) for name in TUNABLE}
        return resolve(self._presets(), self.method, overrides, self._automatic if self.method == "otp" else ())

    def _start(self, *data: Any) -> Learner:
        began, seed = time.perf_counter(), draw_seed(self.random_state)
        with seeded(seed):
            learner = self._learner(self._settings(), seed, *data)
        learner.progress.seconds = time.perf_counter() - began
        return learner

    def _finish(self, learner: Learner) -> Self:
        with torch.no_grad():
            self._adopt(learner.model)
        self.n_steps_ = learner.progress.step
        return self

    def _fit(self, *data: Any) -> Self:
        options = device_options(self.device)
        learner = self._start(*data)
        with seeded(0):
            train(learner, verbose=self.verbose, **options)
        return self._finish(learner)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to one file, which `otpdag.load` opens on any device."""
        check_is_fitted(self)
        params, arrays = self._stored()
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        header = {
            "estimator": type(self).__name__,
            "params": params,
            "n_steps": getattr(self, "n_steps_", 0),
            "inputs": getattr(self, "inputs_", None),  # how the command line read the training file
        }
        write_model(Path(path), header, arrays)

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.get_params(deep=False), {name: getattr(self, name) for name in self._arrays}

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        estimator = cls(**params)
        for name in cls._arrays:
            setattr(estimator, name, arrays[name])
        return estimator


def to_arrays(module: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_arrays(module: torch.nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
