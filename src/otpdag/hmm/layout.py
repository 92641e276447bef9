"""Converts a user's data frame to the features, covariates and regressors of an HMM, and converts samples back."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import circmean

from otpdag.core.columns import check_frame, decode, describe_column, encoded
from otpdag.core.families import Family, Normal
from otpdag.core.families.base import Variable
from otpdag.errors import InputError
from otpdag.fit.estimator import check_size
from otpdag.hmm.emissions import Emission
from otpdag.hmm.sequences import Sequences

_RESERVED = ("start", "transition", "state")


@dataclass(frozen=True)
class Layout:
    emissions: Sequence[Emission]
    covariates: dict[str, Variable] = field(default_factory=dict)
    regressors: dict[str, Variable] = field(default_factory=dict)
    names: list[str] | None = None  # of the columns of a frame that was given in place of an array

    @classmethod
    def of_frame(
        cls,
        frame: pd.DataFrame,
        families: Mapping[str, Family],
        covariates: Sequence[str],
        regressors: Mapping[str, Sequence[str]],
    ) -> Self:
        by_column = [
            (column, Normal() if hasattr(family, "columns") else family)
            for name, family in families.items()
            for column in getattr(family, "columns", [name])
        ]
        if len(dict(by_column)) < len(by_column):
            raise InputError("A column of a MultivariateNormal is also another node among the emissions.")
        inputs = list(dict.fromkeys(name for names in regressors.values() for name in names))
        check_frame(frame, [*dict(by_column), *covariates, *inputs])
        variables = {name: _emitted(name, family, frame[name]) for name, family in by_column}
        for name, variable in variables.items():
            check_size(f"The number of labels of {name!r}", variable.size, variable.size * len(frame))
        driving, shifting = (
            {name: _input(name, dict(by_column).get(name), frame[name]) for name in names}
            for names in (covariates, inputs)
        )
        return cls.of(families, regressors, variables, driving, shifting)

    @classmethod
    def of(
        cls,
        families: Mapping[str, Family],
        regressors: Mapping[str, Sequence[str]],
        variables: Mapping[str, Variable],
        covariates: dict[str, Variable],
        inputs: dict[str, Variable] | None = None,
    ) -> Self:
        emissions, inputs = [], inputs or {}
        for name, family in families.items():
            columns, shown = list(getattr(family, "columns", [name])), f"emission {name}" if name in _RESERVED else name
            used = {column: inputs[column] for column in regressors.get(name, ())}
            places = [list(inputs).index(column) for column in used]
            emissions.append(Emission(shown, family, columns, [variables[column] for column in columns], used, places))
        return cls(emissions, covariates, inputs)

    def described(self) -> list[dict[str, Any]]:
        """The variables of the columns, the covariates and the regressors, as plain data."""
        columns = {
            name: variable
            for emission in self.emissions
            for name, variable in zip(emission.columns, emission.variables, strict=True)
        }
        return [
            {name: {**asdict(variable), "labels": list(variable.labels)} for name, variable in part.items()}
            for part in (columns, self.covariates, self.regressors)
        ]

    def standardised(self, sequences: Sequences) -> Sequences:
        parts = zip(
            self.emissions, sequences.values.split([emission.width for emission in self.emissions], 1), strict=True
        )
        values = torch.hstack([emission.standardised(part) for emission, part in parts])
        return replace(sequences, values=values.mul_(sequences.seen))

    def in_users_units(self, sequences: Sequences) -> Sequences:
        centres, scales = zip(*(emission.units() for emission in self.emissions), strict=True)
        values = (sequences.values * torch.cat(scales)).add_(torch.cat(centres))
        return replace(sequences, values=values.mul_(sequences.seen))

    def features(self, frame: pd.DataFrame) -> np.ndarray:
        """The features (steps, features) in the user's units. A value is missing wherever one of its regressors is."""
        check_frame(frame, [name for emission in self.emissions for name in emission.columns])
        parts, gaps = [], np.isnan(_standardised(frame, self.regressors))
        for emission in self.emissions:
            pairs = zip(emission.columns, emission.variables, strict=True)
            entries = [encoded(emission.family, Variable(variable.labels), frame[name]) for name, variable in pairs]
            parts.append(
                emission.features(
                    np.where(gaps[:, emission.places].any(1, keepdims=True), np.nan, np.column_stack(entries))
                )
            )
        return np.hstack(parts)

    def inputs(self, frame: pd.DataFrame, whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The standardised covariates and regressors. Regressors may have missing values, unless `whole` is set."""
        covariates, regressors = _standardised(frame, self.covariates), _standardised(frame, self.regressors)
        needed = np.hstack([covariates, regressors]) if whole else covariates
        for row, column in np.argwhere(np.isnan(needed)):
            name = [*self.covariates, *self.regressors][column]
            raise InputError(
                f"The covariate {name!r} is missing in row {frame.index[row]}. It has no model; fill it in."
            )
        return covariates, np.nan_to_num(regressors)

    def frame(self, draws: Sequence[np.ndarray]) -> pd.DataFrame:
        """A data frame of each emission's draws (steps, columns)."""
        return pd.DataFrame(
            {
                name: decode(emission.family, Variable(variable.labels), column)
                for emission, part in zip(self.emissions, draws, strict=True)
                for name, variable, column in zip(emission.columns, emission.variables, part.T, strict=True)
            }
        )


def _emitted(name: str, family: Family, column: pd.Series) -> Variable:
    variable = describe_column(name, family, column)
    if family.period and (angles := pd.Series(encoded(family, variable, column)).dropna()).size:
        return replace(variable, centre=float(circmean(angles)))
    return variable


def _input(name: str, emitted_as: Family | None, column: pd.Series) -> Variable:
    """Describe a covariate or a regressor. It gets a slope, so it can be neither labels nor an angle."""
    if emitted_as is not None and emitted_as.period:
        raise InputError(
            f"Column {name!r} is an angle, so a slope on it would depend on where the circle is cut. Add columns of "
            f"np.cos(X[{name!r}]) and np.sin(X[{name!r}]), and name those two in its place."
        )
    return describe_column(name, Normal(), column)


def _standardised(frame: pd.DataFrame, variables: Mapping[str, Variable]) -> np.ndarray:
    check_frame(frame, list(variables))
    columns = (encoded(Normal(), variable, frame[name]) for name, variable in variables.items())
    return np.column_stack([np.zeros((len(frame), 0)), *columns])
