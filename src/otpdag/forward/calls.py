"""Anything that draws, behind one interface: parameters and a seed in, checked draws out."""

import hashlib
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from joblib import Parallel, delayed

from otpdag.errors import InputError
from otpdag.files import atomic_write

_MOST_LOST = 0.1  # of a call's rows; with more, the rest would be a biased sample, and the call has failed
_SECONDS_TO_WRITE, _BYTES_PER_SECOND = 0.003, 2e7  # a call that is quicker than writing it down is not journalled


class SimulatorError(InputError):
    """A call that failed. The message has its parameters."""


class Simulator:
    """Fits move a `point`, which `values` turns into the user's parameters, within `box` (2, parameters).

    No more than `limit` calls are made. Slow ones are kept in the folder `journal`, and never made twice.
    """

    n_blocks = 1  # runs of a call's rows that each have a distribution of their own

    def __init__(self, names: Sequence[str], columns: Sequence[Any], n_jobs: int | None = None) -> None:
        self.names, self.columns, self.n_jobs = list(names), list(columns), n_jobs
        self.box, self.limit = np.outer([-np.inf, np.inf], np.ones(len(names))), math.inf
        self.n_calls, self.n_drawn, self.n_lost = 0, 0, 0  # and the rows drawn, and those of them that were not finite
        self.failures: list[str] = []
        self.journal: Path | None = None
        self.bar: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"bar": None}

    @property
    def calls_left(self) -> float:
        return self.limit - self.n_calls

    @contextmanager
    def reserving(self, n_calls: float) -> Iterator[None]:
        """Meanwhile, so many calls are kept back."""
        self.limit -= n_calls
        try:
            yield
        finally:
            self.limit += n_calls

    def _call(self, point: np.ndarray, n_rows: int, seed: int) -> Any:
        raise InputError("its code was not passed to otpdag.load.")

    def values(self, point: np.ndarray) -> np.ndarray:
        return point

    def point(self, values: np.ndarray) -> np.ndarray:
        return values

    def where(self, point: np.ndarray) -> str:
        shown = [f"{name}={value:.6g}" for name, value in zip(self.names[:20], self.values(point), strict=False)]
        return ", ".join(shown) + (", ..." if len(self.names) > 20 else "")

    def failure(self, point: np.ndarray, error: Exception) -> SimulatorError:
        cause = str(error) if isinstance(error, InputError) else f"it raised {error!r}."
        return SimulatorError(f"The simulator failed at {self.where(point)}: {cause}")

    def check_shape(self, shape: Sequence[int], n_rows: int) -> None:
        wanted = (n_rows, len(self.columns))
        if wanted not in (tuple(shape), (*shape, 1), (1, *shape)):
            hint = " If X is one run, pass it as one row." * (len(self.columns) == 1 < len(shape) and shape[-1] > 1)
            raise InputError(f"it returned shape {tuple(shape)}, and {wanted} was asked for.{hint}")

    def draw(self, point: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
        """One call, whatever the limit. A row that is not finite gives its place to a copy of another of its block."""
        try:
            draws, _ = self._mended(self._checked(self._call(point, n_rows, seed), n_rows))
        except Exception as error:
            raise self.failure(point, error) from error
        return draws

    def draw_many(self, points: np.ndarray, n_rows: int, seeds: Iterable[int]) -> Iterator[np.ndarray | None]:
        """Parallel calls, in order. One beyond the limit gives None. So does one that fails, noted in `failures`."""
        allowed = int(np.clip(self.calls_left, 0, len(points)))
        calls = [(point, n_rows, int(seed), os.getpid()) for point, seed in zip(points[:allowed], seeds, strict=False)]
        for answer in Parallel(self.n_jobs, backend="loky", return_as="generator")(
            delayed(self._attempt)(*call) for call in calls
        ):
            self.n_calls += 1
            if self.bar is not None:
                self.bar.update()
            if isinstance(answer, str):
                self.failures.append(answer)
            else:
                self.n_drawn, self.n_lost = self.n_drawn + n_rows, self.n_lost + answer[1]
            yield None if isinstance(answer, str) else answer[0]
        yield from [None] * (len(points) - allowed)

    def _attempt(self, point: np.ndarray, n_rows: int, seed: int, parent: int) -> tuple[np.ndarray, int] | str:
        if parent != os.getpid():
            _end_with(parent)
        try:
            with np.errstate(all="ignore"):
                return self._mended(self._journalled(point, n_rows, seed))
        except Exception as error:
            return str(self.failure(point, error))

    def _journalled(self, point: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
        name = hashlib.sha256(repr((self.values(point).tolist(), n_rows, seed)).encode()).hexdigest()[:24]
        if self.journal and (path := self.journal / f"{name}.npy").exists():
            return np.load(path)
        began = time.perf_counter()
        draws = self._checked(self._call(point, n_rows, seed), n_rows)
        if self.journal and time.perf_counter() - began > _SECONDS_TO_WRITE + draws.nbytes / _BYTES_PER_SECOND:
            with suppress(OSError), atomic_write(path) as stream:  # a full disk costs only the chance to resume
                np.save(stream, draws)
        return draws

    def _checked(self, draws: Any, n_rows: int) -> np.ndarray:
        draws = pd.DataFrame(draws) if isinstance(draws, Mapping) else draws
        if isinstance(draws, pd.DataFrame) and set(self.columns) <= set(draws.columns):
            draws = draws[self.columns]
        elif isinstance(draws, pd.DataFrame) and all(isinstance(name, str) for name in (*self.columns, *draws)):
            raise InputError(f"it returned the columns {list(draws)}, and the data have {self.columns}.")
        draws = np.asarray(draws, np.float64, order="C")
        self.check_shape(draws.shape, n_rows)
        return draws.reshape(n_rows, -1)

    def _mended(self, draws: np.ndarray) -> tuple[np.ndarray, int]:
        lost = ~np.isfinite(draws).all(1).reshape(self.n_blocks, -1)
        if not lost.any():
            return draws, 0
        if lost.mean() > _MOST_LOST or lost.all(1).any():
            raise InputError("it returned NaN or infinite values.")
        blocks = draws.reshape(*lost.shape, -1).copy()
        for block, gone in zip(blocks, lost, strict=True):
            block[gone] = np.resize(block[~gone], (gone.sum(), block.shape[1]))
        return blocks.reshape(draws.shape), int(lost.sum())


@cache
def _end_with(parent: int) -> None:
    """joblib's workers would outlive a parent that is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
