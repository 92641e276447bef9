"""The base of all HMM tasks, and the paper's two: counts (Table 3, Figure 5a) and piano rolls (Figure 5b)."""

import warnings
from abc import ABC
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from otpdag.app.tasks.base import Metrics, Task
from otpdag.app.tasks.series import steps_of_file
from otpdag.app.tasks.statistics import criteria, flat, summary_file
from otpdag.errors import InputError, check_whole
from otpdag.hmm.metrics import match_rates
from otpdag.hmm.pictures import note_probabilities, segmentations
from otpdag.hmm.presets import BernoulliHMM, PoissonHMM
from otpdag.hmm.sequences import Sequences
from otpdag.io import series
from otpdag.io.downloads import Source
from otpdag.io.series_tables import as_series
from otpdag.memory import check_memory

# A rate counts as found if its error is below this share of the true rate. Table 3's note states it.
_FOUND_WITHIN = 0.1
# For the memory check. It is mostly the overhead of one tensor for each step.
_BYTES_PER_FORECAST_STEP = 1500


class ChainTask(Task, ABC):
    steps: pd.DataFrame  # names each step in the user's terms

    def keep_splits(self, splits: dict[str, Any]) -> None:
        """`data.holdout` keeps the last steps from training, as a test split."""
        self.splits, self.whole = dict(splits), splits["train"]
        values, lengths = self.whole
        held = self.held_out(len(values), last=True)
        if held.any():
            owners = np.arange(len(lengths)).repeat(lengths)
            for name, steps in (("train", ~held), ("test", held)):
                self.splits[name] = values[steps], np.unique(owners[steps], return_counts=True)[1]
        self.check_forecast()

    def check_forecast(self) -> None:
        """Check `task.forecast` before training, so that a bad value does not waste a fit."""
        if steps := self.options.get("forecast"):
            check_whole("task.forecast", steps)
            given = getattr(self.saved, "n_components", self.options.get("n_components"))
            n_states, n_columns = given if isinstance(given, int) else 2, self.whole[0].shape[1]
            bytes_per_step = _BYTES_PER_FORECAST_STEP + 24 * n_states * (n_states + n_columns)
            check_memory(f"task.forecast={steps}", steps * bytes_per_step)

    def parameters(self) -> dict[str, Any]:
        return {name: self.options.get(name) for name in ("n_components", "smoothing")}

    def training_data(self) -> tuple[Any, ...]:
        return self.splits["train"]

    def validation_data(self) -> Any:
        return self.splits.get("valid")

    def evaluate(self, fitted: Any) -> Metrics:
        nats = {f"{name}_nats": -fitted.score(*split) / len(split[0]) for name, split in self.splits.items()}
        return nats | criteria(fitted, *self.splits["train"])

    def outputs(self, fitted: Any) -> dict[str, Any]:
        states = pd.DataFrame({"state": fitted.predict(*self.whole)}, self.steps.index)
        probabilities = {"smoothed": fitted.predict_proba(*self.whole), "filtered": fitted.filter(*self.whole)}
        columns = [
            pd.DataFrame(values, self.steps.index).add_prefix(f"{name}: ") for name, values in probabilities.items()
        ]
        files = {
            "transitions.csv": pd.DataFrame(fitted.transmat_).add_prefix("to ").reset_index(names="state"),
            "states.csv": pd.concat([self.steps, states], axis=1).sort_index(),
            "state_probabilities.csv": pd.concat([self.steps, *columns], axis=1).sort_index(),
        }
        if self.options.get("forecast"):
            files["forecast.csv"] = flat(self.forecast(fitted)).reset_index()
        return files | summary_file(fitted, self.options.get("summary"), len(states))

    def forecast(self, fitted: Any) -> pd.DataFrame:
        return fitted.forecast(*self.whole, steps=self.options["forecast"])


class _OneFamily(ChainTask, ABC):
    def keep(self, loaded: series.Series) -> None:
        self.series, self.source, self.steps = loaded, loaded.source, loaded.steps
        self.inputs["features"] = loaded.features
        self.keep_splits(loaded.splits)

    def read_table(self, binary: bool) -> series.Series:
        known = self.inputs.get("features") or getattr(self.saved, "feature_names_in_", None)
        return as_series(steps_of_file(self, self.columns() if known is None else [*map(str, known)], binary), binary)

    def forecast(self, fitted: Any) -> pd.DataFrame:
        return super().forecast(fitted).rename(columns=dict(enumerate(self.series.features)), level=0)

    def means(self, means: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(means, columns=self.series.features).reset_index(names="state", allow_duplicates=True)


class PoissonSeries(_OneFamily):
    estimator, data_sets = PoissonHMM, ("paper_counts", "generated_counts", "earthquakes", "file")

    def load(self) -> None:
        self.keep(self.read_table(binary=False) if self.own_data else self.loader())

    def parameters(self) -> dict[str, Any]:
        n_states, stay = self.options["n_components"], self.options["stay_probability"]
        if n_states is None:
            n_states = len(self.series.true_rates or ()) or PoissonHMM().n_components
        parameters = super().parameters() | {"n_components": n_states}
        if stay is None:
            return parameters
        check_whole("task.n_components", n_states, least=2)
        if not (isinstance(stay, int | float) and 0 <= stay <= 1):
            raise InputError(f"task.stay_probability must be between 0 and 1, or null; not {stay!r}.")
        transitions = np.where(np.eye(n_states), stay, (1 - stay) / (n_states - 1))
        return parameters | {"transmat": transitions, "startprob": np.full(n_states, 1 / n_states)}

    def recovery(self, fitted: PoissonHMM) -> Metrics:
        truth = np.array(self.series.true_rates or ())
        if len(truth) != len(fitted.lambdas_):
            return {}
        rates = match_rates(truth, fitted.lambdas_[:, 0])
        errors = np.abs(rates - truth)
        scores = {"l1": errors.mean(), "worst_error": errors.max(), "found": (errors < _FOUND_WITHIN * truth).all()}
        return {f"rate_{index}": rate for index, rate in enumerate(rates, 1)} | scores

    def evaluate(self, fitted: PoissonHMM) -> Metrics:
        return super().evaluate(fitted) | self.recovery(fitted)

    def pictures(self, fitted: PoissonHMM) -> dict[str, Figure]:
        values, lengths = self.series.splits["train"]
        rates = fitted.lambdas_[fitted.predict(values, lengths), 0]
        return {"segmentation": segmentations(values[:, 0], {"Viterbi": rates}, self.series.features[0])}

    def details(self, fitted: PoissonHMM, module: Any) -> dict[str, Any]:
        details: dict[str, Any] = {"true_rates": self.series.true_rates}
        if not self.own_data:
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
        return {"rates.csv": self.means(fitted.lambdas_), **super().outputs(fitted)}


class Chorales(_OneFamily):
    estimator, data_sets = BernoulliHMM, ("jsb", "file")

    def load(self) -> None:
        if not self.own_data:
            self.keep(self.loader())
        elif (path := self.path()).suffix.lower() == ".json":
            known = [*map(str, self.inputs.get("features", ()))]
            if self.saved and not (known and all(map(str.isdecimal, known))):
                raise InputError(
                    f"{path} holds MIDI numbers, but the model's columns are {', '.join(known[:8]) or 'unnamed'}."
                )
            self.keep(
                series.read_piano_rolls(
                    path, Source.of_files(path.name, path), [*map(int, known)], self.setting("encoding")
                )
            )
            steps, notes = self.series.splits["train"][0].shape
            self.account = [
                f"Read {path}: {len(self.whole[1]):,} pieces to train on, of {steps:,} steps and {notes} notes."
            ]
        else:
            self.keep(self.read_table(binary=True))
        if self.series.note and self.own_data:
            warnings.warn(self.series.note, stacklevel=1)

    def pictures(self, fitted: BernoulliHMM) -> dict[str, Figure]:
        return {"note_probabilities": note_probabilities(fitted.probs_, self.series.features)}

    def details(self, fitted: BernoulliHMM, module: Any) -> dict[str, Any]:
        return {"note": self.series.note}

    def outputs(self, fitted: BernoulliHMM) -> dict[str, Any]:
        return {"note_probabilities.csv": self.means(fitted.probs_), **super().outputs(fitted)}
