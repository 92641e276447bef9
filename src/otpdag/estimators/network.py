"""The public estimator for a user's own graph."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole
from otpdag.estimators.base import Estimator, draw_seed, to_arrays, to_tensors
from otpdag.families.base import Variable
from otpdag.models.network.custom import Custom
from otpdag.models.network.dag import DAG
from otpdag.models.network.graph_files import write_bif
from otpdag.models.network.problem import NetworkProblem
from otpdag.models.network.queries import FittedNetwork
from otpdag.models.network.tables import readable
from otpdag.models.network.variables import decode, describe, encode
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner


@dataclass(eq=False, repr=False)
class BayesianNetwork(Estimator):
    """Learns the parameters of `dag` from a pandas frame with a column per observed node. NaN is missing.

    method: "otp", "otp_amortised", "otp_paper" or "batch_em".

    After `fit`: `parameters_` maps each node to a frame in the data's units and labels, or to the
    trained copy of its own mechanism.
    """

    dag: DAG

    def fit(self, frame: pd.DataFrame, y: None = None) -> Self:
        return self._fit(frame, None)

    def prepare(self, frame: pd.DataFrame, *, validation: pd.DataFrame | None = None) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(frame, validation)

    def infer(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each row's posterior, with columns (hidden node, state) or (hidden node, "mean" and "sd")."""
        rows, parts = self._rows(frame), {}
        for name, values in self._fitted.hidden_posteriors(rows).items():
            columns = list(self._network.variables[name].labels) or ["mean", "sd"]
            parts[name] = pd.DataFrame(values.numpy(), frame.index, columns)
        return pd.concat(parts, axis=1) if parts else pd.DataFrame(index=frame.index)

    def score(self, frame: pd.DataFrame, y: None = None) -> float:
        """Mean log-likelihood per row. Warns where that is a bound and not exact."""
        rows = self._rows(frame)
        if not self._fitted.is_exact(rows):
            warnings.warn("This score is a Monte Carlo lower bound: not every unknown can be enumerated.", stacklevel=2)
        return float(self._fitted.log_likelihoods(rows).mean())

    def score_is_exact(self, frame: pd.DataFrame) -> bool:
        rows = self._rows(frame)
        return self._fitted.is_exact(rows)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> pd.DataFrame:
        """Rows drawn from the model, hidden nodes included."""
        check_is_fitted(self)
        check_whole("n_samples", n_samples)
        with seeded(draw_seed(self.random_state if random_state is None else random_state)):
            values, variables = self._network.sample(n_samples), self._network.variables
        return pd.DataFrame(
            {name: decode(each, variables[name], values[name].numpy()) for name, each in self.dag._declared.items()}
        )

    def to_bif(self, path: str | os.PathLike[str]) -> None:
        check_is_fitted(self)
        nodes = {}
        for name, mechanism in self._network.mechanisms.items():
            labels = self._network.variables[name].labels
            if not labels or isinstance(mechanism, Custom):
                raise InputError(f"BIF holds tables of discrete nodes only, and {name!r} is not one.")
            probs = mechanism.natural.detach().softmax(-1).numpy()
            nodes[name] = {"categories": labels, "parents": self._network.graph[name].parents, "probs": probs}
        write_bif(Path(path), nodes)

    def _rows(self, frame: pd.DataFrame) -> Tensor:
        check_is_fitted(self)
        return encode(self.dag, self._network.variables, frame)

    def _task(self) -> str:
        return "network"

    def _problem(self, seed: int, *data: Any) -> NetworkProblem:
        if not isinstance(self.dag, DAG):
            raise InputError(f"BayesianNetwork needs an otpdag.DAG, not {self.dag!r}.")
        frame, validation = data
        variables = describe(self.dag, frame)
        held_out = None if validation is None else encode(self.dag, variables, validation)
        return NetworkProblem(self._task(), self.dag, variables, encode(self.dag, variables, frame), seed, held_out)

    def _adopt(self, module: Any) -> None:
        self._keep(module.fitted())

    def _keep(self, fitted: FittedNetwork) -> None:
        self._fitted = fitted
        self._network = network = fitted.model
        self.parameters_ = {
            name: network.mechanisms[name].module
            if declared.mechanism is not None
            else readable(network.mechanisms[name], declared, network.variables)
            for name, declared in self.dag._declared.items()
        }

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        variables = {
            name: {**asdict(each), "labels": list(each.labels)} for name, each in self._network.variables.items()
        }
        custom = [name for name, each in self.dag._declared.items() if each.mechanism is not None]
        dag = {"nodes": self.dag._to_nodes(), "variables": variables, "custom": custom}
        return {**self.get_params(deep=False), "dag": dag}, to_arrays(self._fitted.state())

    @classmethod
    def _restored(
        cls,
        params: dict[str, Any],
        arrays: dict[str, np.ndarray],
        mechanisms: Mapping[str, nn.Module] | None = None,
    ) -> Self:
        stored = params["dag"]
        for name in set(stored["custom"]) - set(mechanisms or {}):
            raise InputError(
                f"Node {name!r} has its own mechanism, and a model file holds no code. "
                f"Pass a new instance of it: otpdag.load(path, mechanisms={{{name!r}: module}})."
            )
        estimator = cls(**{**params, "dag": DAG._from_nodes(stored["nodes"], mechanisms)})
        variables = {name: Variable(**each) for name, each in stored["variables"].items()}
        estimator._keep(FittedNetwork(estimator.dag, variables, to_tensors(arrays)))
        return estimator
