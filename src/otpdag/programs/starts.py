"""Adapts a program's starting values to the scale of the data, and estimates the Fisher information there.

The start moves by a search over powers of ten and by Fisher scoring. The information preconditions the later steps.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, transform_to

from otpdag.core.seeding import seeded
from otpdag.programs.backward import Draws
from otpdag.programs.layout import Rows
from otpdag.programs.model import Start
from otpdag.programs.sites import Site, by_row

# The start moves only for this gain in likelihood, in nats for a row. A smaller value refines it further, but takes
# longer, and overrides more of the user's choice.
_MIN_GAIN = 0.1
# The powers of ten by which a parameter may be scaled in one round, nearest first.
_POWERS = sorted(range(-7, 8), key=abs)
# A limit on the rounds of the search, and on the scoring steps in each. It only bounds the time.
_MAX_ROUNDS = 20


@dataclass
class Preconditioner:
    """Sets the position and the coordinates of one start, from a sample of the rows.

    Every run uses the same random numbers, so that the losses at two points can be compared.
    """

    start: Start
    rows: Rows
    n_particles: int = 1

    def measure_units(self, draws: Draws) -> None:
        """Set the coordinates from the Fisher information F, estimated as the variance of the score of simulated
        values.

        As in the Levenberg–Marquardt method, F is damped until it roughly predicts the curvature along a trial step.
        """
        start, size = self.start, len(self.start.whitening)
        start.anchor = start.point().detach()
        start.moves.data.zero_()
        point = start.anchor.clone().requires_grad_()
        # A reparameterised hidden value contributes through the sites that depend on it, and not by its own score.
        sites = [site for site in self._sites(point, draws) if site.distribution and not site.value.requires_grad]
        totals = (
            sum((site.weight.detach().sqrt() * site.log_prob(site.draw())).sum() for site in sites)
            for _ in range(24 + 2 * size)
        )
        scores = torch.stack([_gradient(total, point) for total in totals]) * start.information_scale**0.5
        start.units = scores.square().mean(0).rsqrt().nan_to_num(1, 1).minimum(start.longest)
        level = self._loss(point, draws)
        for name in start.initial.keys() - start.backward_map.layout.hidden.keys():
            # The logits of equal components carry no information, so their units come out huge. If the loss stays flat
            # over a long step, the parameter is such a logit, and gets a unit of 1.
            step, slot = torch.zeros_like(point), start.slots[name]
            step[slot] = 100 * start.units[slot]
            step[slot][1::2] *= -1
            if step.abs().max() > 100 and self._loss(point + step, draws).sub(level).abs() < 1:
                start.units[slot] = 1
        leading = (scores * start.units)[:, :size]
        # As if a logarithm or a logit had a standard Normal prior, so that no direction takes it far in one step.
        prior = (start.units**2 * (1 - start.real.to(point)))[:size].diag()
        eigenvalues, axes = torch.linalg.eigh((leading.T @ leading / len(leading)).fill_diagonal_(1) + prior)
        # Along a direction that the data do not see at all, a long step would gain nothing.
        eigenvalues, trial = eigenvalues.where(eigenvalues > 1e-9, 1), torch.zeros_like(point)
        trial[:size] = torch.randn(size) / 2
        for damping in (0, 1e-5, 1e-3, 0.1, 1):
            start.whitening = axes * (eigenvalues + damping).rsqrt() @ axes.T
            step = start.units * start.whitened(trial)
            curvature = self._loss(point - step, draws) + self._loss(point + step, draws) - 2 * level
            if curvature * start.information_scale <= size:  # four times what F predicts
                break

    def adapt(self) -> None:
        """Move starting values that are on the wrong scale for the data. A reasonable start stays as it is.

        The loss is the negative log-likelihood, estimated by draws from the prior. Each round tries the parameters at
        other powers of ten, and then takes steps of Fisher scoring. Probabilities have no units and do not move, so
        that no class is emptied before it has been placed. Last, the backward map is standardised by draws from the
        prior.
        """
        start, positive, real = self.start, self.start.positive, self.start.real
        for name in start.initial.keys() - start.backward_map.layout.hidden.keys():
            shifted, slot = start.anchor.clone(), start.slots[name]
            shifted[slot] += 1e12 * real[slot]  # only the logits of probabilities are unaffected by a shift
            if self._loss(shifted).isclose(self._loss(start.anchor), atol=1):
                real[slot], start.longest[slot] = 0, 1
        for _ in range(_MAX_ROUNDS * bool((positive + real).any())):
            before = self._loss(start.anchor)
            self._take_best(start.anchor + positive * power * math.log(10) for power in _POWERS)
            for mask in (positive, real):
                for name in start.initial:
                    if mask[start.slots[name]].any():
                        self._rescale(name, mask is positive)
            for _ in range(_MAX_ROUNDS):
                if not self._take_scoring_step(positive + real):
                    break
            if not self._loss(start.anchor) < before - _MIN_GAIN:
                break
        self.measure_units(Draws(from_prior=True, detached=True))
        start.longest = start.longest.minimum(10 * start.units)  # a diverging logit loses its information
        for site in self._sites(start.anchor + 0 * start.moves, Draws(self.n_particles, from_prior=True)):
            if hidden := start.backward_map.layout.hidden.get(site.name):
                self._take_units(site, hidden.kind)
        start.units = start.units.minimum(start.longest)

    def _take_units(self, site: Site, kind: str) -> None:
        """Initialise the backward map of one hidden site from its draws."""
        start, value = self.start, site.value.detach()
        if kind == "global":
            slot = start.slots[site.name]
            start.anchor[slot] = transform_to(start.constraints[site.name]).inv(value).flatten()
            error = start.units[slot].min() * (start.information_scale / start.n_rows) ** 0.5
            start.anchor[start.slots[f"{site.name} scale"]] = error.log()
            start.longest[slot] /= value.numel()  # the jitter of many effects would inflate their variance
        elif kind in ("normal", "path"):
            units: Any = start.backward_map.units[start.backward_map.slots[site.name]]
            units.measure(by_row(site, biject_to(site.distribution.support).inv(value)))

    def _rescale(self, name: str, positive: bool) -> None:
        """Scale a parameter by the nearest power of ten whose loss is close to the best. A real one can only shrink.

        A positive parameter on a plateau of the loss moves to the plateau's edge, since a variance that is far too
        small has no gradient. Then rows of the parameter are copied over other rows, which revives a component far from
        all data.
        """
        start, slot = self.start, self.start.slots[name]
        value = start.anchor[slot].view_as(start.initial[name])

        def moved(to: Tensor) -> Tensor:
            point = start.anchor.clone()
            point[slot] = to.expand_as(value).flatten()
            return point

        points = {
            power: moved(value + power * math.log(10) if positive else value * 10.0**power)
            for power in _POWERS
            if positive or power <= 0
        }
        losses = {power: self._loss(point).item() for power, point in points.items()}
        good = [power for power in losses if losses[power] <= min(losses.values()) + _MIN_GAIN]
        worse = {power for power in losses if power not in good and losses[power] < math.inf}
        edges = [power for power in good if positive and {power - 1, power + 1} & worse]
        start.anchor = points[(edges or good)[0]]
        if value.ndim:
            value, jitter = start.anchor[slot].view_as(value), start.units[slot].view_as(value) / 2
            splits = (
                value.index_put([dead], value[live] + jitter[live] * torch.randn_like(value[live]))
                for dead, live in torch.randint(len(value), [16, 2])
            )
            self._take_best(map(moved, [*value[:4], *splits]))

    def _take_scoring_step(self, free: Tensor) -> bool:
        self.measure_units(Draws(from_prior=True))
        start, point = self.start, self.start.anchor.clone().requires_grad_()
        gradient = free * _gradient(self._loss(point), point)
        step = start.units * start.whitened(start.whitened(start.units * gradient))
        step *= free / (step @ gradient).sqrt()
        limit = 1 / (1 - start.real)  # or a step could discard one component while the others gain
        return self._take_best(start.anchor - (3.0**power * step).clamp(-limit, limit) for power in range(-2, 8))

    def _take_best(self, points: Iterable[Tensor]) -> bool:
        """Move to the best of the points if it gains enough, and return whether it did."""
        best = min(points, key=self._loss)
        if gained := bool(self._loss(best) < self._loss(self.start.anchor) - _MIN_GAIN):
            self.start.anchor = best
        return gained

    def _loss(self, point: Tensor, draws: Draws | None = None) -> Tensor:
        # With a gradient on the parameters, a global site can tell whether its prior depends on any.
        sites = self._sites(point + 0 * self.start.moves, draws or Draws(self.n_particles, from_prior=True))
        total = torch.stack([(site.weight * site.cost()).sum() for site in sites]).sum()
        return total.where(total.isfinite(), math.inf)

    def _sites(self, point: Tensor, draws: Draws) -> list[Site]:
        with seeded(0, point.device):
            return self.start.run(point, self.rows, draws)


def _gradient(total: Tensor | float, point: Tensor) -> Tensor:
    return torch.autograd.grad(total + 0 * point.sum(), point, retain_graph=True)[0].nan_to_num(0, 0, 0)
