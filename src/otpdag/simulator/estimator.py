"""The public estimator for a model that can only be drawn from."""

import math
import warnings
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any, Self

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
from otpdag.forward.ground import Ground
from otpdag.forward.surface import Surface, within
from otpdag.simulator.cells import SETTINGS, Cells
from otpdag.simulator.data import checked_inputs, checked_rows, restored_inputs, restored_names, stored_inputs
from otpdag.simulator.kinds import FunctionSimulator, ModuleSimulator, UsersSimulator
from otpdag.simulator.problem import SimulatorProblem
from otpdag.simulator.recipes import GRADIENT, SEARCH
from otpdag.simulator.residuals import check_cells
from otpdag.simulator.settings import LEAST_ROWS, dependence, setting_of, window_length

_AT_BOUND = 1e-3  # of the range


@documented
@dataclass(eq=False, repr=False)
class SimulatorModel(Estimator):
    """Finds the parameters whose draws are cheapest to transport onto the data.

    The data are independent rows, of which there may be only one; or a design, with `inputs`; or one long `series`.

    simulator: function(parameters, n, rng) -> (n, d), searched within `bounds`; or an
        `nn.Module` whose forward(n) gives differentiable draws, fitted from its present parameters. For a design,
        the inputs take the place of n, and it gives a row for each of their rows.
    bounds: for a function, {name: (low, high)}.
    method: "otp".
    series: whether the rows are the steps of one stationary series, of which the simulator gives n.
    robust: whether to leave out the rows that the model cannot supply, and mark them in `outliers_`. By default, only
        those go that lie beyond its reach, and only if they would move an estimate out of its interval.
    max_calls: the most calls of the simulator that `fit` may make.
    journal: a folder that keeps slow calls, so that a killed fit with the same `random_state` does not make them again.
        Empty it when the simulator changes.
    n_jobs: processes that call a function. The result does not depend on it.

    After `fit`: `parameters_`, a Series by name; `optima_`, a frame of it and any distant values that fit as well;
    `outliers_`; `n_calls_`; and for a module, its trained copy `module_`.
    """

    simulator: Any
    bounds: Any = None
    _: KW_ONLY
    series: bool = False
    robust: bool | None = None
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
        if self.robust is None and (left_out := np.flatnonzero(self.outliers_)).size:
            notes.append(
                f"Left out {len(left_out)} of {len(self._rows)} rows, which lie beyond the model's reach and would "
                f"move its estimates: those at {left_out[:10].tolist()}{', ...' * (len(left_out) > 10)}. "
                "See outliers_; robust=False keeps them."
            )
        for message in notes:
            warnings.warn(message, stacklevel=3)
        self.converged_ = self._warn_of_doubts() and self.converged_
        return self

    def intervals(
        self, level: float = 0.95, n_resamples: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """ "low" and "high" by name, about the estimate and not any other of `optima_`.

        For many independent rows, they are percentiles: each of 1,000 resamples of the kept rows is fitted on the
        simulator's local surface, without a call. A fit that has none (another divergence, or over 200 parameters) is
        repeated in full, 100 times. `progress` shows a bar; by default, in a terminal or a notebook.
        For other data, they come from the model's own runs, which the fit has made.
        """
        check_is_fitted(self)
        check_level(level)
        self._warn_of_doubts()
        if (errors := self._account.get("errors")) is not None:
            reach = stats.t.ppf((1 + level) / 2, self._account["freedom"] or np.inf) * np.array(errors)
            limits = np.array(
                [self._calls.values(each) for each in (self._point + [[-1], [1]] * reach).clip(*self._calls.box)]
            )
        elif self._surface is None and (self.max_calls or self._setting != "rows"):
            raise InputError(
                "The fit ended before its closing steps, and has no intervals. Raise max_calls or max_steps."
            )
        else:
            limits = np.quantile(self._resampled(n_resamples, progress), [(1 - level) / 2, (1 + level) / 2], axis=0)
        bounds = {"low": np.minimum(limits[0], self.parameters_), "high": np.maximum(limits[1], self.parameters_)}
        return pd.DataFrame(bounds)

    def check(self, n_simulations: int = 199, *, inputs: Any = None, X: Any = None) -> Check:
        """A test of the model against the kept rows: its `p_value`, `statistic`, `worst` columns and `plot(path)`.

        A design's `inputs` are by default those of the fit. With other inputs, pass the rows `X` seen under them.
        """
        check_whole("n_simulations", n_simulations, least=19)
        calls, fitted = self._runnable(inputs), X is None
        if not fitted and calls.inputs is None:
            raise InputError(
                "X is for a design's rows under other inputs. Without inputs, check tests the fitted rows."
            )
        rows, kept = (self._rows, ~self.outliers_) if fitted else (self._matched(X), np.ones(len(X), bool))
        design = None if calls.inputs is None else pd.DataFrame(calls.inputs)
        if design is not None and (
            len(design) != len(rows) or (fitted and (design.values != np.c_[self._calls.inputs]).any())
        ):
            raise InputError(
                "These are not the inputs of the fit. Pass the rows seen under them, as check(inputs=, X=)."
            )
        if self._setting in SETTINGS:
            root = np.array(self._account.get("root") or 0.01 * np.eye(len(self._point)))
            cells, design = Cells(calls, rows, self._setting, kept), None if design is None else design[kept]
            return check_cells(cells, self._point, root, design, n_simulations, self._seed, fitted)
        ground, surface = Ground(rows[kept], window=self._window), self._surface
        return check_fit(calls, ground, rows[kept], self._point, surface, n_simulations, self._seed, calls.columns)

    def sample(self, n_samples: int = 1, random_state: Any = None, *, inputs: Any = None) -> Any:
        """Draws at the estimate: a frame if the data were one, and otherwise an array.

        For a design, it is a row for each row of `inputs`, or of the fit's own, and that `n_samples` times over.
        """
        check_whole("n_samples", n_samples)
        calls, seed = self._runnable(inputs), draw_seed(self.random_state if random_state is None else random_state)
        draws = calls.draw(self._point, n_samples * calls.n_blocks, seed)
        draws = draws.reshape(calls.n_blocks, n_samples, -1).swapaxes(0, 1).reshape(draws.shape)
        return pd.DataFrame(draws, columns=pd.Index(calls.columns)) if self._named else draws

    @property
    def _setting(self) -> str:
        return self._account.get("setting", "rows")

    @property
    def _window(self) -> int:
        return self._account.get("window", 1)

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
        rows = checked_rows(matched_by_name(X, [*map(str, self._calls.columns)] if self._named else None))
        if rows.shape[1] != self._rows.shape[1]:
            raise InputError(f"X has {rows.shape[1]} columns, but the model has {self._rows.shape[1]}.")
        return rows

    def _resampled(self, n_resamples: int | None, progress: bool | None) -> list[np.ndarray]:
        rows, surface, calls = self._rows[~self.outliers_], self._surface, self._calls
        n_resamples = (100 if surface is None else 1000) if n_resamples is None else n_resamples
        check_whole("n_resamples", n_resamples, least=2)
        rng, hidden = (
            np.random.default_rng([self._seed, 4]),
            None if progress is None and not self.verbose else progress is False,
        )
        resamples = (
            rng.integers(len(rows), size=len(rows))
            for _ in trange(n_resamples, desc="Bootstrap", disable=hidden, leave=False)
        )
        if surface is None:
            return [self._refitted(rows[each], rng) for each in resamples]
        shifts = surface.resampled(Ground(rows), rows, resamples)
        return [calls.values(within(calls.box, self._point + each, surface.curvature)) for each in shifts]

    def _refitted(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._runnable()
        again = copy(self).set_params(robust=False, verbose=False, random_state=rng)
        again.simulator = getattr(self, "module_", self.simulator)
        with warnings.catch_warnings(action="ignore"):
            return again.fit(pd.DataFrame(rows, columns=self._calls.columns)).parameters_.to_numpy()

    def _warn_of_doubts(self) -> bool:
        """Returns whether the data pin down at least one parameter."""
        names, loose = self.parameters_.index, np.array(self._account.get("loose") or [False] * len(self._point))
        if (loose := loose if self._surface is None else self._surface.loose).any():
            message = f"The data do not pin down {', '.join(map(str, names[loose]))}: other values fit about as well."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if (pressed := (np.abs(self._point - self._calls.box) < _AT_BOUND).any(0) & ~loose).any():
            values = ", ".join(f"{name}={value:.6g}" for name, value in self.parameters_[pressed].items())
            message = f"These parameters ended on a bound: {values}. Widen it, or doubt their intervals."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if len(self.optima_) > 1:
            message = (
                f"Distant values fit equally well, such as {self._calls.where(np.array(self._account['optima'][0]))}."
            )
            warnings.warn(f"{message} See optima_, and narrow the bounds to choose.", ConvergenceWarning, stacklevel=4)
        if self._setting == "rows" and (correlation := dependence(self._rows[~self.outliers_])):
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
        if self.max_calls is not None:
            check_whole("max_calls", self.max_calls)
            simulator.limit = self.max_calls
        if self.journal is not None:  # another design would answer the same calls differently
            simulator.journal = Path(self.journal).expanduser() / joblib.hash((simulator.columns, simulator.inputs))
        held_out = None if validation is None else checked_rows(validation)
        setting = setting_of(simulator, rows, bool(self.series), "divergence" in self._settings().given)
        window, robust = (
            window_length(rows) if setting == "series" else 1,
            None if self.robust is None else bool(self.robust),
        )
        return SimulatorProblem(simulator, rows, named, robust, seed, held_out, setting, window)

    def _adopt(self, module: Any) -> None:
        found = {name: getattr(module.memory, name) for name in ("optima", "errors", "root", "loose", "blocked")}
        found["freedom"] = module.memory.freedom if math.isfinite(module.memory.freedom) else None
        self._take(module.problem, found, module.point, module.surface, ~module.kept.cpu().numpy())

    def _baseline_arguments(self, problem: SimulatorProblem, *data: Any) -> dict[str, Any]:
        return {"X": data[0], "simulator": self.simulator, "bounds": self.bounds} | (
            {} if data[2] is None else {"inputs": data[2]}
        )

    def _borrow(self, fitted: Any, problem: SimulatorProblem) -> None:
        values = np.array([attribute(fitted, "parameters_", (), name) for name in problem.simulator.names])
        self._take(problem, {}, problem.simulator.point(values), None, np.zeros(len(problem.rows), bool))

    def _take(self, problem: SimulatorProblem, found: dict[str, Any], *estimate: Any) -> None:
        self._calls, self._rows, self._named, self._seed = problem.simulator, problem.rows, problem.named, problem.seed
        self._account: dict[str, Any] = found | {
            "setting": problem.setting,
            "window": problem.window,
            "n_calls": self._calls.n_calls,
        }
        self._keep(*estimate)

    def _keep(self, point: np.ndarray, surface: Surface | None, outliers: np.ndarray) -> None:
        self._point, self._surface, self.outliers_ = point, surface, outliers
        self.parameters_ = pd.Series(self._calls.values(point), self._calls.names, name="estimate")
        optima = [point, *map(np.array, self._account.get("optima", ()))]
        self.optima_ = pd.DataFrame(map(self._calls.values, optima), columns=self._calls.names)
        self.n_calls_ = self._account.get("n_calls")
        if isinstance(self._calls, ModuleSimulator):
            self._calls.move_to(point)
            self.module_ = deepcopy(self._calls.module)

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The rows are stored too, since `intervals` and `check` need them."""
        arrays = {"rows": self._rows, "point": self._point, "outliers": self.outliers_}
        arrays |= {f"surface.{name}": each for name, each in (asdict(self._surface) if self._surface else {}).items()}
        state = to_arrays(self.module_.state_dict()) if hasattr(self, "module_") else getattr(self, "_state", {})
        fit = {"names": self._calls.names, "columns": self._calls.columns, "named": self._named, "seed": self._seed}
        fit |= {"account": self._account, "inputs": stored_inputs(self._calls.inputs)}
        code = type(self.simulator) if isinstance(self.simulator, nn.Module) else self.simulator
        bounds = self.bounds and {name: list(map(float, pair)) for name, pair in self.bounds.items()}
        params = {**self._arguments(), "simulator": describe(code), "bounds": bounds, "journal": None, "fit": fit}
        return params, arrays | {f"module.{name}": each for name, each in state.items()}

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray], simulator: Any = None) -> Self:
        fit = params.pop("fit")
        fit["columns"] = restored_names(fit["columns"])
        surface, state = (
            {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}
            for prefix in ("surface.", "module.")
        )
        estimator = cls(**{**params, "simulator": params["simulator"] if simulator is None else deepcopy(simulator)})
        if isinstance(simulator, nn.Module):
            estimator.simulator.load_state_dict(to_tensors(state))
        absent = simulator is None and params["bounds"] is None
        estimator._calls = (
            UsersSimulator(fit["names"], fit["columns"]) if absent else estimator._wrapped(fit["columns"])
        )
        estimator._rows, estimator._named, estimator._seed = arrays["rows"], fit["named"], fit["seed"]
        estimator._state, estimator._account = state, fit.get("account", {})
        estimator._calls.inputs = restored_inputs(fit.get("inputs"))
        estimator._keep(arrays["point"], Surface(**surface) if surface else None, arrays["outliers"])
        return estimator
