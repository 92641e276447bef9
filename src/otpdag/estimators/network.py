"""The public estimator for a user's own graph."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from otpdag.baselines.network_em import NetworkEM, check_enumerable
from otpdag.errors import InputError, check_whole
from otpdag.estimators.base import Estimator, draw_seed, load_arrays, seeded, to_arrays
from otpdag.models.network import queries
from otpdag.models.network.custom import Custom
from otpdag.models.network.dag import DAG
from otpdag.models.network.graph_files import write_bif
from otpdag.models.network.otp import CoupledNetwork
from otpdag.models.network.paper import PaperNetwork
from otpdag.models.network.presets import PRESETS, rows_per_batch
from otpdag.models.network.starts import initialise
from otpdag.models.network.tables import readable
from otpdag.models.network.variables import Variable, decode, describe, encode
from otpdag.models.settings import Settings
from otpdag.training.batches import Batches, even_size
from otpdag.training.learner import Learner
from otpdag.training.otp import OTPModule


@dataclass(eq=False, repr=False)
class BayesianNetwork(Estimator):
    """Learns the parameters of `dag` from a pandas frame with a column per observed node. NaN is missing.

    method: "otp", "otp_paper" or "batch_em".

    After `fit`: `parameters_` maps each node to a frame in the data's units and labels, or to the
    trained copy of its own mechanism.
    """

    dag: DAG

    _automatic: ClassVar = ("batch_size",)

    def fit(self, frame: pd.DataFrame, y: None = None) -> Self:
        return self._fit(frame)

    def infer(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each row's posterior, with columns (hidden node, state) or (hidden node, "mean" and "sd")."""
        rows, parts = self._rows(frame), {}
        for name, values in queries.hidden_posteriors(self._network, rows).items():
            columns = list(self._network.variables[name].labels) or ["mean", "sd"]
            parts[name] = pd.DataFrame(values.numpy(), frame.index, columns)
        return pd.concat(parts, axis=1) if parts else pd.DataFrame(index=frame.index)

    def score(self, frame: pd.DataFrame, y: None = None) -> float:
        """Mean log-likelihood per row. Warns where that is a bound and not exact."""
        rows = self._rows(frame)
        if not queries.is_exact(self._network, rows):
            warnings.warn("This score is a Monte Carlo lower bound: not every unknown can be enumerated.", stacklevel=2)
        return float(queries.log_likelihoods(self._network, rows).mean())

    def score_is_exact(self, frame: pd.DataFrame) -> bool:
        rows = self._rows(frame)
        return queries.is_exact(self._network, rows)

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

    def _presets(self) -> Mapping[str, Settings]:
        return PRESETS

    def _learner(self, settings: Settings, seed: int, *data: Any) -> Learner:
        if not isinstance(self.dag, DAG):
            raise InputError(f"BayesianNetwork needs an otpdag.DAG, not {self.dag!r}.")
        variables = describe(self.dag, *data)
        rows = encode(self.dag, variables, *data)
        if self.method == "otp_paper":
            model = PaperNetwork(self.dag, variables, len(rows), settings.tau or 0)
            initialise(model, rows, from_data=True)
            return OTPModule([model], Batches(rows, settings.batch_size, seed), settings)
        starts = [CoupledNetwork(self.dag, variables, len(rows)) for _ in range(settings.n_init or 1)]
        for index, start in enumerate(starts):
            initialise(start, rows, from_data=settings.init == "data" and index != 1)  # one wild card
        if self.method == "batch_em":
            check_enumerable(starts[0], rows)
            return NetworkEM(starts, Batches(rows, None, seed), settings)
        size = settings.batch_size or even_size(len(rows), rows_per_batch(starts[0], starts[0].plan(rows)))
        return OTPModule(starts, Batches(rows, size, seed), settings)

    def _adopt(self, model: Any) -> None:
        with seeded(0):
            network = CoupledNetwork(self.dag, model.variables, 1)
        network.load_state_dict(model.state_dict(), strict=False)  # per-node maps answer no query
        self._keep(network)

    def _keep(self, network: CoupledNetwork) -> None:
        self._network = network.eval()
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
        return {**self.get_params(deep=False), "dag": dag}, to_arrays(self._network)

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
        with seeded(0):
            network = CoupledNetwork(estimator.dag, variables, 1)
        load_arrays(network, arrays)
        estimator._keep(network)
        return estimator
