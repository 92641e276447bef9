"""SQUAREM (Varadhan & Roland 2008): where natural steps creep along a line, jump ahead on it."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from otpdag.core.model import Model

_FARTHEST = 2.0  # that a jump moves any coordinate
_PLAIN = 20


@dataclass
class Cycle:
    path: list[Tensor] = field(default_factory=list)  # the coordinates after each step since the last jump
    cap: float = 4.0  # on a jump's length
    last: float = math.inf  # the loss of the step before
    loss: float = math.inf  # and at this point of the cycle before
    fallback: Tensor | None = None  # where a jump began,
    reference: float = math.inf  # and the loss that it must beat


def applies(learner: Any) -> bool:
    """Only natural steps on the whole data, under a J that has stopped changing, follow a smooth path."""
    smooth = learner.settings.extrapolate and learner.watches_tolerance() and not learner.optimises()
    return bool(smooth) and learner.on_likelihood()


def converged(learner: Any) -> bool:
    """Call after each step. Two steps make a jump, and the third judges it.

    The gain of a step is taken to be a third of a whole cycle's, or a multiple of a plain step's.
    """
    model, memory, loss, tolerance = learner.model, learner.memory, learner.loss, learner.settings.tolerance
    current = _coordinates(model)
    if memory.fallback is not None:
        if not loss <= memory.reference:
            memory.cap, current = max(2.0, memory.cap / 8), _place(model, memory.fallback)
        memory.path, memory.last, memory.fallback = [current], math.inf, None
        return False
    memory.path.append(current)
    gain, memory.last = _PLAIN * abs(memory.last - loss), loss
    if len(memory.path) == 2:
        earlier, memory.loss = memory.loss, loss
        return min(gain, abs(earlier - loss) / 3) < tolerance
    if len(memory.path) == 3 and gain >= tolerance:
        start, middle, end = (each.to(current) for each in memory.path)
        first, bend = middle - start, end - 2 * middle + start
        length = (first.norm() / bend.norm().clamp_min(1e-300)).clamp(1, memory.cap)
        jump = start + 2 * length * first + length**2 * bend - end
        memory.path, memory.cap = [end], min(2 * memory.cap, 4096)
        if not learner.finished:
            memory.fallback, memory.reference = end, loss
            _place(model, end + jump * (_FARTHEST / jump.abs().max()).clamp_max(1))
    return gain < tolerance


def _parameters(model: Model) -> list[tuple[Tensor, bool]]:
    """Each one that moves, and whether it holds the logits of a table of probabilities."""
    return [
        (each, table.family.support == "labels" and table.slopes is None)
        for _, table in model.mechanisms.items()
        for each in table.parameters()
        if each.requires_grad
    ]


def _coordinates(model: Model) -> Tensor:
    """Probabilities go by their roots, in which the boundary is near, and the Fisher metric is even."""
    parts = [(each.softmax(-1).sqrt() if logits else each).flatten() for each, logits in _parameters(model)]
    return torch.cat(parts) if parts else torch.zeros(1)


def _place(model: Model, coordinates: Tensor) -> Tensor:
    parameters = _parameters(model)
    parts = coordinates.split([each.numel() for each, _ in parameters] or 1)
    for (each, logits), part in zip(parameters, parts, strict=False):
        each.copy_((part.square().clamp_min(1e-12).log() if logits else part).view_as(each))
    return coordinates
