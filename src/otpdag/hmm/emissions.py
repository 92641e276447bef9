"""The emissions of an HMM. Each is one family over some columns, with their units and any regressors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
import torch

from otpdag.core.families.base import Family, Variable
from otpdag.core.families.coefficients import coefficients
from otpdag.core.families.multivariate_normal import MultivariateNormal, cholesky_factor
from otpdag.core.families.table import Table
from otpdag.errors import InputError


@dataclass(frozen=True)
class Emission:
    """One family and its columns.

    A Categorical has one column, and a feature for each label. Any other family has a feature for each column.
    """

    name: str
    family: Family
    columns: Sequence[Any]
    variables: Sequence[Variable]
    regressors: Mapping[str, Variable] = field(default_factory=dict)
    places: Sequence[int] = ()  # of its regressors, among those of all the emissions

    @property
    def width(self) -> int:
        return self.variables[0].size if self.family.support == "labels" else len(self.columns)

    def units(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Each feature's centre and scale. A positive amount keeps its zero, and an angle its radians."""

        def unit(variable: Variable) -> tuple[float, float]:
            if self.family.support == "reals":
                return variable.centre, variable.scale
            if self.family.period:
                return variable.centre, 1.0
            return 0.0, variable.centre if self.family.support == "bounded" and self.family.link == "log" else 1.0

        centre, scale = torch.tensor([*map(unit, self.variables)], dtype=torch.float64).expand(self.width, 2).T
        return centre, scale

    def standardised(self, values: torch.Tensor) -> torch.Tensor:
        """Values (..., features) in `units`. The circle is cut opposite the mean direction."""
        (centre, scale), period = self.units(), self.family.period
        return (values - centre + period / 2) % period - period / 2 if period else (values - centre).div_(scale)

    @torch.no_grad()
    def rescale(self, table: Table, to_users: bool) -> None:
        """Take a table from standardised units to the user's, or back."""
        centre, scale = self.units()
        centre, scale = (centre, scale) if to_users else (-centre / scale, 1 / scale)
        self.family.rescale(table, centre, scale)
        if self.family.support == "bounded":  # its natural parameter is an angle or a logarithm
            table.natural.add_(centre + scale.log())

    def parents(self, states: torch.Tensor, regressors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The arguments of its table. Shapes: states (steps or 1, K), and every emission's regressors (steps, R)."""
        return states, *(regressors[:, None, place] for place in self.places)

    def features(self, entries: np.ndarray) -> np.ndarray:
        if self.family.support != "labels":
            return entries
        return np.where(np.isnan(entries), np.nan, entries == np.arange(self.width))

    def readable(self, table: Table) -> pd.DataFrame:
        """The table's parameters as a frame, with a row for each state."""
        family, names = self.family, self.variables[0].labels if self.family.support == "labels" else self.columns
        extras = family.readable_extras(table)
        if table.slopes is not None:
            labels = names if family.support == "labels" else ()
            lines = coefficients(table.natural, table.slopes, self.regressors, labels, list(extras))
            return lines.assign(**{name: extra.detach()[:, 0].numpy() for name, extra in extras.items()}).rename_axis(
                "state"
            )
        parts = {family.mean_name: family.to_mean(table.natural), **extras}
        columns = {
            name if family.support == "labels" else kind if len(names) == 1 else f"{name}: {kind}": values
            for kind, part in parts.items()
            for name, values in zip(names, part.detach().expand_as(table.natural).T.numpy(), strict=True)
        }
        if isinstance(family, MultivariateNormal):
            root = cholesky_factor(table.extras[0].detach())
            for i, j in combinations_with_replacement(range(len(names)), 2):
                kind = f"{names[i]}: variance" if i == j else f"{names[i]}, {names[j]}: covariance"
                columns[kind] = (root[:, i] * root[:, j]).sum(-1).numpy()
        return pd.DataFrame(columns).rename_axis("state")

    def take(self, table: Table, values: np.ndarray) -> None:
        """Set the table from values in the layout of `readable`, whose last columns hold the spreads."""
        if isinstance(self.family, MultivariateNormal) or self.regressors:
            raise InputError(f"For the emission {self.name!r}, a baseline must return a fitted otpdag.HMM.")
        means, *spreads = torch.tensor(values).split(self.width, 1)
        table.natural.copy_(self.family.to_natural(means))
        for name, spread in zip(self.family.extras, spreads, strict=True):
            table.get_parameter(name).copy_(spread.log())

    def links(self, frame: pd.DataFrame) -> list[str]:
        if self.regressors:
            return ["identity"] * (frame.shape[1] - len(self.family.extras)) + ["log"] * len(self.family.extras)
        spreads = (
            "identity" if str(column).endswith("covariance") else "log" for column in frame.columns[self.width :]
        )
        return [self.family.link] * self.width + list(spreads)
