"""The task for any Bayesian network: a benchmark with known parameters, or a user's graph and table."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.tasks.base import Metrics, Task, as_names
from otpdag.app.tasks.statistics import criteria, flat, parameters_file, summary_file
from otpdag.errors import InputError, check_whole
from otpdag.io.downloads import Source
from otpdag.io.frames import family_of_cells, label_columns, typed_frame
from otpdag.io.networks import BENCHMARKS
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.tables import read_table
from otpdag.memory import check_memory
from otpdag.network.answers.metrics import moment_error, parameter_errors
from otpdag.network.declaring.dag import DAG, AsInData
from otpdag.network.estimator import BayesianNetwork

# Draws for comparing moments. More take longer, and lower the noise, which is now about 0.002 sd in a mean.
_MOMENT_SAMPLES = 200_000


class NetworkTask(Task):
    estimator, data_sets = BayesianNetwork, (*BENCHMARKS, "file")

    def load(self) -> None:
        query = self.options.get("query")
        if query is not None and not (
            self.own_data and isinstance(query, dict) and {"node"} <= set(query) <= {"node", "given", "do"}
        ):
            raise InputError("With data=file, write task.query={node:NAME,given:{NAME:VALUE},do:{NAME:VALUE}}.")
        if self.own_data:
            self._load_files()
            return
        self.benchmark, n_rows = self.loader(), self.options["n_rows"]
        check_whole("task.n_rows", n_rows)
        self.dag, self.source, self.weights = self._resized(self.benchmark.dag), self.benchmark.source, None
        check_memory(f"task.n_rows={n_rows}", 200 * n_rows * len(self.dag.declared))
        rng = np.random.default_rng([self.seed, 1])  # each seed has its own rows, the same for every method
        frame = self.benchmark.draw(2 * n_rows, rng)[self.dag.graph().observed]
        frame = frame.mask(rng.random(frame.shape) < self.benchmark.missing)
        self.train, self.test = frame[:n_rows], frame[n_rows:]

    def _load_files(self) -> None:
        path, files = self.path(), [self.path()]
        if self.saved:
            self.dag = self.saved.dag
        else:
            graph, hidden = self.path("graph"), as_names(self.data["hidden"])
            files.append(graph)
            if graph.suffix.lower() == ".bif":
                self.dag = DAG.from_bif(graph, hidden)
            elif hidden:
                raise InputError("data.hidden is for BIF files. In YAML, give the node `hidden: true`.")
            else:
                self.dag = DAG.from_yaml(graph)
        self.dag, weight = self._resized(self.dag), self.column("weight_column")
        families = {name: self.dag.declared[name].family for name in self.dag.graph().observed}
        columns = [*families, *filter(None, [weight])]
        sheet = read_table(path, columns, self.dialect())
        inputs = {name: family_of_cells(sheet, name) for name in families if isinstance(families[name], AsInData)}
        families, self.dag = families | inputs, self.dag.with_families(inputs)
        leave_out_odd_rows(sheet, columns, label_columns(families))
        self.account, self.frame = sheet.account(list(families), {"Weight": [weight]}), typed_frame(sheet, families)
        self.weights = None if weight is None else pd.Series(sheet.numbers(weight), self.frame.index)
        held = self.held_out(len(self.frame))
        self.train = self.frame[~held]
        self.test = self.frame[held]
        self.source = Source.of_files(path.name, *files)

    def _resized(self, dag: DAG) -> DAG:
        if self.options.get("n_components") is None or self.saved:
            return dag
        nodes = dag.to_nodes()
        classes = [name for name, node in nodes.items() if node["hidden"] and node["family"] == "categorical"]
        if len(classes) != 1:
            raise InputError(f"task.n_components needs one hidden categorical node, and the graph has {len(classes)}.")
        nodes[classes[0]]["categories"] = self.options["n_components"]
        return DAG.from_nodes(nodes)

    def _weights_of(self, frame: pd.DataFrame) -> pd.Series | None:
        return None if self.weights is None else self.weights[frame.index]

    def parameters(self) -> dict[str, Any]:
        return {"dag": self.dag} | {name: self.options.get(name) for name in ("smoothing", "robust")}

    def training_options(self, name: str) -> dict[str, Any]:
        return {"sample_weight": self._weights_of(self.train)}

    def training_data(self) -> tuple[Any, ...]:
        return (self.train,)

    def evaluate(self, fitted: BayesianNetwork) -> Metrics:
        kept = self.train if self.saved else self.train[~fitted.outliers_]
        name, scored = ("held_out_log_likelihood", self.test) if len(self.test) else ("log_likelihood", kept)
        metrics = {
            name: _score(fitted, scored, self._weights_of(scored)),
            "score_is_exact": fitted.score_is_exact(scored),
        }
        if not metrics["score_is_exact"]:
            metrics["score_error"] = fitted.score_error(scored)
        if self.options.get("check"):
            self.check = fitted.check(self.train, sample_weight=self._weights_of(self.train))
            metrics["p_value"] = self.check.p_value
        if fitted.robust:
            metrics["left_out"] = len(self.train) - len(kept)
        if self.own_data or self.options.get("n_components"):
            return metrics | criteria(fitted, kept, None, self._weights_of(kept))
        benchmark = self.benchmark
        if benchmark.true_dag is not None:
            truth = BayesianNetwork(benchmark.true_dag, n_init=1)  # all is frozen, so there is nothing to train
            metrics["gap"] = _score(truth._so_far(truth.prepare(scored)[0]), scored) - metrics[name]
        elif benchmark.log_density is not None:
            metrics["gap"] = benchmark.log_density(scored).mean() - metrics[name]
        else:
            drawn = benchmark.draw(_MOMENT_SAMPLES, np.random.default_rng(0))
            metrics["moment_error"] = moment_error(drawn, fitted.sample(_MOMENT_SAMPLES, random_state=0))
        return metrics | (parameter_errors(benchmark.truth, fitted.parameters_) if benchmark.truth else {})

    def pictures(self, fitted: BayesianNetwork) -> dict[str, Figure]:
        return {"graph": self.dag.plot()} | ({"check": self.check.figure} if hasattr(self, "check") else {})

    def outputs(self, fitted: BayesianNetwork) -> dict[str, Any]:
        files: dict[str, Any] = parameters_file(fitted)
        files["posterior.csv"] = flat(fitted.infer(self.frame)).reset_index(names="row")
        if query := self.options.get("query"):
            files["query.csv"] = fitted.query(**query).rename_axis(query["node"]).reset_index(name="value")
        if fitted.robust and not self.saved:
            files["outliers.csv"] = self.train[fitted.outliers_].reset_index(names="row", allow_duplicates=True)
        if hasattr(self, "check"):
            worst = "; ".join(" with ".join(np.atleast_1d(nodes)) for nodes in self.check.worst)
            files["check.txt"] = f"p = {self.check.p_value:.3g}. Worst fitted: {worst}.\n"
        work = len(self.train) * len(self.frame.columns) // 5
        return files | summary_file(fitted, self.options.get("summary"), work, fitted.score_is_exact(self.train))


def _score(fitted: BayesianNetwork, frame: pd.DataFrame, weights: pd.Series | None = None) -> float:
    with warnings.catch_warnings(action="ignore"):  # the record says whether it is exact
        return fitted.score(frame, sample_weight=weights)
