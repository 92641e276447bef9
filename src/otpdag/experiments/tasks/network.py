"""Any graph: benchmarks with a known truth, or a user's graph and table."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.data.downloads import Source
from otpdag.data.networks import BENCHMARKS
from otpdag.data.tables import read_table, with_decimal
from otpdag.errors import InputError, check_whole
from otpdag.estimators.network import BayesianNetwork
from otpdag.experiments.tasks.base import Metrics, Task
from otpdag.metrics.networks import moment_error, parameter_errors
from otpdag.models.network.dag import DAG

_MOMENT_SAMPLES = 200_000


class Network(Task):
    estimator, data_sets = BayesianNetwork, (*BENCHMARKS, "file")

    def load(self) -> None:
        if self.own_data:
            self._load_files()
            return
        self.benchmark, n_rows = self.loader(), self.options["n_rows"]
        check_whole("task.n_rows", n_rows)
        self.dag, self.source = self.benchmark.dag, self.benchmark.source
        rng = np.random.default_rng([self.seed, 1])  # each seed has its own rows, the same for every method
        frame = self.benchmark.draw(2 * n_rows, rng)[self.dag._graph().observed]
        frame = frame.mask(rng.random(frame.shape) < self.benchmark.missing)
        self.train, self.test = frame[:n_rows], frame[n_rows:]

    def _load_files(self) -> None:
        path, files = self.path(), [self.path()]
        if self.saved:
            self.dag = self.saved.dag
        else:
            graph, hidden = self.path("graph"), [str(each) for each in np.atleast_1d(self.data["hidden"])]
            files.append(graph)
            if graph.suffix.lower() == ".bif":
                self.dag = DAG.from_bif(graph, hidden)
            elif hidden:
                raise InputError("data.hidden is for BIF files. In YAML, give the node `hidden: true`.")
            else:
                self.dag = DAG.from_yaml(graph)
        self.frame = with_decimal(read_table(path, self.dag._graph().observed), self.data["decimal"])
        held = self.held_out(len(self.frame))
        self.train = self.frame[~held]
        self.test = self.frame[held]
        self.source = Source.of_files(path.name, *files)

    def parameters(self) -> dict[str, Any]:
        return {"dag": self.dag}

    def training_data(self) -> tuple[Any, ...]:
        return (self.train,)

    def evaluate(self, fitted: BayesianNetwork) -> Metrics:
        name, scored = ("held_out_log_likelihood", self.test) if len(self.test) else ("log_likelihood", self.train)
        metrics = {name: _score(fitted, scored), "score_is_exact": fitted.score_is_exact(scored)}
        if self.own_data:
            return metrics
        benchmark = self.benchmark
        if benchmark.true_dag is not None:
            truth = BayesianNetwork(benchmark.true_dag, n_init=1)  # all is frozen, so there is nothing to train
            metrics["gap"] = _score(truth._so_far(truth.prepare(scored)[0]), scored) - metrics[name]
        elif benchmark.log_density is not None:
            metrics["gap"] = benchmark.log_density(scored).mean() - metrics[name]
        else:
            drawn = benchmark.draw(_MOMENT_SAMPLES, np.random.default_rng(0))
            metrics["moment_error"] = moment_error(drawn, fitted.sample(_MOMENT_SAMPLES, random_state=0))
        return {
            **metrics,
            **(parameter_errors(benchmark.truth, fitted.parameters_) if benchmark.truth else {}),
        }

    def pictures(self, fitted: BayesianNetwork) -> dict[str, Figure]:
        return {"graph": self.dag.plot()}

    def outputs(self, fitted: BayesianNetwork) -> dict[str, Any]:
        parameters = [
            (node, _given(table.index.names, key), str(column), value)
            for node, table in fitted.parameters_.items()
            for key, row in table.iterrows()
            for column, value in row.items()
        ]
        posterior = fitted.infer(self.frame)
        posterior.columns = [f"{node}: {state}" for node, state in posterior.columns]
        return {
            "parameters.csv": pd.DataFrame(parameters, columns=["node", "given", "parameter", "value"]),
            "posterior.csv": posterior.reset_index(names="row"),
        }


def _score(fitted: BayesianNetwork, frame: pd.DataFrame) -> float:
    with warnings.catch_warnings(action="ignore"):  # the record says whether it is exact
        return fitted.score(frame)


def _given(parents: Any, key: Any) -> str:
    states = key if isinstance(key, tuple) else (key,)
    return ", ".join(f"{parent}={state}" for parent, state in zip(parents, states, strict=True) if parent)
