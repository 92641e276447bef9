"""The two kinds of simulator that a user may give: a function with bounds, and a module."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from otpdag.core.flattening import assign
from otpdag.core.seeding import seeded
from otpdag.errors import InputError
from otpdag.forward.calls import Simulator

_DECADES = 100  # positive bounds further apart than this factor are searched on a log scale


class UsersSimulator(Simulator):
    """With `inputs`, a call's rows are copies of the first input's, then of the second's, and so on."""

    inputs: pd.DataFrame | np.ndarray | None = None
    start: np.ndarray
    reaches_zero = np.zeros(0, bool)  # whether each parameter has a bound of 0

    def towards_zero(self, places: np.ndarray) -> np.ndarray:
        """The points at these places of a scale that is logarithmic beside a bound of 0."""
        return places

    def argument(self, n_rows: int) -> Any:
        if self.inputs is None:
            return n_rows
        rows = np.arange(len(self.inputs)).repeat(n_rows // len(self.inputs))
        return (
            self.inputs.iloc[rows].reset_index(drop=True)
            if isinstance(self.inputs, pd.DataFrame)
            else self.inputs[rows]
        )

    @property
    def n_blocks(self) -> int:  # type: ignore[override]
        return 1 if self.inputs is None else len(self.inputs)


class FunctionSimulator(UsersSimulator):
    """function(parameters, n, rng). Its points lie in the unit cube."""

    def __init__(
        self, function: Callable[..., Any], bounds: Any, columns: Sequence[Any], n_jobs: int | None = None
    ) -> None:
        if not (isinstance(bounds, Mapping) and bounds):
            raise InputError("A function needs bounds for each parameter, such as bounds={'beta': (0.05, 2)}.")
        super().__init__(list(bounds), columns, n_jobs)
        self.function, self.box = function, np.outer([0.0, 1], np.ones(len(bounds)))
        self.start = self.box.mean(0)
        self.limits = np.array([_limits(name, pair) for name, pair in bounds.items()]).T
        self.reaches_zero = (self.limits == 0).any(0)

    def towards_zero(self, places: np.ndarray) -> np.ndarray:
        """Half of the scale covers the top two decades of a range that reaches 0, and the other half eight more."""
        zero = self.limits[1] == 0
        distances = 10 ** np.interp(np.abs(places - zero), [0, 0.5, 1], [-10, -2, 0])
        return np.where(self.reaches_zero, np.abs(zero - distances), places)

    def values(self, point: np.ndarray) -> np.ndarray:
        low, high = self.limits
        on_logs = (low > 0) & (high > _DECADES * low)
        geometric = low * np.divide(high, low, out=np.ones_like(low), where=on_logs) ** point
        return np.where(on_logs, geometric, low + (high - low) * point).clip(low, high)

    def point(self, values: np.ndarray) -> np.ndarray:
        low, high = self.limits
        with np.errstate(all="ignore"):
            geometric = np.log(values / low) / np.log(high / low)
        return np.where((low > 0) & (high > _DECADES * low), geometric, (values - low) / (high - low)).clip(0, 1)

    def _call(self, point: np.ndarray, n_rows: int, seed: int) -> Any:
        parameters = dict(zip(self.names, self.values(point).tolist(), strict=True))
        with _global_generators(seed):  # a function may draw from those, and not from its `rng`
            return self.function(parameters, self.argument(n_rows), np.random.default_rng(seed))


class ModuleSimulator(UsersSimulator):
    """A copy on the CPU of a module with forward(n). Its points are its trainable parameters, flattened."""

    def __init__(self, module: nn.Module, columns: Sequence[Any]) -> None:
        self.module = deepcopy(module).cpu()
        self.free = {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}
        if not self.free:
            raise InputError("The simulator has no parameter that requires a gradient, so there is nothing to fit.")
        names = [
            f"{name}[{','.join(map(str, index))}]" if parameter.numel() > 1 else name
            for name, parameter in self.free.items()
            for index in np.ndindex(*parameter.shape)
        ]
        super().__init__(names, columns)
        self.start = parameters_to_vector(self.free.values()).detach().double().numpy()

    def move_to(self, point: np.ndarray) -> None:
        assign(self.free.values(), torch.tensor(point))

    def _call(self, point: np.ndarray, n_rows: int, seed: int) -> Any:
        self.move_to(point)
        with seeded(seed), torch.no_grad():
            return self.module(self.argument(n_rows)).double().numpy()


@contextmanager
def _global_generators(seed: int) -> Iterator[None]:
    """NumPy's, Python's and torch's, seeded for now and then put back."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        with seeded(seed):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _limits(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise InputError(f"The bounds of {name!r} must be two finite numbers, the lower first; not {pair!r}.")
    return low, high
