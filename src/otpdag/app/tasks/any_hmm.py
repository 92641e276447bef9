"""The task for a hidden Markov model with any emissions, and with covariates on its transitions."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.tasks.base import as_names
from otpdag.app.tasks.hmm import ChainTask
from otpdag.app.tasks.series import steps_of_file
from otpdag.app.tasks.statistics import parameters_file
from otpdag.core.families import NegativeBinomial, Normal
from otpdag.errors import InputError
from otpdag.hmm.estimator import HMM
from otpdag.hmm.pictures import state_probabilities
from otpdag.io.downloads import Source
from otpdag.io.frames import family_of_cells, label_columns, typed_frame
from otpdag.io.gaps import FILLS
from otpdag.network.declaring.dag import DAG


class AnyChain(ChainTask):
    estimator, data_sets = HMM, ("earthquakes", "paper_counts", "generated_counts", "file")

    def load(self) -> None:
        self.covariates = list(self.saved.covariates) if self.saved else as_names(self.options["covariates"])
        self.emissions = self.saved.emissions if self.saved else _families(self.options["emissions"])
        given = self.saved.regressors if self.saved else self.options.get("regressors")
        if not isinstance(given, dict | None):
            raise InputError("Write +task.regressors={COLUMN:[COLUMN,...]}, such as +task.regressors={rate:[lag]}.")
        self.regressors = {str(name): as_names(names) for name, names in (given or {}).items()}
        inputs = [*self.covariates, *(name for names in self.regressors.values() for name in names)]
        if self.regressors and self.options.get("forecast"):
            raise InputError(
                "task.forecast needs the regressors' future values. In Python: forecast(X, covariates=...)."
            )
        if not self.own_data:
            series = self.loader()
            self.emissions = self.emissions or {"count": NegativeBinomial()}
            (values, lengths), self.source = series.splits["train"], series.source
            self.keep_splits({"train": (pd.DataFrame(values, columns=series.features), lengths)})
            return
        chosen = _columns(self.emissions) or dict.fromkeys(self.columns() or (), Normal())
        columns = [*dict.fromkeys([*chosen, *inputs])] if chosen else None
        labels, unfit = label_columns(chosen), {}
        if labels or self.regressors or any(family.support == "bounded" for family in chosen.values()):
            unfit["zero"] = "a label, a regressor, an angle or a positive amount has no 0 that means 'none'"
        if self.covariates:
            unfit = dict.fromkeys(FILLS, "every step needs the values of its covariates")
        steps = steps_of_file(self, columns, labels=labels, unfit=unfit)
        for name in inputs:
            if family_of_cells(steps.sheet, name).support == "labels":
                raise InputError(
                    f"Column {name!r} holds labels, which a covariate or a regressor cannot. Add a column of 0 and 1 "
                    "to the file for each label but one, and name those in its place."
                )
        self.emissions = self.emissions or {
            name: Normal() for name in chosen or steps.features if name not in inputs or name in self.regressors
        }
        frame = steps.filled(typed_frame(steps.sheet, dict.fromkeys(inputs, Normal()) | _columns(self.emissions)))
        self.steps, self.source = steps.labels, Source.of_files(self.path().name, self.path())
        self.keep_splits({"train": (frame, steps.lengths)})

    def parameters(self) -> dict[str, Any]:
        inputs = {"covariates": self.covariates, "regressors": self.regressors or None}
        return {**super().parameters(), "emissions": self.emissions, **inputs}

    def pictures(self, fitted: HMM) -> dict[str, Figure]:
        return {"states": state_probabilities(fitted.predict_proba(*self.whole))}

    def outputs(self, fitted: HMM) -> dict[str, Any]:
        return super().outputs(fitted) | parameters_file(fitted)


def _families(given: Any) -> dict[str, Any]:
    """The family of each column. It is given by its name, or as a node of a graph's YAML file."""
    if not isinstance(given, dict | None):
        raise InputError(
            "Write task.emissions={COLUMN:FAMILY,...}, such as task.emissions={rt:normal,corr:categorical}."
        )
    nodes = {str(name): node if isinstance(node, dict) else {"family": node} for name, node in (given or {}).items()}
    return {name: node.family for name, node in DAG.from_nodes(nodes).given.items()} if nodes else {}


def _columns(emissions: dict[str, Any]) -> dict[str, Any]:
    return {column: family for name, family in emissions.items() for column in getattr(family, "columns", [name])}
