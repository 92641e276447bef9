"""Hidden Markov models with one family for all the columns of an array, and with hmmlearn's attribute names."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from otpdag.core.families import Bernoulli, Categorical, Family, MultivariateNormal, Normal, Poisson
from otpdag.core.families.base import Variable
from otpdag.core.families.multivariate_normal import TiedNormal, cholesky_factor, stored_factor
from otpdag.core.families.normal import SphericalNormal
from otpdag.core.families.table import with_exact_zeros
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.checks import as_floats, check_counts, column_names, matched_by_name
from otpdag.fit.estimator import Estimator, check_size, documented
from otpdag.fit.external import attribute
from otpdag.fit.learner import as_array
from otpdag.hmm.emissions import Emission
from otpdag.hmm.estimator import HMM
from otpdag.hmm.layout import Layout
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.problem import ChainProblem
from otpdag.hmm.sequences import Sequences

_COVARIANCES = {"diag": Normal(), "full": MultivariateNormal(), "spherical": SphericalNormal(), "tied": TiedNormal()}


@dataclass(eq=False, repr=False)
class Preset(HMM):
    """An `HMM` of an array (steps, features). The third name in `_arrays` is the attribute with the states' means."""

    emissions: ClassVar = None  # type: ignore[misc]
    covariates: ClassVar = ()  # type: ignore[misc]
    regressors: ClassVar = None  # type: ignore[misc]
    _family: ClassVar[Family]

    _stored = Estimator._stored
    _restored = vars(Estimator)["_restored"]

    def _families(self) -> dict[str, Family]:
        return {"emission": self._family}

    def _check_values(self, values: np.ndarray) -> None:
        check_counts(values, "Counts", allow_missing=True)

    def _variables(self, values: np.ndarray | None) -> list[Variable]:
        """Describe each feature of these values or, without any, of the fitted model."""
        return [Variable()] * (self._means() if values is None else values).shape[1]

    @property
    def _by_state(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._arrays[:3]

    def _means(self) -> np.ndarray:
        """The states' means, after checking them. They are NaN for a column that was blank in training."""
        name, family, columns = self._arrays[2], self._family, getattr(self, "feature_names_in_", None)
        means, labelled = as_floats(getattr(self, name), name), family.support == "labels"
        width = None if columns is None or labelled else len(columns)
        if means.ndim != 2 or not means.size or width not in (None, means.shape[1]):
            raise InputError(f"{name} must have shape (states, {width or 'features'}), not {means.shape}.")
        low, high = (0, 1) if family.link == "logit" else family.limits
        if (wrong := np.isinf(means) | (means < low) | (means > high)).any():
            raise InputError(f"{name} must be finite, and lie in [{low:g}, {high:g}]; it holds {means[wrong][0]:g}.")
        if (np.isnan(means) != np.isnan(means[0])).any():
            raise InputError(f"{name} may hold NaN only for a feature that it leaves out in every state.")
        if labelled and not np.allclose(means.sum(1), 1):
            raise InputError(f"The rows of {name} must sum to 1.")
        return means

    def _values(self, X: Any) -> np.ndarray:
        values = as_floats(X, "X")
        if values.ndim not in (1, 2) or values.size == 0:
            raise InputError(f"X must have shape (steps, features), neither 0; got {values.shape}.")
        self._check_values(values)
        return values.reshape(len(values), -1)

    def _layout(self, X: Any = None) -> Layout:
        names = getattr(self, "feature_names_in_", None) if X is None else column_names(X)
        variables = self._variables(None if X is None else self._values(X))
        emission = Emission("emission", self._families()["emission"], range(len(variables)), variables)
        return Layout([emission], names=None if names is None else list(names))

    def _features(self, X: Any, layout: Layout, fitting: bool) -> np.ndarray:
        values, (emission,) = self._values(matched_by_name(X, layout.names)), layout.emissions
        if values.shape[1] != len(emission.columns):
            shape = "" if fitting else f": {self._arrays[2]} has shape {self._means().shape}"
            raise InputError(f"X has {values.shape[1]} features, but the model has {len(emission.columns)}{shape}.")
        if emission.family.support == "labels" and (largest := np.nan_to_num(values).max()) >= emission.width:
            raise InputError(
                f"X holds the symbol {largest:g}, but emissionprob_ has {emission.width}. Set n_features, and fit."
            )
        features = emission.features(values)
        return features if fitting else np.where(np.isnan(self._means()[0]), np.nan, features)

    def _drawn(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0]

    def _fill(self, model: HiddenMarkovModel) -> None:
        table, means = model.mechanisms["X"], torch.tensor(self._means()).nan_to_num(0.5)
        natural = table.family.to_natural(means)
        certain = ((means == 0) | (means == 1)) & (table.family.support != "reals")
        table.natural.copy_(natural.where(~certain, with_exact_zeros(natural)))

    def _take(self, model: HiddenMarkovModel, layout: Layout) -> None:
        table = model.mechanisms["X"]
        self._keep_means(as_array(table.family.to_mean(table.natural)), layout)

    def _keep_means(self, means: np.ndarray, layout: Layout) -> None:
        setattr(self, self._arrays[2], np.where(self._training.sequences.seen.any(0).numpy(), means, np.nan))
        self._set_or_drop({"feature_names_in_": layout.names and np.array(layout.names, object)})

    def _baseline_arguments(self, problem: ChainProblem, *data: Any) -> dict[str, Any]:
        values = self._values(data[0])
        whole = self._family.support == "labels" and not np.isnan(values).any()
        return super()._baseline_arguments(problem, values.astype(int) if whole else values)

    def _borrow_emissions(self, fitted: Any, problem: ChainProblem) -> None:
        shape = problem.n_states, problem.layout.emissions[0].width
        self._keep_means(attribute(fitted, self._arrays[2], shape), problem.layout)


@documented
class PoissonHMM(Preset):
    """A hidden Markov model of counts, in an array of shape (steps, features). NaN is a missing value.

    Attributes
    ----------
    lambdas_ : ndarray of shape (states, features)
        The rates.
    startprob_ : ndarray of shape (states,)
        The probabilities of the first state.
    transmat_ : ndarray of shape (states, states)
        The transition probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import PoissonHMM
    >>> counts = np.random.default_rng(0).poisson(np.repeat([3, 20, 3, 20], 50))
    >>> model = PoissonHMM(2, random_state=0).fit(counts)
    >>> np.sort(model.lambdas_.ravel()).round()
    array([ 3., 20.])
    """

    lambdas_: np.ndarray
    _family, _arrays = Poisson(), ("startprob_", "transmat_", "lambdas_")


@documented
class BernoulliHMM(Preset):
    """A hidden Markov model of a binary array (steps, features), such as a piano roll. NaN is a missing value.

    Attributes
    ----------
    probs_ : ndarray of shape (states, features)
        The probability that each feature is 1.
    startprob_ : ndarray of shape (states,)
        The probabilities of the first state.
    transmat_ : ndarray of shape (states, states)
        The transition probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import BernoulliHMM
    >>> notes = np.repeat([[1, 1, 0], [0, 1, 1]], 30, axis=0)
    >>> model = BernoulliHMM(2, random_state=0).fit(notes)
    >>> model.probs_[model.predict(notes)[0]].round(1)
    array([1., 1., 0.])
    """

    probs_: np.ndarray
    _family, _arrays = Bernoulli(), ("startprob_", "transmat_", "probs_")

    def _check_values(self, values: np.ndarray) -> None:
        other = values[~(np.isin(values, (0, 1)) | np.isnan(values))]
        if other.size:
            raise InputError(f"X must be binary (0, 1, or NaN for missing), but it holds {other[0]:g}.")


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(Preset):
    """A hidden Markov model of one column of symbols 0, 1, 2 and so on. NaN is a missing value.

    Parameters
    ----------
    n_features : int, optional
        The number of symbols. By default it is one more than the largest in X.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (states, symbols)
        The probability of each symbol.
    startprob_ : ndarray of shape (states,)
        The probabilities of the first state.
    transmat_ : ndarray of shape (states, states)
        The transition probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import CategoricalHMM
    >>> symbols = np.tile([0] * 10 + [1] * 5 + [2] * 5, 5)
    >>> model = CategoricalHMM(3, random_state=0).fit(symbols)
    >>> model.emissionprob_[model.predict(symbols)[0]].round(1)
    array([1., 0., 0.])
    """

    n_features: int | None = None

    emissionprob_: ClassVar[np.ndarray]
    _family, _arrays = Categorical(), ("startprob_", "transmat_", "emissionprob_")

    def _variables(self, values: np.ndarray | None) -> list[Variable]:
        if values is None:
            return [Variable(range(self._means().shape[1]))]
        size = int(np.nan_to_num(values).max()) + 1 if self.n_features is None else self.n_features
        check_whole("n_features", size)
        check_size("n_features", size, size * len(values))
        return [Variable(range(size))]


@documented
@dataclass(eq=False, repr=False)
class GaussianHMM(Preset):
    """A hidden Markov model of real numbers, in an array of shape (steps, features). NaN is a missing value.

    Parameters
    ----------
    covariance_type : {"diag", "full", "spherical", "tied"}, default="diag"
        Each state has a diagonal covariance, a full one, or one variance for all features. With "tied", all states
        share one full covariance.

    Attributes
    ----------
    means_ : ndarray of shape (states, features)
        The means.
    covars_ : ndarray of shape (states, features, features)
        The covariances, as full matrices whatever their type.
    startprob_ : ndarray of shape (states,)
        The probabilities of the first state.
    transmat_ : ndarray of shape (states, states)
        The transition probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from otpdag import GaussianHMM
    >>> values = np.random.default_rng(0).normal(np.repeat([2, 7, 2, 7], 50))
    >>> model = GaussianHMM(2, random_state=0).fit(values)
    >>> np.sort(model.means_.ravel()).round()
    array([2., 7.])
    """

    covariance_type: str = "diag"

    means_: ClassVar[np.ndarray]
    covars_: ClassVar[np.ndarray]
    _family, _arrays = Normal(), ("startprob_", "transmat_", "means_", "covars_")

    def _families(self) -> dict[str, Family]:
        if self.covariance_type not in _COVARIANCES:
            raise unknown("covariance_type", self.covariance_type, _COVARIANCES)
        return {"emission": _COVARIANCES[self.covariance_type]}

    def _check_values(self, values: np.ndarray) -> None:
        if np.isinf(values).any():
            raise InputError("X must hold finite numbers, or NaN for missing, but it holds an infinite one.")

    def _variables(self, values: np.ndarray | None) -> list[Variable]:
        variables = super()._variables(None) if values is None else [*map(Variable.of_numbers, values.T)]
        if self.covariance_type == "spherical":  # it stays spherical only if all the features share a unit
            return [replace(variable, scale=max(other.scale for other in variables)) for variable in variables]
        return variables

    def _layout_in_units_of(self, sequences: Sequences) -> Layout:
        layout, values = self._layout(), sequences.values.where(sequences.seen > 0, torch.nan).numpy()
        return replace(layout, emissions=[replace(layout.emissions[0], variables=self._variables(values))])

    def _fill(self, model: HiddenMarkovModel) -> None:
        super()._fill(model)
        table = model.mechanisms["X"]
        roots = self._cholesky_factors(*table.natural.shape)
        if isinstance(table.family, MultivariateNormal):
            table.root.copy_(stored_factor(roots[: len(table.root)]))
        else:
            table.log_scale.copy_(roots.diagonal(0, 1, 2)[:, : table.log_scale.shape[1]].log())

    def _cholesky_factors(self, n_states: int, width: int) -> torch.Tensor:
        """The Cholesky factor of each state's covariance. `covars_` may also have been set in hmmlearn's shape."""
        kind, given = self.covariance_type, torch.tensor(as_floats(self.covars_, "covars_"))
        whole, diagonal = (n_states, width, width), kind in ("diag", "spherical")
        shapes = [whole, *{"full": [], "tied": [(width, width)]}.get(kind, [(n_states, width)])]
        shapes += [(n_states,), (n_states, 1)] * (kind == "spherical" or (diagonal and width == 1))
        if given.shape not in shapes:
            allowed = " or ".join(map(str, dict.fromkeys(shapes)))
            raise InputError(
                f"covars_ has shape {tuple(given.shape)}, but with means_ of shape {(n_states, width)} and "
                f"covariance_type={kind!r} it must have shape {allowed}."
            )
        if diagonal and given.ndim < 3:
            given = given.view(n_states, -1).expand(-1, width).diag_embed()
        given = given.expand(whole)
        variances = given.diagonal(0, 1, 2)
        form, description = {
            "full": (given.mT, "symmetric"),
            "tied": (given[:1].mT, "symmetric, and the same in every state"),
            "diag": (variances.diag_embed(), "diagonal"),
            "spherical": (variances[:, :1].expand(-1, width).diag_embed(), "diagonal, with one variance for a state"),
        }[kind]
        roots, failed = torch.linalg.cholesky_ex(given)
        if (
            failed.any()
            or not ((given - form).abs() <= 1e-6 * (variances[:, None] * variances[..., None]).sqrt()).all()
        ):
            raise InputError(f"Under covariance_type={kind!r}, covars_ must be positive definite and {description}.")
        return roots

    def _take(self, model: HiddenMarkovModel, layout: Layout) -> None:
        super()._take(model, layout)
        table = model.mechanisms["X"]
        (spread,) = table.extras
        root = cholesky_factor(spread) if isinstance(table.family, MultivariateNormal) else spread.exp().diag_embed()
        self.covars_ = as_array(root @ root.mT)  # type: ignore[misc]

    def _borrow_emissions(self, fitted: Any, problem: ChainProblem) -> None:
        super()._borrow_emissions(fitted, problem)
        self.covars_ = attribute(fitted, "covars_", (*self.means_.shape, self.means_.shape[1]))  # type: ignore[misc]
