"""Information criteria, standard errors and confidence intervals, for estimators that have a likelihood."""

import inspect
import math
from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils.validation import check_is_fitted
from torch import nn

from otpdag.errors import InputError, check_level
from otpdag.fit.coordinates import count_parameters
from otpdag.fit.curvature import Likelihood
from otpdag.fit.estimator import Estimator
from otpdag.fit.information import standard_errors


@dataclass(eq=False, repr=False, kw_only=True)
class LikelihoodEstimator(Estimator):
    """The arguments and attributes that a model with a likelihood adds to those of every estimator.

    Parameters
    ----------
    smoothing : float, default=1.0
        Scales the weak priors that keep unseen events possible. With 0, the fit is plain maximum likelihood.
    """

    smoothing: float = 1.0

    @abstractmethod
    def _mechanisms(self) -> list[nn.Module]: ...

    @abstractmethod
    def _likelihood(self, *data: Any, **options: Any) -> Likelihood:
        """The likelihood of `data` as `fit` takes them or, if there are none, of the training data."""

    @abstractmethod
    def _total(self, *data: Any, **options: Any) -> tuple[float, float]:
        """The log-likelihood of `data`, and their number."""

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters. Those held fixed do not count, nor does a rotation of factors."""
        check_is_fitted(self)
        return count_parameters(self._mechanisms()) - self._n_redundant()

    def aic(self, *data: Any, **options: Any) -> float:
        """Akaike's information criterion, −2 log L + 2 `n_parameters_`. Lower is better.

        Parameters
        ----------
        *data, **options
            The data, as `fit` takes them.

        Returns
        -------
        float
        """
        return 2 * self.n_parameters_ - 2 * self._total(*data, **options)[0]

    def bic(self, *data: Any, **options: Any) -> float:
        """The Bayesian information criterion, −2 log L + `n_parameters_` log n. Lower is better.

        Parameters
        ----------
        *data, **options
            The data, as `fit` takes them. n is their number of rows or steps.

        Returns
        -------
        float
        """
        total, n_data = self._total(*data, **options)
        return self.n_parameters_ * math.log(n_data) - 2 * total

    def summary(self, *data: Any, level: float = 0.95, **options: Any) -> pd.DataFrame:
        """The estimate, standard error and confidence interval of each fitted parameter.

        Standard errors come from the observed information. Intervals are Wald intervals, on the logit scale for a
        probability and on the log scale for a rate or a spread. It warns of estimates that lie on a boundary or are not
        identified.

        Parameters
        ----------
        *data, **options
            The data, as `fit` takes them. By default they are the training data. A model file holds no data, so a
            loaded model needs them again, unless `summary` was called before `save`.
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        pandas.DataFrame
            The columns "estimate", "se", "low" and "high", indexed by (node, given, parameter).
        """
        check_is_fitted(self)
        check_level(level)
        given = inspect.signature(self._total).bind_partial(*data, **options).arguments
        given = {name: value for name, value in given.items() if value is not None}
        if given and (first := next(iter(inspect.signature(self._total).parameters))) not in given:
            raise InputError(
                f"{' and '.join(given)} needs the rows that it describes: summary({first}, {next(iter(given))}=...). "
                "With no argument, summary() takes the data as `fit` had them."
            )
        if given or hasattr(self, "_training"):
            self._errors = self._standard_errors(*([given.pop(first)] if given else []), **given)
        elif getattr(self, "_errors", None) is None:
            raise InputError("A model file holds no data. Pass those that it was fitted to, as in summary(frame).")
        estimate, error, link, degrees = (self._errors[name].to_numpy() for name in ("estimate", "se", "link", "df"))
        half = np.outer([-1, 1], stats.t.ppf((1 + level) / 2, degrees) * error)
        with np.errstate(all="ignore"):
            on_logs = estimate * np.exp(half / estimate)
            on_logits = special.expit(special.logit(estimate) + half / (estimate * (1 - estimate)))
        low, high = np.select([link == "log", link == "logit"], [on_logs, on_logits], estimate + half)
        return self._errors[["estimate", "se"]].assign(low=low, high=high)

    def _standard_errors(self, *data: Any, **options: Any) -> pd.DataFrame:
        """The standard errors, with each one's degrees of freedom in the column "df"."""
        return standard_errors(self._likelihood(*data, **options)).assign(df=np.inf)

    def _n_redundant(self) -> int:
        """The number of parameters that a symmetry of the model, such as a rotation of factors, leaves unidentified."""
        return 0

    def _checked_smoothing(self) -> float:
        if not (isinstance(self.smoothing, Real) and 0 <= float(self.smoothing) < math.inf):
            raise InputError(f"smoothing must be a number >= 0, not {self.smoothing!r}.")
        return float(self.smoothing)
