"""The base class of every estimator, which handles settings, seeding, training and saving as scikit-learn does."""

import inspect
import os
import re
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.batches import Batches
from otpdag.fit.external import Baseline, FittedModule
from otpdag.fit.learner import Learner
from otpdag.fit.loop import device_options, train
from otpdag.fit.method import ByName, Method, Recipe
from otpdag.fit.settings import Settings, describe, simplified
from otpdag.fit.stopping import diagnose
from otpdag.fit.storage import write_model
from otpdag.memory import check_memory

MAX_PARAMETERS = 500_000_000  # 4 GB in float64; a larger model is refused before anything is allocated
TUNABLE = (
    *("max_steps", "epochs", "batch_size", "learning_rate", "eta", "epsilon", "tau", "n_init", "init", "polish"),
    *("backward", "cost", "divergence", "reading"),
)


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    check_whole("random_state", random_state, least=0)
    return int(random_state) % 2**32


def check_size(name: str, value: int, n_parameters: int, bytes_each: int = 16) -> None:
    """Refuse a model that is too large. `bytes_each` allows for all the starts, and for the copies in a step."""
    if n_parameters > MAX_PARAMETERS:
        raise InputError(f"{name}={value} needs {n_parameters:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    check_memory(f"{name}={value}", bytes_each * n_parameters)


Kind = TypeVar("Kind", bound=type)


def _sections(kind: type) -> dict[str, str]:
    """The text under each numpydoc heading of a class's docstring as it was written. The summary's heading is ""."""
    text = inspect.cleandoc(vars(kind).get("own_doc") or kind.__doc__ or "")
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)]
    return {heading: body.strip() for heading, body in zip(parts[::2], parts[1::2], strict=True)}


def explained_arguments(kind: type, section: str = "Parameters") -> dict[str, str]:
    """The entries in a section of a class's own docstring. An entry for several names is listed under the first."""
    entries = re.finditer(r"^(\w+).*(?:\n+ +.*)*", _sections(kind).get(section, ""), re.MULTILINE)
    return {entry[1]: entry[0] for entry in entries}


def documented(kind: Kind) -> Kind:
    """Add the inherited arguments and fitted attributes to an estimator's docstring, so that `help` explains all."""
    sections, arguments = _sections(kind), {field.name for field in fields(kind)}
    merged = {}
    for section in ("Parameters", "Attributes"):
        entries = explained_arguments(kind, section)
        for ancestor in kind.__mro__[1 : kind.__mro__.index(Estimator) + 1]:
            for name, entry in explained_arguments(ancestor, section).items():
                # A subclass may drop an argument, and it lists its own parameters: only the bases' attributes hold.
                if name in arguments if section == "Parameters" else inspect.isabstract(ancestor):
                    entries.setdefault(name, entry)
        merged[section] = "\n".join(entries.values())
    kind.own_doc = inspect.cleandoc(kind.__doc__ or "")  # type: ignore[attr-defined]
    summary = sections.pop("")
    blocks = (f"{heading}\n{'-' * len(heading)}\n{body}" for heading, body in (merged | sections | merged).items())
    kind.__doc__ = "\n\n".join([summary, *blocks])
    return kind


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator, ABC):
    """The arguments and fitted attributes that every estimator has.

    A setting left at None takes the method's default. A method refuses a setting that it does not have.

    Parameters
    ----------
    method : str or Method, default="otp"
        The name of a method, or an object from `otpdag.methods`.
    random_state : int or numpy.random.Generator, optional
        An integer makes the fit repeatable.
    max_steps : int, optional
        The most training steps. HMMs and graphs stop sooner once their loss has converged.
    epochs : int, optional
        The length of training, in passes over the data. It is ignored if `max_steps` is given.
    device : str, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".
    verbose : bool, default=False
        Whether to show a progress bar.
    batch_size : int, optional
        The number of documents, sequences, images or rows in one step.
    learning_rate : float, optional
        The optimiser's learning rate.
    eta : float, optional
        η, the weight of the push-forward term. That term asks the inferred hidden values to follow the model's
        distribution of them.
    epsilon : float, optional
        ε, the weight of the information term, which keeps the backward map from becoming deterministic. An exact
        coupling cannot have ε = 0, and uses 0.01 in its place.
    tau : float, optional
        τ, the temperature of the Gumbel-softmax draws of "otp_paper".
    n_init : int, optional
        The number of starts. All are trained for a few steps, and then only the one with the least loss goes on.
    init : {"data", "random"}, optional
        Whether the starts are computed from the data or drawn at random.
    polish : bool, optional
        Whether η falls to 0, so that the last steps maximise the likelihood. For images, whether to search for
        better codes than the nearest ones.
    backward : {"linear", "perceptron"} or callable, optional
        The network of the backward map, which infers hidden values from data. A callable is
        ``f(n_inputs, n_outputs) -> nn.Module``.
    cost : {"log_likelihood", "squared_error", "noisy"} or callable, optional
        The reconstruction cost. A callable is ``f(value, distribution)``, and returns a cost for each observation.
    divergence : {"wasserstein", "sinkhorn", "sliced", "mmd", "kl", "reverse_kl"} or callable, optional
        The divergence in the push-forward term. A callable is ``f(backward, model)``. It takes two samples and returns
        a scalar.
    reading : {"code", "text"}, optional
        Whether "otp_paper" follows the authors' released code or their text, where the two differ.

    Attributes
    ----------
    solver_ : str
        A short standard name of the algorithm that ran, such as "EM".
    converged_ : bool
        Whether the fit converged.
    n_steps_ : int
        The number of training steps that were taken.
    history_ : pandas.DataFrame
        The loss, its terms and their weights, by step.
    """

    method: str | Method = "otp"
    random_state: Any = None
    max_steps: int | None = None
    device: str = "cpu"
    verbose: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    eta: float | None = None
    epsilon: float | None = None
    tau: float | None = None
    n_init: int | None = None
    init: str | None = None
    polish: bool | None = None
    backward: Any = None
    cost: Any = None
    divergence: Any = None
    reading: str | None = None

    _arrays: ClassVar[tuple[str, ...]] = ()  # the fitted attributes that define the model

    @abstractmethod
    def recipes(self) -> Mapping[str, Recipe]:
        """How each method fits this model, by the method's name."""

    @abstractmethod
    def _problem(self, seed: int, *data: Any) -> Any:
        """Check the data, and gather what any method needs to fit them."""

    @abstractmethod
    def _adopt(self, module: Any) -> None:
        """Set the fitted attributes from a trained module."""

    @abstractmethod
    def _baseline_arguments(self, problem: Any, *data: Any) -> dict[str, Any]:
        """The arguments with which a `Baseline`'s function is called."""

    @abstractmethod
    def _borrow(self, fitted: Any, problem: Any) -> None:
        """Set the fitted attributes from the object that a `Baseline`'s function returned."""

    def adopt(self, module: Any) -> Self:
        """Take the parameters of a module that you have trained, and warn of whatever went wrong in its training.

        Parameters
        ----------
        module : LightningModule
            The module that `prepare` returned.

        Returns
        -------
        self
        """
        if not isinstance(self, getattr(module, "prepared_by", ())):
            raise InputError(f"{type(self).__name__}.adopt takes the module that its `prepare` returned.")
        self._take_from(module)
        self.n_steps_, self.history_, self.solver_ = module.progress.step, module.history(), module.solver
        self.converged_ = diagnose(module, self.history_)
        asked = self.epsilon or self._method().choices.get("epsilon")
        if asked and len(self.history_) and not self.history_["information"].any():
            warnings.warn("epsilon had no effect: this backward map has no information term.", stacklevel=3)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to one file, which `otpdag.load` opens on any device.

        The file holds no code. Of a method or a part that you wrote, it keeps only the name.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        check_is_fitted(self)
        params, arrays = self._stored()
        kind = next(ancestor for ancestor in type(self).__mro__ if ancestor.__module__.startswith("otpdag."))
        if kind is not type(self):
            warnings.warn(f"A model file holds no code, so this will load as a {kind.__name__}.", stacklevel=2)
            added = self._arguments().keys() - {field.name for field in fields(kind)}
            params = {name: value for name, value in params.items() if name not in added}
        chosen = getattr(self.method, "choices", {})  # a method is kept by its name, so its settings go beside it
        params.update({name: chosen[name] for name in TUNABLE if name in chosen and params[name] is None})
        params.update({name: describe(simplified(name, params[name])) for name in ("backward", "cost", "divergence")})
        params["method"] = str(self.method)
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        history, errors = getattr(self, "history_", None), getattr(self, "_errors", None)
        header = {
            "estimator": kind.__name__,
            "params": params,
            "n_steps": getattr(self, "n_steps_", 0),
            "solver": getattr(self, "solver_", None),
            "converged": getattr(self, "converged_", None),
            "history": None if history is None else history.reset_index().to_dict("list"),
            "errors": None if errors is None else errors.reset_index().to_dict("list"),  # of the last `summary`
            "feature_names": getattr(self, "feature_names_in_", None),
            "inputs": getattr(self, "inputs_", None),  # how the command line read the training file
        }
        write_model(Path(path), header, arrays)

    def _method(self) -> Method:
        method, recipes = ByName(self.method) if isinstance(self.method, str) else self.method, self.recipes()
        if not (isinstance(method, Method) and method.recipe(recipes)):
            raise unknown("method", str(method), recipes)
        return method

    def _recipe(self) -> Recipe:
        return cast(Recipe, self._method().recipe(self.recipes()))

    def _settings(self) -> Settings:
        return self._method().settings(self._recipe(), {name: getattr(self, name) for name in TUNABLE})

    def _prepare(self, *data: Any) -> tuple[Learner, Batches]:
        began, seed, settings = time.perf_counter(), draw_seed(self.random_state), self._settings()
        with seeded(seed):
            module = self._recipe().module(self._problem(seed, *data), settings)
            if isinstance(self.method, Baseline) and isinstance(module, FittedModule):
                usual = self._baseline_arguments(module.problem, *data) | {"random_state": seed}
                module.fitted = self.method.call(usual, self._arguments())
        module.prepared_by, module.progress.seconds = type(self), time.perf_counter() - began
        return module, module.batches

    def _fit(self, *data: Any) -> Self:
        options = device_options(self.device)
        with seeded(0):
            module, _ = self._prepare(*data)
            self._method().caution()
            train(module, enable_progress_bar=self.verbose, **options)
            return self.adopt(module)

    @torch.no_grad()
    def _take_from(self, module: Any) -> None:
        if not isinstance(module, FittedModule):
            self._adopt(module)
        elif isinstance(module.fitted, type(self)):
            self.__dict__.update(
                {name: value for name, value in vars(module.fitted).items() if name not in self._arguments()}
            )
        else:
            self._borrow(module.fitted, module.problem)

    def _set_or_drop(self, attributes: Mapping[str, Any]) -> None:
        """Set these attributes. A value of None removes one that an earlier fit may have left."""
        for name, value in attributes.items():
            self.__dict__.pop(name, None)
            if value is not None:
                setattr(self, name, value)

    def _so_far(self, module: Learner) -> Self:
        """A fitted copy, from a module that is still training."""
        fitted = copy(self)
        fitted._take_from(module)
        return fitted

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments. Unlike `get_params`, this does not depend on a subclass's own `__init__`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self._arguments(), {name: getattr(self, name) for name in self._arrays}

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        estimator = cls(**params)
        for name in cls._arrays:
            setattr(estimator, name, arrays[name])
        return estimator


def to_arrays(state: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in state.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
