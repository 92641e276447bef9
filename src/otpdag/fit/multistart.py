"""Multi-start selection: several starts train on the same batches, and then the one with the least loss goes on.

This is the short-run strategy that Biernacki, Celeux & Govaert (2003) recommend for EM.
"""

from typing import Any

from torch import Tensor

from otpdag.core.families.table import tables_of

# The weight of the newest minibatch in a start's running loss. More follows recent progress, and less averages noise.
_NEWEST_WEIGHT = 0.3


def record_losses(learner: Any, losses: Tensor, share: float) -> None:
    """Note each start's loss after a step on this `share` of the data. After `race_steps` steps, select the best."""
    learner.race_losses.lerp_(losses.double(), 1.0 if share == 1 else _NEWEST_WEIGHT)
    if learner.progress.step >= learner.settings.race_steps:
        for index, model in enumerate(learner.starts):  # a collapsed start has a likelihood that means nothing
            learner.race_losses[index] += 1e6 * sum(table.collapsed(spuriously=True) for table in tables_of(model))
        learner.progress.winner = learner.leader


def first_of_best(losses: Tensor) -> int:
    """The first start whose loss is least up to rounding, so that rounding does not choose the order of the labels."""
    return int((losses <= losses.min() + 1e-9).int().argmax())


def is_unregularised(learner: Any, start: int) -> bool:
    """Whether this start trains with η = 0. One does, in case the push towards equal states misleads the others."""
    settings = learner.settings
    usual = settings.free_start and settings.polish and "eta" not in settings.given
    return bool(usual) and start == 0 < len(learner.starts) - 1
