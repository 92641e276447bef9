"""The estimator `HMM`, a hidden Markov model of a data frame whose columns may each have their own family."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from otpdag.core.families import Family, as_plain_data, checked_family, from_plain_data
from otpdag.core.families.base import LinearFamily, Variable
from otpdag.core.families.table import with_exact_zeros
from otpdag.core.seeding import seeded
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.batches import Batches
from otpdag.fit.checks import as_floats, check_counts
from otpdag.fit.curvature import Likelihood
from otpdag.fit.estimator import check_size, documented, draw_seed, to_arrays, to_tensors
from otpdag.fit.external import attribute
from otpdag.fit.learner import Learner, as_array
from otpdag.fit.method import Recipe
from otpdag.fit.statistics import LikelihoodEstimator
from otpdag.fit.stopping import warn_of_empty
from otpdag.hmm import answers, recursions
from otpdag.hmm.layout import Layout
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.problem import ChainProblem
from otpdag.hmm.recipes import recipes_for
from otpdag.hmm.sequences import Sequences
from otpdag.hmm.smoothing import smooth
from otpdag.memory import check_memory


@documented
@dataclass(eq=False, repr=False)
class HMM(LikelihoodEstimator):
    """A hidden Markov model of a data frame's columns, which are independent given the state.

    Sequences lie end to end in X, and `lengths` says how long each one is. NaN is a missing value.

    Parameters
    ----------
    n_components : int, default=4
        The number of states.
    emissions : dict
        The family of each column, by its name. A `MultivariateNormal` lists its own columns, and may have any name.
    covariates : list of str, optional
        Numeric columns that drive the transition to the next step, by a multinomial logit for each state.
    regressors : dict, optional
        For a column of `emissions`, the numeric columns on which it is regressed. Each state has its own intercept and
        slopes. Give a column's own lag for an autoregression. A value counts as missing wherever one of its regressors
        is.
    transmat : array of shape (states, states), optional
        The transition probabilities, to hold them fixed. By default they are learned.
    startprob : array of shape (states,), optional
        The probabilities of the first state, to hold them fixed. By default they are learned.
    method : str or Method, default="otp"
        "otp", "otp_amortised", "otp_paper" or "batch_em". With only Poisson or only Bernoulli emissions, also "map".

    Attributes
    ----------
    startprob_ : ndarray of shape (states,)
        The probabilities of the first state.
    transmat_ : ndarray of shape (states, states)
        The transition probabilities, at the mean of any covariates.
    parameters_ : dict of pandas.DataFrame
        The parameters of "start", "transition" and each emission, by state.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from otpdag import HMM, Normal, Poisson
    >>> rng, busy = np.random.default_rng(0), np.repeat([0, 1, 0, 1], 50)
    >>> frame = pd.DataFrame({"calls": rng.poisson(2 + 8 * busy), "wait": rng.normal(5 + 10 * busy)})
    >>> model = HMM(2, {"calls": Poisson(), "wait": Normal()}, random_state=0).fit(frame)
    >>> sorted(model.parameters_["wait"]["mean"].round().tolist())
    [5.0, 15.0]
    """

    n_components: int = 4
    emissions: Any = None
    covariates: Any = ()
    _: KW_ONLY
    regressors: Any = None
    transmat: Any = None
    startprob: Any = None

    _by_state: ClassVar[tuple[str, ...]] = ("startprob_", "transmat_")

    if TYPE_CHECKING:
        startprob_: np.ndarray = field(init=False)
        transmat_: np.ndarray = field(init=False)

    def recipes(self) -> Mapping[str, Recipe]:
        return recipes_for(
            () if self._covariates() or self.regressors else self._families().values(), self.transmat is not None
        )

    def fit(self, X: Any, lengths: Any = None, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.
        validation : tuple of (X, lengths), optional
            Held-out sequences, on which the method "map" stops early. Other methods ignore them.

        Returns
        -------
        self
        """
        return self._fit(X, lengths, validation)

    def prepare(
        self, X: Any, lengths: Any = None, *, validation: tuple[Any, Any] | None = None
    ) -> tuple[Learner, Batches]:
        """Set up a fit for your own Lightning Trainer. Give the trained module to `adopt`.

        Parameters
        ----------
        X, lengths, validation
            As for `fit`.

        Returns
        -------
        module : LightningModule
        datamodule : LightningDataModule
        """
        return self._prepare(X, lengths, validation)

    def adopt(self, module: Any) -> Self:
        super().adopt(module)
        if module.progress.step:
            warn_of_empty("the chain", module.state_sizes)
        return self

    @torch.no_grad()
    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Find the most probable path of states, by the Viterbi algorithm.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.

        Returns
        -------
        ndarray of shape (steps,)
        """
        return recursions.viterbi(*self._model().trellis(self._sequences(X, lengths))).numpy()

    @torch.no_grad()
    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Compute each step's state probabilities, given its whole sequence.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.

        Returns
        -------
        ndarray of shape (steps, states)
        """
        return smooth(*self._model().trellis(self._sequences(X, lengths))).states.numpy()

    def filter(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Compute each step's state probabilities, given its sequence up to that step.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.

        Returns
        -------
        ndarray of shape (steps, states)
        """
        return answers.filtered(self._model(), self._sequences(X, lengths)).softmax(-1).numpy()

    def forecast(self, X: Any, lengths: Any = None, *, steps: int = 1, covariates: Any = None) -> pd.DataFrame:
        """Forecast the steps that follow the last sequence in X.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.
        steps : int, default=1
            How many steps to forecast.
        covariates : pandas.DataFrame, optional
            The covariates and regressors, with a row for each future step. By default the covariates keep their last
            values. Regressors have no default.

        Returns
        -------
        pandas.DataFrame
            A row for each step. The columns ("state", k) hold the state probabilities. A numeric column of the data has
            (column, "mean") and (column, "sd"), and a categorical one has a probability under each (column, label).
        """
        check_whole("steps", steps)
        model, sequences = self._model(), self._sequences(X, lengths)
        last = sequences.covariates[-1:]
        if covariates is None and (needed := self._layout().regressors):
            raise InputError(f"A forecast needs the future values of {', '.join(needed)}: pass covariates=frame.")
        future, regressors = (last.expand(steps, -1), last) if covariates is None else self._inputs(covariates, steps)
        states = answers.filtered(model, sequences)[-1].softmax(-1)
        return answers.forecast(model, states, torch.cat([last, future[:-1]]), regressors)

    def score(self, X: Any, lengths: Any = None) -> float:
        """Compute the total log-likelihood of the sequences.

        Parameters
        ----------
        X : pandas.DataFrame or array
            The sequences, end to end, with a row for each step.
        lengths : array of int, optional
            The length of each sequence. By default X is one sequence.

        Returns
        -------
        float
        """
        return self._total(X, lengths)[0]

    @torch.no_grad()
    def sample(self, n_samples: int = 1, random_state: Any = None, *, covariates: Any = None) -> tuple[Any, np.ndarray]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int, default=1
            The number of steps.
        random_state : int or numpy.random.Generator, optional
            By default, the estimator's own.
        covariates : pandas.DataFrame, optional
            The covariates and regressors, with a row for each step. By default they are at their means.

        Returns
        -------
        X : pandas.DataFrame or ndarray
            The observations, in the form that `fit` takes.
        states : ndarray of shape (n_samples,)
        """
        check_whole("n_samples", n_samples)
        model, seed = self._model(), draw_seed(self.random_state if random_state is None else random_state)
        rng, chain = np.random.default_rng(seed), model.mechanisms["Z"]
        moves, regressors = chain.log_probabilities(), chain.natural.new_zeros(1, len(self._layout().regressors))
        if covariates is not None:
            drivers, regressors = self._inputs(covariates, n_samples)
            moves = chain.driven(drivers.roll(1, 0))
        thresholds = moves.exp().cumsum(-1)[..., :-1].expand(n_samples, -1, -1).numpy()
        state, states = thresholds.shape[1] - 1, np.empty(n_samples, np.int64)
        for step, uniform in enumerate(rng.random(n_samples)):
            states[step] = state = int(thresholds[step, state].searchsorted(uniform, "right"))
        with seeded(seed):
            parts = [
                emission.family.sample(emission.family.to_mean(table.natural).numpy()[states], rng)
                if isinstance(emission.family, LinearFamily) and not emission.regressors
                else table(*emission.parents(torch.from_numpy(states)[:, None], regressors))
                .sample()
                .view(n_samples, -1)
                .numpy()
                for emission, table in model.emitters()
            ]
        return self._drawn(parts), states

    # The presets override the methods below, which set the form of the data and of the fitted emissions.

    def _families(self) -> dict[str, Family]:
        if not (
            isinstance(self.emissions, Mapping)
            and self.emissions
            and all(isinstance(name, str) for name in self.emissions)
        ):
            raise InputError("HMM needs a family for each column, such as emissions={'rt': otpdag.Normal()}.")
        return {name: checked_family(name, family) for name, family in self.emissions.items()}

    def _layout(self, X: Any = None) -> Layout:
        """The layout that suits X or, without it, the fitted one."""
        if X is not None and self._covariates() and self.transmat is not None:
            raise InputError("transmat fixes the transitions, so no covariate can drive them.")
        if X is None:
            return self._fitted_layout
        return Layout.of_frame(X, self._families(), self._covariates(), self._regressors())

    def _features(self, X: Any, layout: Layout, fitting: bool) -> np.ndarray:
        return layout.features(X)

    def _layout_in_units_of(self, sequences: Sequences) -> Layout:
        """The fitted layout, with units that standardise these steps."""
        return self._layout()

    def _drawn(self, parts: list[np.ndarray]) -> Any:
        return self._layout().frame(parts)

    def _fill(self, model: HiddenMarkovModel) -> None:
        """Give a blank model the fitted emissions."""
        if (fitted := len(self._state["mechanisms.members.1.natural"])) != len(self.startprob_):
            raise InputError(f"startprob_ and transmat_ must have a row for each of the {fitted} fitted states.")
        model.load_state_dict(self._state, strict=False)

    def _take(self, model: HiddenMarkovModel, layout: Layout) -> None:
        """The inverse of `_fill`."""
        self._fitted_layout, chain = layout, model.mechanisms["Z"].natural
        self._keep({name: parameter.detach() for name, parameter in model.named_parameters() if parameter is not chain})

    def _borrow_emissions(self, fitted: Any, problem: ChainProblem) -> None:
        model = problem.model(
            torch.zeros(problem.n_states, problem.sequences.values.shape[1]).double(), torch.tensor(self.transmat_)
        )
        if problem.layout.covariates:
            raise InputError("With covariates, a baseline must return a fitted otpdag.HMM.")
        for emission, table in model.emitters():
            emission.take(table, attribute(fitted, "parameters_", emission.readable(table).shape, emission.name))
        self._take(model, problem.layout)

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        emissions = {name: as_plain_data(family) for name, family in self._families().items()}
        params = {"emissions": emissions, "covariates": self._covariates(), "regressors": self._regressors() or None}
        variables = {"variables": self._layout().described()}
        chain = {"startprob_": self.startprob_, "transmat_": self.transmat_}
        return self._arguments() | params | variables, to_arrays(self._state) | chain

    @classmethod
    def _restored(cls, params: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        variables = [
            {name: Variable(**variable) for name, variable in part.items()} for part in params.pop("variables")
        ]
        families = {name: from_plain_data(name, declared) for name, declared in params["emissions"].items()}
        params["emissions"] = families
        estimator = cls(**params)
        estimator._fitted_layout = Layout.of(families, estimator._regressors(), *variables)
        estimator.startprob_, estimator.transmat_ = arrays.pop("startprob_"), arrays.pop("transmat_")
        estimator._keep(to_tensors(arrays))
        return estimator

    # The presets share the methods below.

    def _keep(self, state: dict[str, Tensor]) -> None:
        self._state = state
        self.parameters_ = {
            reading.node: reading.read() for reading in answers.readings(self._model(), self._layout().covariates)
        }

    def _covariates(self) -> list[str]:
        return _names(self.covariates)

    def _regressors(self) -> dict[str, list[str]]:
        if not isinstance(self.regressors, Mapping | None):
            raise InputError("regressors must name the inputs of each column, such as {'rate': ['lag']}.")
        regressors = {name: _names(names) for name, names in (self.regressors or {}).items()}
        for name, inputs in regressors.items():
            if name not in self._families():
                raise InputError(f"regressors: {unknown('emission', name, self._families())}")
            if hasattr(self._families()[name], "columns"):
                raise InputError(
                    f"The MultivariateNormal {name!r} takes no regressors. Declare a Normal for each of its columns, "
                    "with the earlier ones among the regressors of the later."
                )
            if name in inputs or len(set(inputs)) < len(inputs):
                raise InputError(f"The regressors of {name!r} must be other columns, each named once.")
        return regressors

    def _inputs(self, frame: Any, n_steps: int) -> tuple[Tensor, Tensor]:
        if not (self._layout().covariates or self._layout().regressors):
            raise InputError(f"This {type(self).__name__} has no covariates.")
        covariates, regressors = self._layout().inputs(frame, whole=True)
        if len(covariates) != n_steps:
            raise InputError(f"covariates must have a row for each of the {n_steps} steps, not {len(covariates)}.")
        return torch.tensor(covariates), torch.tensor(regressors)

    def _sequences(self, X: Any, lengths: Any, layout: Layout | None = None) -> Sequences:
        fitting, layout = layout is not None, layout or self._layout()
        values = self._features(X, layout, fitting)
        inputs = layout.inputs(X) if layout.covariates or layout.regressors else ()
        sizes = as_floats([len(values)] if lengths is None else lengths, "lengths")
        check_counts(sizes, "lengths")
        if sizes.ndim != 1 or sizes.sum() != len(values) or not sizes.all():
            raise InputError(
                f"lengths must be positive and add up to the {len(values)} steps of X; they sum to {sizes.sum():g}."
            )
        return Sequences.of(values, sizes, *inputs)

    def _n_states(self) -> int:
        """The number of states, on which all the fitted attributes must agree."""
        shapes = {name: as_floats(getattr(self, name), name).shape for name in self._by_state}
        if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
            listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise InputError(f"These attributes must each have a row for each state, but their shapes are: {listed}.")
        return shapes["startprob_"][0]

    @torch.no_grad()
    def _model(self, layout: Layout | None = None) -> HiddenMarkovModel:
        """Build the model from the fitted attributes, which a user may have changed."""
        check_is_fitted(self)
        n_states, layout = self._n_states(), layout or self._layout()
        chain = torch.vstack(
            [
                _stochastic("transmat_", self.transmat_, n_states, 2),
                _stochastic("startprob_", self.startprob_, n_states, 1),
            ]
        )
        fixed = torch.tensor([self.transmat is not None] * n_states + [self.startprob is not None])
        blank = chain.new_zeros(n_states, sum(emission.width for emission in layout.emissions))
        model = HiddenMarkovModel(
            layout.emissions, blank, chain, fixed, blank[0] + 0.5, self.smoothing, len(layout.covariates)
        )
        self._fill(model)
        for emission, table in model.emitters():
            if not (table.natural.requires_grad or emission.family.support == "reals"):
                table.natural.copy_(with_exact_zeros(table.natural))
        return model

    @torch.no_grad()
    def _total(self, X: Any, lengths: Any = None) -> tuple[float, float]:
        model, sequences = self._model(), self._sequences(X, lengths)
        total = float(smooth(*model.trellis(sequences)).log_likelihood) + model.log_base(sequences)
        return total, len(sequences.values)

    def _mechanisms(self) -> list[nn.Module]:
        return list(self._model().mechanisms.members)

    def _likelihood(self, X: Any = None, lengths: Any = None) -> Likelihood:
        if X is None:
            sequences = self._training.layout.in_users_units(self._training.sequences)
        else:
            sequences = self._sequences(X, lengths)
        layout = self._layout_in_units_of(sequences)
        return answers.likelihood(self._model(layout), sequences, layout, self.smoothing)

    def _problem(self, seed: int, *data: Any) -> ChainProblem:
        check_whole("n_components", self.n_components)
        X, lengths, validation = data
        layout, n_states = self._layout(X), self.n_components
        sequences = self._sequences(X, lengths, layout)
        n_steps, width = sequences.values.shape
        check_size("n_components", n_states, n_states * max(n_states, n_steps))
        pairs = n_states**2 * (25 + 15 * n_steps * bool(layout.covariates) + min(n_steps, 1000))
        check_memory(
            f"n_components={n_states}, on {n_steps:,} steps,", 8 * (pairs + n_steps * (6 * n_states + 4 * width))
        )
        if not sequences.seen.any():
            raise InputError("Every value of X is missing (NaN).")
        seen = sequences.seen.any(0).split([emission.width for emission in layout.emissions])
        pairs_seen = (
            pair
            for emission, part in zip(layout.emissions, seen, strict=True)
            for pair in zip(layout.names or emission.columns, part, strict=False)
        )
        if blank := [str(name) for name, shown in pairs_seen if not shown]:
            warnings.warn(
                f"These columns are wholly blank, so they have no estimate: {', '.join(blank)}.", stacklevel=4
            )
        held_out = (
            None if validation is None else layout.standardised(self._sequences(validation[0], validation[1], layout))
        )
        fixed = (
            None if given is None else _stochastic(name, given, n_states, n_axes)
            for name, given, n_axes in (("transmat", self.transmat, 2), ("startprob", self.startprob, 1))
        )
        return ChainProblem(
            layout.standardised(sequences), layout, n_states, seed, held_out, self._checked_smoothing(), *fixed
        )

    def _adopt(self, module: Any) -> None:
        model = module.model.in_users_units()
        self._take_chain(
            module.problem, *(as_array(log_probabilities.exp()) for log_probabilities in model.log_chain())
        )
        self._take(model, module.problem.layout)

    def _take_chain(self, problem: ChainProblem, start: np.ndarray, transitions: np.ndarray) -> None:
        self._training, self._errors = problem, None
        self.startprob_ = start if problem.startprob is None else as_array(problem.startprob)
        self.transmat_ = transitions if problem.transmat is None else as_array(problem.transmat)

    def _baseline_arguments(self, problem: ChainProblem, *data: Any) -> dict[str, Any]:
        fixed = {
            name: as_array(value) for name in ("transmat", "startprob") if (value := getattr(problem, name)) is not None
        }
        return {"X": data[0], "lengths": problem.sequences.lengths.numpy(), "n_components": problem.n_states, **fixed}

    def _borrow(self, fitted: Any, problem: ChainProblem) -> None:
        size = problem.n_states
        start, transitions = attribute(fitted, "startprob_", (size,)), attribute(fitted, "transmat_", (size, size))
        self._take_chain(problem, start, transitions)
        self._borrow_emissions(fitted, problem)


def _names(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else list(() if given is None else given)


def _stochastic(name: str, given: Any, n_states: int, n_axes: int) -> Tensor:
    values, shape = as_floats(given, name), (n_states,) * n_axes
    if values.shape != shape or not ((values >= 0).all() and np.allclose(values.sum(-1), 1)):
        raise InputError(f"{name} must have shape {shape}, no negative entries, and rows that sum to 1.")
    return torch.tensor(values)
