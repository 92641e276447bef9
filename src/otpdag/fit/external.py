"""Wraps any fitting function, such as another library's, so that it can be run and scored as a baseline."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from otpdag.errors import InputError
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.method import Method, Recipe
from otpdag.fit.settings import Settings, describe

# These are passed even to a function that does not name them, since ignoring them would fit a different model.
_REQUIRED_IF_GIVEN = ("transmat", "startprob", "sample_weight", "inputs")
_SIGNED, _DISTRIBUTIONS = (
    ("means_", "covars_", "codebook_", "parameters_"),
    ("components_", "startprob_", "transmat_", "emissionprob_"),
)


class Baseline(Method):
    """A method that calls your own fitting function.

    Parameters
    ----------
    name : str
        The method's name in records and tables.
    fit : callable
        Returns a fitted estimator of the same class, or any object with that class's fitted attributes. A stand-in for
        `ImageCodec` also needs `encode` and `decode`.
    revision : int, optional
        Raise it after changing `fit`, so that a sweep repeats this method's runs.

    Notes
    -----
    `fit` is called by keyword, with only the arguments that it names. It may name `X`, `random_state` and any argument
    of the estimator, such as `n_components`, `dag`, `n_codes`, `simulator` or `bounds`. For an HMM it may also name
    `lengths`. It must accept `transmat`, `startprob`, `sample_weight` and `inputs` whenever the user gives them.

    Examples
    --------
    >>> from types import SimpleNamespace
    >>> from otpdag import PoissonHMM
    >>> from otpdag.methods import Baseline
    >>> def one_rate(X):
    ...     return SimpleNamespace(startprob_=[1], transmat_=[[1]], lambdas_=[X.mean(0)])
    >>> PoissonHMM(1, method=Baseline("mean", one_rate)).fit([1, 2, 6]).lambdas_
    array([[3.]])
    """

    built_in = "baseline"

    def __init__(self, name: str, fit: Callable[..., Any], revision: int | None = None) -> None:
        super().__init__(name, revision)
        self.fit = fit

    def recipe(self, recipes: Mapping[str, Recipe]) -> Recipe:
        return Recipe(FittedModule, Settings())

    def summary(self, recipe: Recipe, settings: Settings) -> dict[str, Any]:
        return {"name": self.name, "fit": describe(self.fit)}

    def call(self, usual: Mapping[str, Any], optional: Mapping[str, Any]) -> Any:
        taken = inspect.signature(self.fit).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
        given = {name: value for name, value in usual.items() if takes_all or name in (*taken, *_REQUIRED_IF_GIVEN)}
        return self.fit(
            **{name: value for name, value in optional.items() if name in taken and value is not None} | given
        )


class FittedModule(Learner):
    """Holds what a baseline's function returned. It is already converged, so a Trainer takes no step."""

    algorithm = "a baseline of your own"

    closed_form = True
    fitted: Any

    def __init__(self, problem: Any, settings: Settings) -> None:
        super().__init__([nn.Module()], Batches(problem, torch.zeros(1), None), settings)
        self.progress.converged = True

    def terms(self, start: int, batch: Any) -> dict[str, Tensor]:
        return {}

    def scores(self, data: Any) -> dict[str, float]:
        return {}


def attribute(fitted: Any, name: str, shape: tuple[int, ...], key: str | None = None) -> np.ndarray:
    """The array that a baseline returned as `name`, or as `name[key]`, after checking its shape and values."""
    returned: Any = getattr(fitted, name, np.nan if key is None else {})
    array = np.array(returned if key is None else returned.get(key, np.nan), np.float64)
    wanted = f"A baseline must return `{name}{'' if key is None else [key]}`"
    if (
        array.size != np.prod(shape)
        or array.squeeze().shape != np.empty(shape).squeeze().shape
        or not np.isfinite(array).all()
    ):
        raise InputError(f"{wanted}: finite, and of shape {shape}.")
    if name not in _SIGNED and (array < 0).any():
        raise InputError(f"{wanted} with no negative entry.")
    if name in _DISTRIBUTIONS and not np.allclose(array.reshape(shape).sum(-1), 1):
        raise InputError(f"{wanted} with rows that sum to 1.")
    return array.reshape(shape)
