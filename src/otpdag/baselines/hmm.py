"""Likelihood methods for HMMs: Baum–Welch, and MAP by gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from otpdag.core.ranks import mean_over_ranks
from otpdag.models.hmm.chain import HiddenMarkovModel
from otpdag.models.hmm.sequences import Sequences
from otpdag.models.hmm.smoothing import smooth
from otpdag.training.learner import Learner

_STEPS_BETWEEN_VALIDATIONS, _LEAST_GAIN, _PATIENCE = 10, 1e-3, 3


class BaumWelch(Learner):
    """EM, with the same light smoothing as `otp`."""

    distributable = False

    @torch.no_grad()
    def update(self, models: Sequence[HiddenMarkovModel], batch: Sequences) -> list[dict[str, Tensor]]:
        losses, n_steps = [], len(batch.values)
        for model in models:
            posterior = smooth(*model.log_chain(), model.log_kernel(batch), batch.lengths)
            pairs = torch.cat([posterior.transitions, posterior.first_states.unsqueeze(0)])
            for table, totals, mass in (
                (model.mechanisms["Z"], pairs, pairs.sum(-1, keepdim=True)),
                (model.mechanisms["X"], posterior.states.T @ batch.values, posterior.states.T @ batch.seen),
            ):
                prior = table.pseudo_count * n_steps
                table.natural.copy_(table.to_natural((totals + prior * table.prior_mean) / (mass + prior)))
            losses.append({"loss": -posterior.log_likelihood / n_steps})
        return losses


class MAP(Learner):
    """Adam on the exact marginal likelihood plus the paper's priors.

    With `validation` sequences, it stops once their likelihood has not risen for 30 steps.
    """

    validation: Sequences | None = None

    def update(self, models: Sequence[HiddenMarkovModel], batch: Sequences) -> list[dict[str, Tensor]]:
        losses = [
            -model.log_likelihood(batch) / len(batch.values)
            - model.emission.log_prior(model.mechanisms["X"].natural, model.log_chain()[1].clamp_min(-100))
            / len(self.batches.data.values)
            for model in models
        ]
        self.descend(torch.stack(losses).sum())
        return [{"loss": loss} for loss in losses]

    @torch.no_grad()
    def has_converged(self, loss: Tensor) -> bool:
        if self.validation is None:
            return super().has_converged(loss)
        if self.progress.step % _STEPS_BETWEEN_VALIDATIONS:
            return False
        validation = self.validation.to(self.device)
        history = self.progress.notes.setdefault("validation", [])
        history.append(float(mean_over_ranks(self.model.log_likelihood(validation))) / len(validation.values))
        earlier = history[:-_PATIENCE]
        return bool(earlier) and max(history[-_PATIENCE:]) < max(earlier) + _LEAST_GAIN
