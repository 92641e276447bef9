"""Accelerates EM by SQUAREM (Varadhan & Roland 2008), which extrapolates along the path of two successive steps."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from otpdag.core.model import Model

# The most that an extrapolation moves any coordinate. A longer one may save steps, but more often has to be undone.
_MAX_JUMP = 2.0
# A plain EM step ends the fit only if this multiple of its gain is below the tolerance, since many more such gains
# would follow. A larger factor ends nearer the maximum, and later.
_PLAIN_STEP_FACTOR = 20


@dataclass
class Cycle:
    """The state of SQUAREM between steps. A cycle is two plain steps, a jump, and a step that checks the jump."""

    path: list[Tensor] = field(default_factory=list)  # the coordinates after each step since the last jump
    cap: float = 4.0  # the limit on a jump's step length
    last: float = math.inf  # the loss of the step before
    loss: float = math.inf  # the loss at the same point of the previous cycle
    fallback: Tensor | None = None  # the coordinates to which a failed jump returns
    reference: float = math.inf  # the loss that a jump must not exceed


def applies(learner: Any) -> bool:
    """Whether to extrapolate. Only natural steps on all the data, under constant weights, follow a smooth path."""
    smooth = learner.settings.extrapolate and learner.watches_tolerance() and not learner.optimises()
    return bool(smooth) and learner.on_likelihood()


def converged(learner: Any) -> bool:
    """Advance the cycle after a step, and return whether the gain has fallen below the tolerance.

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
    gain, memory.last = _PLAIN_STEP_FACTOR * abs(memory.last - loss), loss
    if len(memory.path) == 2:
        earlier, memory.loss = memory.loss, loss
        return min(gain, abs(earlier - loss) / 3) < tolerance
    if len(memory.path) == 3 and gain >= tolerance:
        start, middle, end = (point.to(current) for point in memory.path)
        first, second = middle - start, end - 2 * middle + start
        length = (first.norm() / second.norm().clamp_min(1e-300)).clamp(1, memory.cap)
        jump = start + 2 * length * first + length**2 * second - end
        memory.path, memory.cap = [end], min(2 * memory.cap, 4096)
        if not learner.finished:
            memory.fallback, memory.reference = end, loss
            _place(model, end + jump * (_MAX_JUMP / jump.abs().max()).clamp_max(1))
    return gain < tolerance


def _parameters(model: Model) -> list[tuple[Tensor, bool]]:
    """Each free parameter, and whether it holds the logits of a table of probabilities."""
    return [
        (parameter, table.family.support == "labels" and table.slopes is None)
        for _, table in model.mechanisms.items()
        for parameter in table.parameters()
        if parameter.requires_grad
    ]


def _coordinates(model: Model) -> Tensor:
    """All the parameters as one vector. Probabilities enter as square roots, in which the Fisher metric is uniform."""
    parts = [
        (parameter.softmax(-1).sqrt() if logits else parameter).flatten() for parameter, logits in _parameters(model)
    ]
    return torch.cat(parts) if parts else torch.zeros(1)


def _place(model: Model, coordinates: Tensor) -> Tensor:
    parameters = _parameters(model)
    parts = coordinates.split([parameter.numel() for parameter, _ in parameters] or 1)
    for (parameter, logits), part in zip(parameters, parts, strict=False):
        parameter.copy_((part.square().clamp_min(1e-12).log() if logits else part).view_as(parameter))
    return coordinates
