"""The public estimator for a model that can only be drawn from."""

import math
import warnings
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self, cast

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from torch import nn
from tqdm.auto import trange

from otpdag.errors import InputError, check_level, check_whole
from otpdag.fit.batches import Batches
from otpdag.fit.checks import matched_by_name
from otpdag.fit.estimator import Estimator, documented, draw_seed, to_arrays, to_tensors
from otpdag.fit.external import attribute
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.settings import describe
from otpdag.forward.goodness import Check, check_fit
from otpdag.forward.refinement import MOST_PARAMETERS, Estimate, refine
from otpdag.simulator.data import (
    check_pairing,
    checked_inputs,
    checked_rows,
    restored_inputs,
    restored_names,
    stored_inputs,
)
from otpdag.simulator.kinds import FunctionSimulator, ModuleSimulator, UsersSimulator
from otpdag.simulator.problem import SimulatorProblem
from otpdag.simulator.recipes import GRADIENT, SEARCH
from otpdag.simulator.settings import LEAST_ROWS, dependence, setting_of, window_length
from otpdag.simulator.stored import resampled_points

_KIND = ("setting", "window", "noisy")  # what a model file says of the data


@documented
@dataclass(eq=False, repr=False)
class SimulatorModel(Estimator):
    """Finds the parameters whose draws are cheapest to transport onto the data, by the simulated method of moments.

    The data are independent rows, of which there may be only one; or a design, with `inputs`; or one long `series`.
    NaN is a missing value.

    Parameters
    ----------
    simulator : callable or torch.nn.Module
        A function(parameters, n, rng) that returns n rows, and is searched within `bounds`. Or a module whose
        forward(n) gives differentiable draws, which is fitted from its present parameters. For a design, the inputs
        take the place of n, and it gives a row for each of their rows.
    bounds : dict, optional
        For a function, {name: (low, high)}.
    method : str or object from `otpdag.methods`, default="otp"
        The only one of ours is "otp".
    series : bool, default=False
        Whether the rows are the steps of one stationary series, of which the simulator gives n.
    robust : bool, default=False
        Whether to leave out outliers, by partial transport. By default every row stays, and a far one that the model
        cannot explain has little influence.
    max_calls : int, optional
        The most calls of the simulator that `fit` may make.
    journal : path, optional
        A folder that keeps slow calls, so that a killed fit with the same `random_state` does not make them again.
        Empty it when the simulator changes.
    n_jobs : int, optional
        How many processes call a function. The result does not depend on it.

    Attributes
    ----------
    parameters_ : pandas.Series
        The estimate, by name.
    optima_ : pandas.DataFrame
        The estimate, and any distant values that fit as well.
    outliers_ : ndarray of bool
        For each row, whether `robust` left it out.
    n_calls_ : int
        How many calls the fit made.
    module_ : torch.nn.Module
        For a module, its trained copy.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import SimulatorModel
    >>> def waits(parameters, n, rng):
    ...     return rng.exponential(parameters["mean"], n)
    >>> rows = waits({"mean": 3}, 1000, np.random.default_rng(0))
    >>> fit = SimulatorModel(waits, {"mean": (0.1, 20)}, random_state=0).fit(rows)
    >>> round(fit.parameters_["mean"])
    3
    """

    simulator: Any
    bounds: Any = None
    _: KW_ONLY
    series: bool = False
    robust: bool | None = False
    max_calls: int | None = None
    journal: Any = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: None = None, *, inputs: Any = None) -> Self:
        """`inputs` has a row for each row of X: the conditions under which it was observed."""
        return self._fit(X, None, inputs)

    def prepare(self, X: Any, *, validation: Any = None, inputs: Any = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(X, validation, inputs)

    def adopt(self, module: Any) -> Self:
        super().adopt(module)
        calls, notes = self._calls, []
        calls.limit, calls.journal = math.inf, None
        if calls.failures and not self._account.get("blocked"):
            notes.append(
                f"{len(calls.failures)} of {calls.n_calls} calls failed, and were avoided. {calls.failures[0]}"
            )
        if calls.n_lost:
            notes.append(
                f"{calls.n_lost:,} of {calls.n_drawn:,} simulated rows were NaN or infinite, and were left out."
            )
        if far := self._account.get("discounted"):
            notes.append(
                f"{len(far)} of {len(self._data.rows)} rows lie far from the rest and the model cannot explain them, "
                f"so they had little influence: those at {far[:10]}{', ...' * (len(far) > 10)}. check() tests all "
                "rows, and robust=True leaves outliers out."
            )
        if self._account.get("rejected"):
            notes.append("The model's draws are plainly unlike the data. check() shows where.")
        for message in notes:
            warnings.warn(message, stacklevel=3)
        self.converged_ = self._warn_of_doubts() and self.converged_
        return self

    def intervals(
        self, level: float = 0.95, n_resamples: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """ "low" and "high" by name, about the estimate and not any other of `optima_`.

        They come from the sandwich covariance of the estimate, which the fit has measured. A fit that has none
        (another divergence, or over 200 parameters) is repeated in full on `n_resamples` bootstrap samples, by
        default 100. `progress` shows a bar for those; by default, in a terminal or a notebook.
        """
        check_is_fitted(self)
        check_level(level)
        self._warn_of_doubts()
        if (errors := self._account.get("errors")) is not None:
            reach = stats.t.ppf((1 + level) / 2, self._account["freedom"] or np.inf) * np.array(errors)
            limits = np.array(
                [self._calls.values(end) for end in (self._point + [[-1], [1]] * reach).clip(*self._calls.box)]
            )
        elif not self._surface and (self.max_calls or self._data.setting != "rows"):
            raise InputError("The fit ended before its refinement, and has no intervals. Raise max_calls or max_steps.")
        else:
            limits = np.quantile(self._resampled(n_resamples, progress), [(1 - level) / 2, (1 + level) / 2], axis=0)
        bounds = {"low": np.minimum(limits[0], self.parameters_), "high": np.maximum(limits[1], self.parameters_)}
        return pd.DataFrame(bounds)

    def check(self, n_simulations: int = 199, *, inputs: Any = None, X: Any = None) -> Check:
        """A test of the model against all rows: its `p_value`, `statistic`, `worst` columns and `plot(path)`.

        By default they are those of the fit, outliers included. `X` are other rows, with their `inputs` for a design.
        """
        check_whole("n_simulations", n_simulations, least=19)
        calls, rows = self._runnable(inputs), self._data.rows if X is None else self._matched(X)
        check_pairing(X, inputs)
        if calls.inputs is not None and (
            len(calls.inputs) != len(rows) or (X is None and (np.c_[calls.inputs] != np.c_[self._calls.inputs]).any())
        ):
            raise InputError(
                "These are not the inputs of the fit. Pass the rows seen under them, as check(inputs=, X=)."
            )
        comparison, point, seed = (
            replace(self._data, simulator=calls, rows=rows).comparison(),
            self._point,
            self._data.seed,
        )
        if len(point) > MOST_PARAMETERS:
            fit, moments = None, comparison.moments(calls.draw(point, len(rows), seed)[None])
        else:
            widest = 0.15 * np.abs(point).clip(1)
            errors = np.mean(self._account.get("errors") or [widest / 20], 0) + 1e-6 * np.abs(point)
            fit = cast(Estimate, refine(comparison, point, errors, widest, seed, stay=True)).linearisation
            moments = fit.moments
        replicates = map(moments.with_noise, comparison.replicates(point, n_simulations, seed), count())
        fitted = X is None or np.array_equal(rows, self._data.rows[~self.outliers_], equal_nan=True)
        new_share = None if fitted else len(rows) / len(self._data.rows)
        return check_fit(moments, replicates, n_simulations, fit, calls.box, new_share)

    def sample(self, n_samples: int = 1, random_state: Any = None, *, inputs: Any = None) -> Any:
        """Draws at the estimate: a frame if the data were one, and otherwise an array.

        For a design, it is a row for each row of `inputs`, or of the fit's own, and that `n_samples` times over.
        """
        check_whole("n_samples", n_samples)
        calls, seed = self._runnable(inputs), draw_seed(self.random_state if random_state is None else random_state)
        draws = calls.draw(self._point, n_samples * calls.n_blocks, seed)
        draws = draws.reshape(calls.n_blocks, n_samples, -1).swapaxes(0, 1).reshape(draws.shape)
        return pd.DataFrame(draws, columns=pd.Index(calls.columns)) if self._data.named else draws

    @property
    def _calls(self) -> UsersSimulator:
        return self._data.simulator

    def _runnable(self, inputs: Any = None) -> UsersSimulator:
        check_is_fitted(self)
        if isinstance(self.simulator, str):
            raise InputError(
                f"A model file holds no code. Pass {self.simulator} again: otpdag.load(path, simulator=...)."
            )
        calls = copy(self._calls)
        if inputs is not None:
            if calls.inputs is None:
                raise InputError("This model was fitted without inputs.")
            calls.inputs = checked_inputs(inputs, like=calls.inputs)
        return calls

    def _matched(self, X: Any) -> np.ndarray:
        rows = checked_rows(matched_by_name(X, [*map(str, self._calls.columns)] if self._data.named else None))
        if rows.shape[1] != self._data.rows.shape[1]:
            raise InputError(f"X has {rows.shape[1]} columns, but the model has {self._data.rows.shape[1]}.")
        return rows

    def _resampled(self, n_resamples: int | None, progress: bool | None) -> list[np.ndarray]:
        rows, calls = self._data.rows[~self.outliers_], self._calls
        n_resamples = (1000 if self._surface else 100) if n_resamples is None else n_resamples
        check_whole("n_resamples", n_resamples, least=2)
        rng, hidden = (
            np.random.default_rng([self._data.seed, 4]),
            None if progress is None and not self.verbose else progress is False,
        )
        resamples = (
            rng.integers(len(rows), size=len(rows))
            for _ in trange(n_resamples, desc="Bootstrap", disable=hidden, leave=False)
        )
        if self._surface:
            return [*map(calls.values, resampled_points(self._surface, rows, resamples, self._point, calls.box))]
        return [self._refitted(rows[resample], rng) for resample in resamples]

    def _refitted(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._runnable()
        again = copy(self).set_params(robust=False, verbose=False, random_state=rng)
        again.simulator = getattr(self, "module_", self.simulator)
        with warnings.catch_warnings(action="ignore"):
            return again.fit(pd.DataFrame(rows, columns=self._calls.columns)).parameters_.to_numpy()

    def _warn_of_doubts(self) -> bool:
        """Returns whether the data pin down at least one parameter."""
        names, loose = self.parameters_.index, np.array(self._account.get("loose") or [False] * len(self._point))
        if loose.any():
            message = f"The data do not pin down {', '.join(map(str, names[loose]))}: other values fit about as well."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        near = np.minimum(1e-3, 0.1 * np.max(self._account.get("errors") or [[1]], 0))
        if (pressed := (np.abs(self._point - self._calls.box) <= near).any(0) & ~loose).any():
            values = ", ".join(f"{name}={value:.6g}" for name, value in self.parameters_[pressed].items())
            message = f"These parameters ended on a bound: {values}. Widen it, or doubt their intervals."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if len(self.optima_) > 1:
            message = (
                f"Distant values fit equally well, such as {self._calls.where(np.array(self._account['optima'][0]))}."
            )
            warnings.warn(f"{message} See optima_, and narrow the bounds to choose.", ConvergenceWarning, stacklevel=4)
        if self._data.setting == "rows" and (correlation := dependence(self._data.filled[~self.outliers_])):
            warnings.warn(
                f"The rows are autocorrelated ({correlation:.2f}), so intervals that take them as independent are too "
                "narrow. For one long series, set series=True; if the rows are only sorted, shuffle them.",
                stacklevel=4,
            )
        return not loose.all()

    def recipes(self) -> Mapping[str, Recipe]:
        return GRADIENT if self.bounds is None and isinstance(self.simulator, nn.Module | str) else SEARCH

    def _wrapped(self, columns: list[Any]) -> UsersSimulator:
        if isinstance(self.simulator, nn.Module):
            if self.bounds is not None:
                raise InputError("bounds are for a function. A module keeps its parameters in range itself.")
            return ModuleSimulator(self.simulator, columns)
        return FunctionSimulator(self.simulator, self.bounds, columns, self.n_jobs)

    def _problem(self, seed: int, *data: Any) -> SimulatorProblem:
        if not callable(self.simulator):
            raise InputError(f"simulator must be a function or a torch.nn.Module, not {self.simulator!r}.")
        X, validation, inputs = data
        rows, named = checked_rows(X), isinstance(X, pd.DataFrame)
        if self.series and (inputs is not None or self.robust or len(rows) < 3 * LEAST_ROWS):
            raise InputError(
                f"A series needs {3 * LEAST_ROWS} steps or more, and takes neither inputs nor robust=True."
            )
        simulator = self._wrapped(list(X.columns if named else range(rows.shape[1])))
        simulator.inputs = checked_inputs(inputs, len(rows))
        check_pairing(X, inputs)
        if self.max_calls is not None:
            check_whole("max_calls", self.max_calls)
            simulator.limit = self.max_calls
        if self.journal is not None:  # another design would answer the same calls differently
            simulator.journal = Path(self.journal).expanduser() / joblib.hash((simulator.columns, simulator.inputs))
        held_out = None if validation is None else checked_rows(validation)
        filled = SimulatorProblem(simulator, rows, named, False, seed).filled
        setting, noisy = setting_of(simulator, filled, bool(self.series), "divergence" in self._settings().given)
        window = window_length(filled) if setting == "series" else 1
        return SimulatorProblem(simulator, rows, named, bool(self.robust), seed, held_out, setting, window, noisy)

    def _adopt(self, module: Any) -> None:
        self._take(module.problem, module.memory.account, module.point, ~module.kept.cpu().numpy())

    def _baseline_arguments(self, problem: SimulatorProblem, *data: Any) -> dict[str, Any]:
        return {"X": data[0], "simulator": self.simulator, "bounds": self.bounds} | (
            {} if data[2] is None else {"inputs": data[2]}
        )

    def _borrow(self, fitted: Any, problem: SimulatorProblem) -> None:
        values = np.array([attribute(fitted, "parameters_", (), name) for name in problem.simulator.names])
        self._take(problem, {}, problem.simulator.point(values), np.zeros(len(problem.rows), bool))

    def _take(self, problem: SimulatorProblem, account: dict[str, Any], *estimate: Any) -> None:
        about = {name: getattr(problem, name) for name in _KIND} | {"n_calls": problem.simulator.n_calls}
        self._surface: dict[str, np.ndarray] = {}
        self._keep(problem, account | about, *estimate)

    def _keep(self, data: SimulatorProblem, account: dict[str, Any], point: np.ndarray, outliers: np.ndarray) -> None:
        self._data, self._account, self._point, self.outliers_ = data, account, point, outliers
        self.parameters_ = pd.Series(self._calls.values(point), self._calls.names, name="estimate")
        optima = [point, *map(np.array, self._account.get("optima", ()))]
        self.optima_ = pd.DataFrame(map(self._calls.values, optima), columns=self._calls.names)
        self.n_calls_ = self._account.get("n_calls")
        if isinstance(self._calls, ModuleSimulator):
            self._calls.move_to(point)
            self.module_ = deepcopy(self._calls.module)

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The rows are stored too, since `intervals` and `check` need them."""
        arrays = {"rows": self._data.rows, "point": self._point, "outliers": self.outliers_}
        arrays |= {f"surface.{name}": array for name, array in self._surface.items()}
        state = to_arrays(self.module_.state_dict()) if hasattr(self, "module_") else getattr(self, "_state", {})
        fit = {
            "names": self._calls.names,
            "columns": self._calls.columns,
            "named": self._data.named,
            "seed": self._data.seed,
        }
        fit |= {"account": self._account, "inputs": stored_inputs(self._calls.inputs)}
        code = type(self.simulator) if isinstance(self.simulator, nn.Module) else self.simulator
        bounds = self.bounds and {name: list(map(float, pair)) for name, pair in self.bounds.items()}
        params = {**self._arguments(), "simulator": describe(code), "bounds": bounds, "journal": None, "fit": fit}
        return params, arrays | {f"module.{name}": array for name, array in state.items()}

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray], simulator: Any = None) -> Self:
        fit = params.pop("fit")
        fit["columns"] = restored_names(fit["columns"])
        surface, state = (
            {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            for prefix in ("surface.", "module.")
        )
        estimator = cls(**{**params, "simulator": params["simulator"] if simulator is None else deepcopy(simulator)})
        if isinstance(simulator, nn.Module):
            estimator.simulator.load_state_dict(to_tensors(state))
        absent = simulator is None and params["bounds"] is None
        calls = UsersSimulator(fit["names"], fit["columns"]) if absent else estimator._wrapped(fit["columns"])
        calls.inputs, account = restored_inputs(fit.get("inputs")), fit.get("account", {})
        if surface:  # formats 2 and 3
            account["loose"] = (np.sqrt(surface["covariance"].diagonal()) > surface["widest"]).tolist()
        about = {name: account[name] for name in _KIND if name in account}
        data = SimulatorProblem(calls, arrays["rows"], fit["named"], bool(estimator.robust), fit["seed"], **about)
        estimator._state, estimator._surface = state, surface
        estimator._keep(data, account, arrays["point"], arrays["outliers"])
        return estimator
