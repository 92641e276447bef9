"""`BayesianNetwork`, the estimator that fits a user's graph and answers questions about the fit."""

import os
import warnings
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from otpdag.core.columns import decode, encoded
from otpdag.core.families.base import Variable
from otpdag.core.families.table import Table
from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.batches import Batches
from otpdag.fit.curvature import Likelihood
from otpdag.fit.estimator import documented, draw_seed, to_arrays, to_tensors
from otpdag.fit.external import attribute
from otpdag.fit.learner import Learner
from otpdag.fit.method import Recipe
from otpdag.fit.statistics import LikelihoodEstimator
from otpdag.fit.stopping import warn_of_empty
from otpdag.forward.goodness import Check
from otpdag.network.answers.goodness_of_fit import check_graph, outlier_mask, transport_errors
from otpdag.network.answers.identification import n_symmetries, n_unidentified
from otpdag.network.answers.parameters import readings
from otpdag.network.answers.posteriors import FittedNetwork
from otpdag.network.answers.queries import answer
from otpdag.network.answers.small_samples import for_small_samples
from otpdag.network.declaring.checks import check_declarations
from otpdag.network.declaring.dag import DAG
from otpdag.network.declaring.encoding import counted, describe, digest_of, encode, resolved, weighted_rows, with_labels
from otpdag.network.declaring.graph_files import write_bif
from otpdag.network.declaring.model import Network
from otpdag.network.declaring.tables import take_readable
from otpdag.network.fitting.forward import ForwardModule
from otpdag.network.fitting.problem import NetworkProblem
from otpdag.network.fitting.recipes import RECIPES
from otpdag.network.fitting.units import with_hidden_units

_MOST_CHECKED = 20_000  # distinct rows; with more, the check for empty classes is skipped to save a pass over them


@documented
@dataclass(eq=False, repr=False)
class BayesianNetwork(LikelihoodEstimator):
    """Learns the parameters of a graph from a table, with hidden nodes and missing values.

    Parameters
    ----------
    dag : DAG
        The graph. Each of its observed nodes is a column of the data.
    method : str or object from `otpdag.methods`, default="otp"
        One of "otp", "otp_forward", "otp_amortised", "otp_paper" and "batch_em".
    robust : bool, default=False
        Whether to leave out the rows that lie far from anything the graph can produce.

    Attributes
    ----------
    parameters_ : dict
        For each node, a frame of its parameters in the data's units and labels. A node with a mechanism of your own
        has the trained copy of that instead.
    outliers_ : ndarray of bool
        For each row of the fit, whether `robust` left it out.
    n_parameters_ : int
        The number of free parameters.

    Examples
    --------
    >>> import pandas as pd
    >>> from otpdag import DAG, BayesianNetwork, Bernoulli
    >>> frame = pd.DataFrame({"rain": [1, 1, 1, 1, 0, 0], "wet": [1, 1, 1, 0, 0, 1]})
    >>> dag = DAG().observed("rain", Bernoulli()).observed("wet", Bernoulli(), ["rain"])
    >>> network = BayesianNetwork(dag, smoothing=0).fit(frame)
    >>> network.query("rain", given={"wet": 1}).round(2).tolist()
    [0.25, 0.75]
    """

    dag: DAG
    _: KW_ONLY
    robust: bool = False

    def fit(self, frame: pd.DataFrame, y: None = None, sample_weight: Any = None) -> Self:
        """Fit the graph's parameters, and return the estimator.

        Parameters
        ----------
        frame : DataFrame
            The data, with a column for each observed node. NaN marks a missing value.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            A row of weight w counts as w equal rows.
        """
        _note_unused(y)
        return self._fit(frame, None, sample_weight)

    def prepare(
        self, frame: pd.DataFrame, *, validation: pd.DataFrame | None = None, sample_weight: Any = None
    ) -> tuple[Learner, Batches]:
        """Return a LightningModule and its DataModule, for your own Trainer. Pass the trained module to `adopt`."""
        return self._prepare(frame, validation, sample_weight)

    def adopt(self, module: Any) -> Self:
        super().adopt(module)
        self._warn_if_unidentified()
        classes = [name for name in self._network.graph.hidden if self._network.sizes[name]]
        if classes and len(self._training) <= _MOST_CHECKED and self._fitted.is_exact(self._training):
            posteriors = self._fitted.hidden_posteriors(self._training)
            for name in classes:
                warn_of_empty(repr(name), posteriors[name].sum(0))
        return self

    def check(
        self, frame: pd.DataFrame, y: None = None, sample_weight: Any = None, *, n_simulations: int = 199
    ) -> Check:
        """A test of the graph against rows: its `p_value`, the columns and pairs that fit `worst`, and `plot(path)`.

        They may be the rows of the fit, or new ones. All are tested, so after a robust fit pass `frame[~outliers_]`.
        """
        check_whole("n_simulations", n_simulations, least=19)
        rows = self._rows(frame, y, sample_weight)
        own = self._digest in (None, digest_of(rows))
        return check_graph(self._network, rows, n_simulations, None if own else self._n_fitted)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """The confidence intervals of the parameters: the columns "low" and "high" of `summary`."""
        return self.summary(level=level)[["low", "high"]]

    def infer(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Compute the posterior of the hidden nodes in each row.

        Parameters
        ----------
        frame : DataFrame
            Rows as `fit` takes them.

        Returns
        -------
        DataFrame
            It has a column (node, label) for each state of a discrete node, and the columns (node, "mean") and
            (node, "sd") for a numeric one.
        """
        rows, parts = self._rows(frame), {}
        if shown := [name for name in self._network.graph.hidden if name in frame]:
            warnings.warn(
                f"The columns of hidden nodes are ignored: {', '.join(shown)}. `query` takes them.", stacklevel=2
            )
        columns, graph = self._network.columns(rows), self._network.graph
        blank = [name for name in graph.modelled if columns[name].isnan().all()]
        if blank and (len(rows) > 1 or not graph.hidden):
            advice = f"To predict a missing cell, use query({blank[0]!r}, given=...) with the rest of its row."
            warnings.warn(
                f"infer answers for hidden nodes only, and not for {', '.join(blank)}. {advice}", stacklevel=2
            )
        for name, values in self._fitted.hidden_posteriors(rows).items():
            labels = list(self._network.variables[name].labels) or ["mean", "sd"]
            parts[name] = pd.DataFrame(values.numpy(), frame.index, labels)
        return pd.concat(parts, axis=1) if parts else pd.DataFrame(index=frame.index)

    def query(
        self, node: str, given: Mapping[str, Any] | None = None, do: Mapping[str, Any] | None = None
    ) -> pd.Series:
        """Compute the distribution of one node, given evidence and interventions on any others.

        The answer is exact for discrete and linear-Gaussian nodes. Otherwise it is sampled, and warns of its error.

        Parameters
        ----------
        node : str
            The node to ask about.
        given : mapping, optional
            The values at which other nodes were observed.
        do : mapping, optional
            The values to which other nodes are set, whatever their parents are.

        Returns
        -------
        Series
            The probability of each label, or the "mean" and "sd" of a number.
        """
        check_is_fitted(self)
        given, do, variables = dict(given or {}), dict(do or {}), self._network.variables
        for name in (node, *given, *do):
            if name not in variables:
                raise unknown("node or column", name, variables)
        if len({node, *given, *do}) <= len(given) + len(do):
            raise InputError("A node can be only one of: asked about, given, and set by do.")
        values = {
            name: float(encoded(self._network.families[name], variables[name], pd.Series([value], name=name))[0])
            for name, value in (given | do).items()
        }
        known = [{name: values[name] for name in part if not np.isnan(values[name])} for part in (given, do)]
        result, variable = answer(self._network, node, *known).numpy(), variables[node]
        if node in self._network.reals:
            result = result * variable.scale + [variable.centre, 0]
        return pd.Series(result, list(variable.labels) or ["mean", "sd"], name=node)

    def score(self, frame: pd.DataFrame, y: None = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row. Where that has to be sampled, a warning gives its error."""
        total, n_rows = self._total(frame, y, sample_weight)
        return total / n_rows

    def aic(self, *data: Any, **options: Any) -> float:
        """Akaike's criterion, −2 log L + 2 `n_parameters_`, on data as `fit` takes them. Lower is better."""
        criterion = super().aic(*data, **options)
        self._warn_if_unidentified()
        return criterion

    def bic(self, *data: Any, **options: Any) -> float:
        """The Bayesian criterion, −2 log L + `n_parameters_` log n, where n counts rows. Lower is better."""
        criterion = super().bic(*data, **options)
        self._warn_if_unidentified()
        return criterion

    def score_error(self, frame: pd.DataFrame) -> float:
        """The Monte Carlo error of `score`. It is 0 where the score is exact."""
        rows = self._rows(frame)
        return self._fitted.monte_carlo_error(rows)

    def score_is_exact(self, frame: pd.DataFrame) -> bool:
        """Whether `score` can sum or integrate over every unknown of these rows, without sampling."""
        rows = self._rows(frame)
        return self._fitted.is_exact(rows)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, inputs: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Draw a frame of rows from the fitted graph, with its hidden nodes.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows or, with `inputs`, the number for each row of those.
        random_state : int or NumPy generator, optional
            By default, the estimator's own.
        inputs : DataFrame, optional
            Values of the graph's inputs. By default they are drawn from the rows of the fit.
        """
        check_is_fitted(self)
        check_whole("n_samples", n_samples)
        with seeded(draw_seed(self.random_state if random_state is None else random_state)):
            network, variables = self._network, self._network.variables
            if inputs is not None:
                rows = encode(network.dag, variables, inputs, inputs_only=True).repeat(n_samples, 1)
            elif not network.graph.inputs:
                rows = torch.zeros(n_samples, 0)
            elif hasattr(self, "_training"):
                rows = self._training[self._training[:, -1].multinomial(n_samples, replacement=True)]
            else:
                raise InputError("A model file holds no data. Pass the inputs, as in sample(inputs=frame).")
            values = network.sample(len(rows), network.given(network.columns(rows)))
        return pd.DataFrame(
            {
                name: decode(declared.family, variables[name], values[name].numpy())
                for name, declared in network.dag.declared.items()
            }
        )

    def to_bif(self, path: str | os.PathLike[str]) -> None:
        """Write a network of discrete nodes to a file in the Bayesian Interchange Format (BIF)."""
        check_is_fitted(self)
        nodes = {}
        for name, mechanism in self._network.mechanisms.items():
            labels = self._network.variables[name].labels
            if not (labels and isinstance(mechanism, Table)):
                raise InputError(f"BIF holds tables of discrete nodes only, and {name!r} is not one.")
            probs = mechanism.natural.detach().softmax(-1).numpy()
            nodes[name] = {"categories": labels, "parents": self._network.graph[name].parents, "probs": probs}
        write_bif(Path(path), nodes)

    def _rows(self, frame: pd.DataFrame, y: None = None, sample_weight: Any = None) -> Tensor:
        check_is_fitted(self)
        _note_unused(y)
        return weighted_rows(self._network.dag, self._network.variables, *counted(frame, sample_weight))

    def _total(self, frame: pd.DataFrame, y: None = None, sample_weight: Any = None) -> tuple[float, float]:
        rows = self._rows(frame, y, sample_weight)
        if not self._fitted.is_exact(rows):
            error = f"Its error is about {self._fitted.monte_carlo_error(rows):.2g} nats a row."
            warnings.warn(f"This score is a Monte Carlo estimate, a lower bound on average. {error}", stacklevel=3)
        return float(self._fitted.log_likelihoods(rows) @ rows[:, -1]), float(rows[:, -1].sum())

    def _n_redundant(self) -> int:
        return n_symmetries(self._network)

    def _warn_if_unidentified(self) -> None:
        if count := n_unidentified(self._network):
            warnings.warn(
                f"The graph is not identified: no data could pin down {count} of its {self.n_parameters_} parameters. "
                "Other values fit exactly as well, and AIC and BIC count too many. Use fewer states or hidden nodes.",
                stacklevel=4,
            )

    def _mechanisms(self) -> list[nn.Module]:
        return list(self._network.mechanisms.members)

    def _likelihood(self, frame: pd.DataFrame | None = None, y: None = None, sample_weight: Any = None) -> Likelihood:
        rows = self._training if frame is None else self._rows(frame, y, sample_weight)
        return self._fitted.likelihood(rows, self.smoothing)

    def _standard_errors(self, *data: Any, **options: Any) -> pd.DataFrame:
        rows = self._rows(*data, **options) if data else self._training
        if self._by_transport or self._network.simulates:
            return transport_errors(self._network, rows)
        return for_small_samples(super()._standard_errors(*data, **options), self._network, rows)

    def recipes(self) -> Mapping[str, Recipe]:
        return RECIPES

    def _problem(self, seed: int, *data: Any) -> NetworkProblem:
        if not isinstance(self.dag, DAG):
            raise InputError(f"BayesianNetwork needs an otpdag.DAG, not {self.dag!r}.")
        given, validation, sample_weight = data
        (frame, weights), left_out = counted(given, sample_weight), np.zeros(len(given), bool)
        dag = resolved(self.dag, frame)
        if self.robust:
            far = outlier_mask(partial(self._fitted_to, dag, frame, weights, seed), len(frame))
            left_out[np.ones(len(given), bool) if weights is None else np.asarray(sample_weight) > 0] = far
            dag = with_labels(dag, frame)
            frame, weights = frame[~far], None if weights is None else weights[~far]
        variables = describe(dag, frame)
        check_declarations(dag, variables)
        held_out = None if validation is None else encode(dag, variables, validation)
        rows = weighted_rows(dag, variables, frame, weights)
        variables, digest = with_hidden_units(dag, variables, rows), digest_of(rows)
        n_rows = float(rows[:, -1].sum())
        gaps = zip(variables, rows.isnan().all(0).tolist(), strict=False)
        if blank := [name for name, gap in gaps if gap and self.dag.declared[name].node.observed]:
            warnings.warn(
                f"These columns are wholly blank, so the data say nothing of them: {', '.join(blank)}.", stacklevel=4
            )
        rows[:, -1] *= len(rows) / n_rows
        return NetworkProblem(dag, variables, rows, seed, held_out, n_rows, self._checked_smoothing(), left_out, digest)

    def _fitted_to(
        self, dag: DAG, frame: pd.DataFrame, weights: Any, seed: int, kept: np.ndarray
    ) -> tuple[Any, Tensor]:
        plain = copy(self).set_params(dag=with_labels(dag, frame), robust=False, random_state=seed, verbose=False)
        with warnings.catch_warnings(action="ignore"):
            plain.fit(frame[kept], sample_weight=None if weights is None else weights[kept])
        return plain._network, plain._rows(frame)

    def _adopt(self, module: Any) -> None:
        self._take(module.fitted(), module.problem)
        self._by_transport = isinstance(module, ForwardModule) and "stationary" not in module.progress.notes

    def _baseline_arguments(self, problem: NetworkProblem, *data: Any) -> dict[str, Any]:
        return {"X": data[0], "dag": self.dag} | ({} if data[2] is None else {"sample_weight": data[2]})

    def _borrow(self, fitted: Any, problem: NetworkProblem) -> None:
        network = problem.blank()
        for reading in readings(network):
            given = self.dag.given[reading.node]
            if given.mechanism is not None:
                reading.mechanisms[-1].module.load_state_dict(fitted.parameters_[reading.node].state_dict())
            elif len(reading.mechanisms) > 1:
                raise InputError(
                    f"For the MultivariateNormal {reading.node!r}, a baseline must return a BayesianNetwork."
                )
            else:
                values = attribute(fitted, "parameters_", reading.read().shape, reading.node)
                take_readable(reading.mechanisms[0], given, problem.variables, values)
        self._take(FittedNetwork(problem.dag, problem.variables, network.state_dict()), problem)

    def _take(self, fitted: FittedNetwork, problem: NetworkProblem) -> None:
        self._keep(fitted)
        columns = self._network.columns(problem.rows)
        self._leave_blank([name for name in self._network.graph.observed if columns[name].isnan().all()])
        self.outliers_, self._digest, self._n_fitted = problem.outliers, problem.digest, problem.n_rows
        self._by_transport = False
        self._training, self._errors = problem.patterns.clone(), None
        self._training[:, -1] *= problem.n_rows / len(self._training)

    def _leave_blank(self, names: list[str]) -> None:
        """Note the columns that were missing in every row. The parameters of such a leaf are reported as NaN."""
        self._blank = names
        for name in set(names) & self._fitted.coupling.leaves & set(self.parameters_):
            if isinstance(table := self._network.mechanisms[name], Table) and table.natural.requires_grad:
                self.parameters_[name] = self.parameters_[name] * np.nan

    def _keep(self, fitted: FittedNetwork) -> None:
        network = fitted.model
        self._fitted: FittedNetwork = fitted
        self._network: Network = network
        self.parameters_: dict[str, Any] = {
            reading.node: reading.read()
            if self.dag.given[reading.node].mechanism is None
            else reading.mechanisms[-1].module
            for reading in readings(network)
        }

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        variables = {
            name: {**asdict(variable), "labels": list(variable.labels)}
            for name, variable in self._network.variables.items()
        }
        custom = [name for name, declared in self.dag.given.items() if declared.mechanism is not None]
        dag: dict[str, Any] = {
            "nodes": self._network.dag.to_nodes(),
            "variables": variables,
            "custom": custom,
            "blank": self._blank,
        }
        dag |= {"digest": self._digest, "n_rows": self._n_fitted, "by_transport": self._by_transport}
        dag |= {"n_given": len(self.outliers_), "outliers": np.flatnonzero(self.outliers_)}
        return {**self._arguments(), "dag": dag}, to_arrays(self._fitted.state())

    @classmethod
    def _restored(
        cls,
        params: dict[str, Any],
        arrays: dict[str, np.ndarray],
        mechanisms: Mapping[str, nn.Module] | None = None,
    ) -> Self:
        stored = params["dag"]
        mechanisms = dict(mechanisms or {})
        for name, node in stored["nodes"].items():  # one instance serves all that are tied
            if name in mechanisms:
                mechanisms.setdefault(node.get("tie", name), deepcopy(mechanisms[name]))
        for name, node in stored["nodes"].items():
            if node.get("tie") in mechanisms:
                mechanisms.setdefault(name, deepcopy(mechanisms[node["tie"]]))
        for name in set(stored["custom"]) - set(mechanisms):
            raise InputError(
                f"Node {name!r} has its own mechanism, and a model file holds no code. "
                f"Pass a new instance of it: otpdag.load(path, mechanisms={{{name!r}: module}})."
            )
        estimator = cls(**{**params, "dag": DAG.from_nodes(stored["nodes"], mechanisms)})
        variables = {name: Variable(**fields) for name, fields in stored["variables"].items()}
        estimator._keep(FittedNetwork(estimator.dag, variables, to_tensors(arrays)))
        estimator._leave_blank(stored.get("blank", []))
        estimator._digest, estimator._n_fitted = stored.get("digest"), stored.get("n_rows")
        estimator._by_transport = stored.get("by_transport", False)
        estimator.outliers_ = np.isin(np.arange(stored.get("n_given", 0)), stored.get("outliers", []))
        return estimator


def _note_unused(y: Any) -> None:
    if y is not None:
        warnings.warn("y is ignored. Pass weights as sample_weight=..., and an outcome as a column.", stacklevel=3)
