"""Several starts train on the same batches, until the one with the least loss goes on alone."""

from typing import Any

from torch import Tensor

from otpdag.core.families.table import tables_of

_NEWEST_WEIGHT = 0.3  # of a minibatch's loss, in the running average


def judge(learner: Any, losses: Tensor, share: float) -> None:
    """After a step on this `share` of the data, note each start's loss, and name the winner if the race is over."""
    learner.race_losses.lerp_(losses.double(), 1.0 if share == 1 else _NEWEST_WEIGHT)
    if learner.progress.step >= learner.settings.race_steps:
        for index, model in enumerate(learner.starts):  # a collapsed start has a likelihood that means nothing
            learner.race_losses[index] += 1e6 * sum(each.collapsed(spuriously=True) for each in tables_of(model))
        learner.progress.winner = learner.leader


def first_of_best(losses: Tensor) -> int:
    """Starts that reach one maximum under swapped labels differ by rounding alone, which must not choose the labels."""
    return int((losses <= losses.min() + 1e-9).int().argmax())


def is_spared(learner: Any, start: int) -> bool:
    """Whether this start races with η = 0, in case the push towards even states is what leads the others astray."""
    settings = learner.settings
    usual = settings.free_start and settings.polish and "eta" not in settings.given
    return bool(usual) and start == 0 < len(learner.starts) - 1
