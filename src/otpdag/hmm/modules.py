"""The LightningModules that train hidden Markov models, and the sanity checks on their fits."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import torch

from otpdag.core.families.base import Variable
from otpdag.core.networks import build_network
from otpdag.fit.algorithm import TransportModule
from otpdag.fit.batches import Batches
from otpdag.fit.learner import Learner
from otpdag.fit.sanity_checks import failures, independent_log_likelihood
from otpdag.fit.settings import Settings
from otpdag.hmm.model import HiddenMarkovModel
from otpdag.hmm.paper import StepMap, chorale_start, poisson_start
from otpdag.hmm.problem import ChainProblem
from otpdag.hmm.sequences import Sequences
from otpdag.hmm.smoothing import smooth

# A longer series is not compared with independent columns, since their grid search takes 40 numbers for each step.
_MOST_STEPS = 200_000


class ChainLearner(Learner):
    state_sizes: torch.Tensor  # the expected number of steps in each state, which `doubts` finds in the same pass

    def __init__(self, starts: Sequence[Any], *args: Any) -> None:
        super().__init__(starts, *args)
        self._as_started = tuple(map(deepcopy, starts))

    @torch.no_grad()
    def fit_warnings(self) -> list[str]:
        """Compare the fit with its start and with independent columns. `otp_paper` is reported as it is."""
        sequences, n_steps = self.problem.sequences, len(self.problem.sequences.values)
        fitted, self.state_sizes = _assessed(deepcopy(self.model).cpu().double(), sequences)
        if self.settings.reading:
            return []
        start, _ = _assessed(self._as_started[self.leader], sequences)
        return failures(fitted, start, _independent(self.model, sequences) if n_steps <= _MOST_STEPS else None)

    def scores(self, data: Sequences) -> dict[str, float]:
        total = self.model.log_likelihood(data.to(self.device)).cpu() + self.model.log_base(data)
        return {"nats": -float(total) / len(data.values)}


class HMMModule(TransportModule, ChainLearner):
    """Trains an HMM with any emissions."""

    @classmethod
    def as_published(cls, problem: ChainProblem, settings: Settings) -> Self:
        """The paper has no such chain. This is its Poisson recipe, from a start in the data's range."""
        batches = Batches(problem, problem.sequences, None)
        return cls(problem.starts(1, "data"), batches, settings, [_step_map(problem, settings)])


class PoissonHMMModule(TransportModule, ChainLearner):
    """Section 4.2, segmentation: Table 3 and Figure 5a."""

    @classmethod
    def as_published(cls, problem: ChainProblem, settings: Settings) -> Self:
        """Log-rates start at N(4, 1), and every step takes the whole series."""
        batches = Batches(problem, problem.sequences, None)
        return cls([poisson_start(problem)], batches, settings, [_step_map(problem, settings)])


class ChoraleHMMModule(TransportModule, ChainLearner):
    """Section 4.2, polyphonic music: Figure 5b."""

    @classmethod
    def as_published(cls, problem: ChainProblem, settings: Settings) -> Self:
        """Batches of chorales, whose cost is averaged as if each were padded to the longest."""
        backward_map = _step_map(problem, settings, int(problem.sequences.lengths.max()))
        batches = Batches(problem, problem.sequences, settings.batch_size)
        return cls([chorale_start(problem)], batches, settings, [backward_map])


def _assessed(model: HiddenMarkovModel, sequences: Sequences) -> tuple[float, torch.Tensor]:
    """The log-likelihood per step, and the expected number of steps in each state."""
    posterior = smooth(*model.trellis(sequences))
    total = float(posterior.log_likelihood) + model.log_base(sequences)
    return total / len(sequences.values), posterior.states.sum(0)


def _independent(model: HiddenMarkovModel, sequences: Sequences) -> float | None:
    """The log-likelihood per step of independent columns. None if frozen values may rightly make the HMM worse."""
    if not all(parameter.requires_grad for _, table in model.emitters() for parameter in table.parameters()):
        return None
    total = 0.0
    for _, emission, values, seen in model.parts(sequences):
        entries = values.where(seen > 0, torch.nan)
        if emission.family.support == "labels":
            entries = entries @ torch.arange(emission.width, dtype=entries.dtype).unsqueeze(1)
        for column in entries.T:
            discrete = emission.family.support in ("labels", "bits")
            variable = Variable(range(max(2, emission.width))) if discrete else Variable.of_numbers(column.numpy())
            total += independent_log_likelihood(emission.family, variable, column)
    return total / len(sequences.values)


def _step_map(problem: ChainProblem, settings: Settings, padded_length: int | None = None) -> StepMap:
    network = build_network(settings.part("backward"), problem.sequences.values.shape[1], problem.n_states)
    return StepMap(network, settings.tau or 0, padded_length)
