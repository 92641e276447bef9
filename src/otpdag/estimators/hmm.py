"""The public hidden Markov models."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from otpdag.errors import InputError, check_whole
from otpdag.estimators.base import Estimator, check_size, draw_seed
from otpdag.estimators.checks import as_floats, check_counts
from otpdag.families import Bernoulli, Poisson
from otpdag.families.base import LinearFamily
from otpdag.models.hmm import recursions
from otpdag.models.hmm.problem import ChainProblem
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner


@dataclass(eq=False, repr=False)
class _HMM(Estimator):
    n_components: int = 4
    _: KW_ONLY
    transmat: Any = None
    startprob: Any = None

    startprob_: ClassVar[np.ndarray]
    transmat_: ClassVar[np.ndarray]
    _family: ClassVar[LinearFamily]

    def fit(self, X: Any, lengths: Any = None, *, validation: tuple[Any, Any] | None = None) -> Self:
        """`validation` is an (X, lengths) pair on which `map` stops early; other methods ignore it."""
        return self._fit(X, lengths, validation)

    def prepare(
        self, X: Any, lengths: Any = None, *, validation: tuple[Any, Any] | None = None
    ) -> tuple[Learner, Batches]:
        """A LightningModule and its DataModule, for your own Trainer. Give the trained module to `adopt`."""
        return self._prepare(X, lengths, validation)

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The most probable path of states (Viterbi)."""
        return recursions.viterbi(*self._trellis(self._sequences(X, lengths))).numpy()

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """P(state | its whole sequence), (steps, states)."""
        return smooth(*self._trellis(self._sequences(X, lengths))).states.numpy()

    def score(self, X: Any, lengths: Any = None) -> float:
        """The total log-likelihood."""
        sequences = self._sequences(X, lengths)
        return float(
            recursions.log_likelihood(*self._trellis(sequences)).sum() + self._family.log_base(sequences.values)
        )

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """One sequence (steps, features) and its states."""
        check_is_fitted(self)
        check_whole("n_samples", n_samples)
        rng = np.random.default_rng(draw_seed(self.random_state if random_state is None else random_state))
        thresholds = np.vstack([self.transmat_, self.startprob_]).cumsum(1)[:, :-1]
        state, states = len(thresholds) - 1, np.empty(n_samples, np.int64)
        for step, uniform in enumerate(rng.random(n_samples)):
            states[step] = state = int(thresholds[state].searchsorted(uniform, "right"))
        return self._family.sample(np.asarray(getattr(self, self._arrays[-1]))[states], rng), states

    def _check_values(self, values: np.ndarray) -> None:
        check_counts(values, "Counts", allow_missing=True)

    def _sequences(self, X: Any, lengths: Any) -> Sequences:
        values = as_floats(X, "X")
        if values.ndim not in (1, 2) or values.size == 0:
            raise InputError(f"X must have shape (steps, features), neither 0; got {values.shape}.")
        self._check_values(values)
        sizes = as_floats([len(values)] if lengths is None else lengths, "lengths")
        check_counts(sizes, "lengths")
        if sizes.ndim != 1 or sizes.sum() != len(values) or not sizes.all():
            raise InputError(
                f"lengths must be positive and add up to the {len(values)} steps of X; they sum to {sizes.sum():g}."
            )
        return Sequences.of(values.reshape(len(values), -1), sizes)

    def _trellis(self, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        check_is_fitted(self)
        start, transition, means = (torch.tensor(as_floats(getattr(self, name), name)) for name in self._arrays)
        if sequences.values.shape[1] != means.shape[1]:
            raise InputError(f"X has {sequences.values.shape[1]} features, but the model has {means.shape[1]}.")
        log_start, log_transition = (each.log().clamp_min(recursions.LOG_ZERO) for each in (start, transition))
        log_kernel = self._family.log_kernel(sequences.values, sequences.seen, self._family.to_natural(means))
        return log_start, log_transition, log_kernel, sequences.lengths

    def _problem(self, seed: int, *data: Any) -> ChainProblem:
        check_whole("n_components", self.n_components)
        X, lengths, validation = data
        sequences, n_states = self._sequences(X, lengths), self.n_components
        check_size("n_components", n_states, n_states * max(n_states, len(sequences.values)))
        if not sequences.seen.any():
            raise InputError("Every value of X is missing (NaN).")
        held_out = None if validation is None else self._sequences(*validation)
        fixed = (
            _stochastic("transmat", self.transmat, n_states, 2),
            _stochastic("startprob", self.startprob, n_states, 1),
        )
        return ChainProblem(self._task(), sequences, self._family, n_states, seed, held_out, *fixed)

    def _adopt(self, module: Any) -> None:
        super()._adopt(module)
        for name in ("startprob", "transmat"):
            if getattr(self, name) is not None:
                setattr(self, f"{name}_", as_floats(getattr(self, name), name))


class PoissonHMM(_HMM):
    """A hidden Markov model of counts (steps, features). NaN is a missing value.

    method: "otp", "otp_amortised", "otp_paper", "map" or "batch_em".
    transmat, startprob: held fixed where given, and learned otherwise.

    After `fit`: `lambdas_` (states, features), `transmat_` and `startprob_`.
    """

    lambdas_: np.ndarray
    _family, _arrays = Poisson(), ("startprob_", "transmat_", "lambdas_")

    def _task(self) -> str:
        return "poisson"


class BernoulliHMM(_HMM):
    """A hidden Markov model of bits (steps, features), such as a piano roll; otherwise as `PoissonHMM`.

    After `fit`: `probs_` (states, features), `transmat_` and `startprob_`.
    """

    probs_: np.ndarray
    _family, _arrays = Bernoulli(), ("startprob_", "transmat_", "probs_")

    def _task(self) -> str:
        return "chorales"

    def _check_values(self, values: np.ndarray) -> None:
        other = values[~(np.isin(values, (0, 1)) | np.isnan(values))]
        if other.size:
            raise InputError(f"X must be binary (0, 1, or NaN for missing), but it holds {other[0]:g}.")


def _stochastic(name: str, given: Any, n_states: int, n_axes: int) -> Tensor | None:
    if given is None:
        return None
    values, shape = as_floats(given, name), (n_states,) * n_axes
    if values.shape != shape or not ((values >= 0).all() and np.allclose(values.sum(-1), 1)):
        raise InputError(f"{name} must have shape {shape}, no negative entries, and rows that sum to 1.")
    return torch.tensor(values)
