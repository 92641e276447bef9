"""A diagonal preconditioner: Adam's steps are scaled by each parameter's effect on the draws, whatever its units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from otpdag.core.ranks import mean_over_ranks

MEASURED_EVERY = 10  # steps. Effects change slowly, and measuring them costs several backward passes.
_CAUTIOUS_SHARE = 0.15  # of the steps, during which the limit on a step does not grow with the parameter


class Units(nn.Module):
    units: Tensor
    effects: Tensor
    sizes: Tensor

    def __init__(self, n_parameters: int, n_probes: int = 8) -> None:
        super().__init__()
        self.n_probes = n_probes
        for name in ("units", "effects", "sizes"):
            self.register_buffer(name, torch.zeros(n_parameters, dtype=torch.float64))

    def measure(self, points: Tensor, free: Sequence[Tensor], progress: float) -> Tensor:
        """A unit moves a point by about 1. Returns the Jacobian's squared column norms, by random probes."""
        squares = torch.zeros_like(self.units)
        for _ in range(self.n_probes if points.requires_grad else 0):
            gradients = torch.autograd.grad(points, free, torch.randn_like(points), True, materialize_grads=True)
            squares += parameters_to_vector(gradients).double().square() / (self.n_probes * len(points))
        # A parameter with no effect yet must not leap, and one whose effect saturates must not run away.
        effects = self.effects.mul_(0.85).clamp_min_(mean_over_ranks(squares).sqrt())
        if not 0 < progress < _CAUTIOUS_SHARE:  # while the obvious parameters arrive
            self.sizes.copy_(parameters_to_vector(free).detach().abs().clamp_min(1) * (2 if progress else 1))
        self.units.copy_(effects.reciprocal().minimum(self.sizes) * min(1.0, (50 / len(effects)) ** 0.5))
        return squares

    def scale_gradients(self, free: Sequence[Tensor]) -> None:
        for parameter, unit in zip(free, self._of(free), strict=True):
            if parameter.grad is not None:
                parameter.grad.mul_(unit)

    @contextmanager
    def scaling_step(self, free: Sequence[Tensor]) -> Iterator[None]:
        before = [parameter.detach().clone() for parameter in free]
        yield
        with torch.no_grad():
            for parameter, unit, was in zip(free, self._of(free), before, strict=True):
                parameter.copy_(was + unit * (parameter - was))

    def _of(self, free: Sequence[Tensor]) -> list[Tensor]:
        units = self.units.split([parameter.numel() for parameter in free]) if free else ()
        return [unit.view_as(parameter).to(parameter.dtype) for parameter, unit in zip(free, units, strict=True)]
