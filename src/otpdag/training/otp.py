"""The LightningModule that trains every task by optimal transport."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from otpdag.core.model import Model
from otpdag.core.objective import objective
from otpdag.training.learner import Learner

_MINIBATCH_RATE = 0.5
_CONSTRAINED_SHARE = 0.6  # of the race


class OTPModule(Learner):
    """Algorithm 1: couple a batch with the hidden nodes, evaluate J, and descend it."""

    def adam_parameters(self, model: Model) -> list[nn.Parameter]:
        return model.adam_parameters()

    def update(self, models: Sequence[Model], batch: Any) -> list[dict[str, Tensor]]:
        # The constraint is gone before the race ends, or the race would favour starts with even states.
        weights = self.settings.weights(self.progress.step / max(1, _CONSTRAINED_SHARE * self.race_steps))
        couplings = [model.backward_map(batch, weights) for model in models]
        terms = [objective(model, each, weights) for model, each in zip(models, couplings, strict=True)]
        self.descend(torch.stack([each.total for each in terms]).sum())
        with torch.no_grad():
            for model, coupling in zip(models, couplings, strict=True):
                model.advance(coupling, weights, self.natural_rate())
        return [
            {
                "reconstruction": each.reconstruction,
                "information": each.information,
                "push_forward": each.push_forward,
                "loss": each.total,
            }
            for each in terms
        ]

    def natural_rate(self) -> float:
        """1 on the whole data. On minibatches, constant and then like 1/t, which averages their noise."""
        step = self.progress.step
        share = self.batches.share(step)
        if share == 1:
            return 1.0
        late = max(0.0, step - self.settings.decay_from * self.max_steps)
        return max(1 / (1 / _MINIBATCH_RATE + late / 2), share / 2)
