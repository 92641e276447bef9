"""The public hidden Markov models."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from otpdag.baselines.hmm import MAP, BaumWelch
from otpdag.errors import InputError, check_whole
from otpdag.estimators.base import Estimator, check_size, draw_seed
from otpdag.estimators.checks import as_floats, check_counts
from otpdag.models.hmm import recursions
from otpdag.models.hmm.chain import Start
from otpdag.models.hmm.emissions import BernoulliEmission, Emission, PoissonEmission, sticky_concentration
from otpdag.models.hmm.otp import CoupledHMM
from otpdag.models.hmm.paper import PaperHMM
from otpdag.models.hmm.presets import BERNOULLI_PRESETS, POISSON_PRESETS
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth
from otpdag.models.hmm.starts import random_means, starting_means
from otpdag.models.settings import Settings
from otpdag.training.batches import Batches
from otpdag.training.learner import Learner
from otpdag.training.otp import OTPModule
from otpdag.training.windows import WindowsFirst


@dataclass(eq=False, repr=False)
class _HMM(Estimator):
    n_components: int = 4
    _: KW_ONLY
    transmat: Any = None
    startprob: Any = None

    _emission: ClassVar[Emission]
    _means: ClassVar[str]

    def fit(self, X: Any, lengths: Any = None, *, validation: tuple[Any, Any] | None = None) -> Self:
        """`validation` is an (X, lengths) pair on which `map` stops early; other methods ignore it."""
        return self._fit(X, lengths, validation)

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The most probable path of states (Viterbi)."""
        return recursions.viterbi(*self._trellis(self._sequences(X, lengths))).numpy()

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """P(state | its whole sequence), (steps, states)."""
        return smooth(*self._trellis(self._sequences(X, lengths))).states.numpy()

    def score(self, X: Any, lengths: Any = None) -> float:
        """The total log-likelihood."""
        sequences = self._sequences(X, lengths)
        return float(recursions.log_likelihood(*self._trellis(sequences)).sum() + self._emission.log_base(sequences))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """One sequence (steps, features) and its states."""
        check_is_fitted(self)
        check_whole("n_samples", n_samples)
        rng = np.random.default_rng(draw_seed(self.random_state if random_state is None else random_state))
        thresholds = np.vstack([self.transmat_, self.startprob_]).cumsum(1)[:, :-1]
        state, states = len(thresholds) - 1, np.empty(n_samples, np.int64)
        for step, uniform in enumerate(rng.random(n_samples)):
            states[step] = state = int(thresholds[state].searchsorted(uniform, "right"))
        return self._emission.sample(np.asarray(getattr(self, self._means))[states], rng), states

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
        log_kernel = self._emission.log_kernel(self._emission.to_natural(means), sequences)
        return log_start, log_transition, log_kernel, sequences.lengths

    def _learner(self, settings: Settings, seed: int, *data: Any) -> Learner:
        check_whole("n_components", self.n_components)
        X, lengths, validation = data
        sequences, n_states, emission = self._sequences(X, lengths), self.n_components, self._emission
        check_size("n_components", n_states, n_states * max(n_states, len(sequences.values)))
        if not sequences.seen.any():
            raise InputError("Every value of X is missing (NaN).")
        if self.method == "otp_paper":
            model = PaperHMM(emission, self._paper_start(sequences), sequences, settings.tau or 0)
            return OTPModule([model], Batches(sequences, settings.batch_size, seed), settings)
        rng, starts = np.random.default_rng(seed), []
        for index in range(settings.n_init or 1):
            window = emission.start_windows[index % len(emission.start_windows)]
            means, transitions = (
                random_means(sequences, n_states, rng)
                if settings.init == "random"
                else starting_means(emission, sequences, n_states, rng, window)
            )
            starts.append(CoupledHMM(emission, self._start_at(emission.to_natural(means), transitions), sequences))
        if self.method == "otp":
            sampled_steps = min(2 * settings.race_steps, (settings.max_steps or 0) // 2)
            return OTPModule(starts, WindowsFirst(sequences, sampled_steps, seed), settings)
        if self.method == "batch_em":
            return BaumWelch(starts, Batches(sequences, None, seed), settings)
        learner = MAP(starts, Batches(sequences, None, seed), settings)
        learner.validation = None if validation is None else self._sequences(*validation)
        return learner

    def _start_at(self, natural: Tensor, transitions: Tensor, fixed: tuple[bool, bool] = (False, False)) -> Start:
        """`fixed` holds the transitions and the start even where the user gave none."""
        n_states = self.n_components
        start = torch.full((1, n_states), 1 / n_states, dtype=torch.float64)
        if self.transmat is not None:
            transitions = _stochastic("transmat", self.transmat, (n_states, n_states))
        if self.startprob is not None:
            start = _stochastic("startprob", self.startprob, (n_states,)).unsqueeze(0)
        rows = [fixed[0] or self.transmat is not None] * n_states + [fixed[1] or self.startprob is not None]
        return Start(torch.cat([transitions, start]), torch.tensor(rows), natural)

    def _paper_start(self, sequences: Sequences) -> Start:
        """The paper learns no chain. For notes it draws one from the prior; for counts ours is learned."""
        natural = self._emission.paper_start((self.n_components, sequences.values.shape[1]))
        concentration = sticky_concentration(self.n_components)
        if isinstance(self._emission, BernoulliEmission):
            return self._start_at(natural, torch.distributions.Dirichlet(concentration).sample(), (True, True))
        return self._start_at(natural, concentration / concentration.sum(-1, keepdim=True), (False, True))

    def _adopt(self, model: Any) -> None:
        start, transition = (each.exp().cpu().numpy() for each in model.log_chain())
        self.startprob_ = start if self.startprob is None else as_floats(self.startprob, "startprob")
        self.transmat_ = transition if self.transmat is None else as_floats(self.transmat, "transmat")
        table = model.mechanisms["X"]
        setattr(self, self._means, table.to_mean(table.natural.double()).cpu().numpy())


class PoissonHMM(_HMM):
    """A hidden Markov model of counts (steps, features). NaN is a missing value.

    method: "otp", "otp_paper", "map" or "batch_em".
    transmat, startprob: held fixed where given, and learned otherwise.

    After `fit`: `lambdas_` (states, features), `transmat_` and `startprob_`.
    """

    lambdas_: np.ndarray
    _emission, _means, _arrays = PoissonEmission(), "lambdas_", ("startprob_", "transmat_", "lambdas_")

    def _presets(self) -> Mapping[str, Settings]:
        return POISSON_PRESETS


class BernoulliHMM(_HMM):
    """A hidden Markov model of bits (steps, features), such as a piano roll; otherwise as `PoissonHMM`.

    After `fit`: `probs_` (states, features), `transmat_` and `startprob_`.
    """

    probs_: np.ndarray
    _emission, _means, _arrays = BernoulliEmission(), "probs_", ("startprob_", "transmat_", "probs_")

    def _presets(self) -> Mapping[str, Settings]:
        return BERNOULLI_PRESETS

    def _check_values(self, values: np.ndarray) -> None:
        other = values[~(np.isin(values, (0, 1)) | np.isnan(values))]
        if other.size:
            raise InputError(f"X must be binary (0, 1, or NaN for missing), but it holds {other[0]:g}.")


def _stochastic(name: str, given: Any, shape: tuple[int, ...]) -> Tensor:
    values = as_floats(given, name)
    if values.shape != shape or not ((values >= 0).all() and np.allclose(values.sum(-1), 1)):
        raise InputError(f"{name} must have shape {shape}, no negative entries, and rows that sum to 1.")
    return torch.tensor(values)
