"""The two HMM tasks: counts (Table 3, Figure 5a) and piano rolls (Figure 5b)."""

import warnings
from abc import ABC
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.data import series
from otpdag.data.downloads import Source
from otpdag.data.series_tables import read_series
from otpdag.errors import InputError, check_whole
from otpdag.estimators.hmm import BernoulliHMM, PoissonHMM
from otpdag.experiments.tasks.base import Metrics, Task
from otpdag.metrics.recovery import match_rates
from otpdag.models.hmm.sequences import Sequences
from otpdag.pictures.series import note_probabilities, segmentations

_FOUND_WITHIN = 0.1  # of the true rate


class _Chain(Task, ABC):
    def keep(self, loaded: series.Series) -> None:
        """`data.holdout` keeps the last steps from training, as a test split."""
        self.series, self.source, self.splits = loaded, loaded.source, dict(loaded.splits)
        self.inputs["features"] = loaded.features
        values, lengths = self.splits["train"]
        held = self.held_out(len(values), last=True)
        if held.any():
            owners = np.arange(len(lengths)).repeat(lengths)
            for name, steps in (("train", ~held), ("test", held)):
                self.splits[name] = values[steps], np.unique(owners[steps], return_counts=True)[1]

    def read_table(self, binary: bool) -> series.Series:
        columns = self.inputs.get("features") or self.columns()
        time, sequence = self.column("time_column"), self.column("sequence_column")
        return read_series(self.path(), columns, time, sequence, binary, self.data["decimal"])

    def training_data(self) -> tuple[Any, ...]:
        return self.splits["train"]

    def validation_data(self) -> Any:
        return self.splits.get("valid")

    def evaluate(self, fitted: Any) -> Metrics:
        return {f"{name}_nats": -fitted.score(*split) / len(split[0]) for name, split in self.splits.items()}

    def state_tables(self, fitted: Any, name: str, means: np.ndarray) -> dict[str, Any]:
        values, lengths = self.series.splits["train"]
        states = pd.DataFrame({"state": fitted.predict(values, lengths)}, self.series.steps.index)
        return {
            name: pd.DataFrame(means, columns=self.series.features).reset_index(names="state", allow_duplicates=True),
            "transitions.csv": pd.DataFrame(fitted.transmat_).add_prefix("to ").reset_index(names="state"),
            "states.csv": pd.concat([self.series.steps, states], axis=1).sort_index(),
        }


class PoissonSeries(_Chain):
    estimator, data_sets = PoissonHMM, ("paper_counts", "generated_counts", "earthquakes", "file")

    def load(self) -> None:
        self.keep(self.read_table(binary=False) if self.own_data else self.loader())

    def parameters(self) -> dict[str, Any]:
        n_states, stay = self.options["n_components"], self.options["stay_probability"]
        if n_states is None:
            n_states = len(self.series.true_rates or ()) or PoissonHMM().n_components
        if stay is None:
            return {"n_components": n_states}
        check_whole("task.n_components", n_states, least=2)
        if not (isinstance(stay, int | float) and 0 <= stay <= 1):
            raise InputError(f"task.stay_probability must be between 0 and 1, or null; not {stay!r}.")
        transitions = np.where(np.eye(n_states), stay, (1 - stay) / (n_states - 1))
        return {
            "n_components": n_states,
            "transmat": transitions,
            "startprob": np.full(n_states, 1 / n_states),
        }

    def evaluate(self, fitted: PoissonHMM) -> Metrics:
        metrics, truth = super().evaluate(fitted), np.array(self.series.true_rates or ())
        if len(truth) == len(fitted.lambdas_):
            rates = match_rates(truth, fitted.lambdas_[:, 0])
            errors = np.abs(rates - truth)
            metrics.update({f"rate_{index}": rate for index, rate in enumerate(rates, 1)})
            metrics.update(l1=errors.mean(), worst_error=errors.max(), found=(errors < _FOUND_WITHIN * truth).all())
        return metrics

    def pictures(self, fitted: PoissonHMM) -> dict[str, Figure]:
        values, lengths = self.series.splits["train"]
        rates = fitted.lambdas_[fitted.predict(values, lengths), 0]
        return {"segmentation": segmentations(values[:, 0], {"Viterbi": rates}, self.series.features[0])}

    def details(self, fitted: PoissonHMM, module: Any) -> dict[str, Any]:
        details: dict[str, Any] = {"true_rates": self.series.true_rates}
        if self.seed == 0 and not self.own_data:
            (values, lengths), rates = self.splits["train"], fitted.lambdas_[:, 0].round(2)
            backward_map: Any = getattr(module, "backward_map", None)
            backward = (
                backward_map.state_logits(Sequences.of(values, lengths)).argmax(-1).numpy()
                if hasattr(backward_map, "state_logits")
                else fitted.predict_proba(values, lengths).argmax(-1)
            )
            paths = {"backward": backward, "viterbi": fitted.predict(values, lengths)}
            details.update({name: rates[path].tolist() for name, path in paths.items()}, counts=values[:, 0].tolist())
        return details

    def outputs(self, fitted: PoissonHMM) -> dict[str, Any]:
        return self.state_tables(fitted, "rates.csv", fitted.lambdas_)


class Chorales(_Chain):
    estimator, data_sets = BernoulliHMM, ("jsb", "file")

    def load(self) -> None:
        if not self.own_data:
            self.keep(self.loader())
        elif (path := self.path()).suffix.lower() == ".json":
            known = [int(note) for note in self.inputs.get("features", ()) if str(note).isdecimal()]
            self.keep(series.read_piano_rolls(path, Source.of_files(path.name, path), known))
        else:
            self.keep(self.read_table(binary=True))
        if self.series.note and self.own_data:
            warnings.warn(self.series.note, stacklevel=1)

    def parameters(self) -> dict[str, Any]:
        return {"n_components": self.options["n_components"]}

    def pictures(self, fitted: BernoulliHMM) -> dict[str, Figure]:
        return {"note_probabilities": note_probabilities(fitted.probs_, self.series.features)}

    def details(self, fitted: BernoulliHMM, module: Any) -> dict[str, Any]:
        return {"note": self.series.note}

    def outputs(self, fitted: BernoulliHMM) -> dict[str, Any]:
        return self.state_tables(fitted, "note_probabilities.csv", fitted.probs_)
