"""Likelihood baselines for HMMs: Baum–Welch (Baum et al. 1970), and maximum a posteriori estimation by gradient."""

from abc import abstractmethod

import torch.nn.functional as F
from torch import Tensor
from torch.distributions import LogNormal

from otpdag.core.ranks import mean_over_ranks
from otpdag.fit.em import EMModule
from otpdag.hmm.model import sticky_concentration
from otpdag.hmm.modules import ChainLearner
from otpdag.hmm.sequences import Sequences

# Early stopping: `map` ends when `_PATIENCE` validations in a row gain under `_LEAST_GAIN` nats a step. Each validation
# costs a forward pass, and more patience costs steps after the best one.
_STEPS_BETWEEN_VALIDATIONS, _LEAST_GAIN, _PATIENCE = 10, 1e-3, 3


class BaumWelchModule(EMModule, ChainLearner):
    """EM, with the same starts, multi-start selection and smoothing as `otp`."""

    algorithm = "Baum–Welch"


class MAPModule(ChainLearner):
    """Adam on the exact marginal likelihood plus the paper's priors (Appendix C.2).

    With validation sequences, it stops once their likelihood has not risen for 30 steps.
    """

    algorithm = "the log posterior"

    @abstractmethod
    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor: ...

    def terms(self, start: int, batch: Sequences) -> dict[str, Tensor]:
        model = self.start(start)
        misfit = -model.log_likelihood(batch) / len(batch.values)
        log_prior = self.log_prior(model.mechanisms["X"].natural, model.log_chain()[1].clamp_min(-100))
        return {"loss": misfit - log_prior / len(self.batches.data.values)}

    def has_converged(self) -> bool:
        if self.batches.validation is None:
            return super().has_converged()
        if self.progress.step % _STEPS_BETWEEN_VALIDATIONS:
            return False
        validation = self.batches.validation.to(self.device)
        history = self.progress.notes.setdefault("validation", [])
        history.append(float(mean_over_ranks(self.model.log_likelihood(validation))) / len(validation.values))
        earlier = history[:-_PATIENCE]
        return bool(earlier) and max(history[-_PATIENCE:]) < max(earlier) + _LEAST_GAIN


class PoissonMAPModule(MAPModule):
    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor:
        five = natural.new_full((), 5.0)
        return LogNormal(five, five, validate_args=False).log_prob(natural.exp()).sum()


class ChoraleMAPModule(MAPModule):
    def log_prior(self, natural: Tensor, log_transition: Tensor) -> Tensor:
        """Beta(0.1, 0.9) and Dirichlet as densities over logits; on the simplex they have no maximum."""
        notes = 0.1 * F.logsigmoid(natural) + 0.9 * F.logsigmoid(-natural)
        return notes.sum() + (sticky_concentration(len(natural), natural.device) * log_transition).sum()
