"""Carrying a program's starting values into the data's units, and measuring those units by the Fisher information."""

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

_GAIN = 0.1  # nats a row: a smaller change of the likelihood does not move the start
_POWERS = sorted(range(-7, 8), key=abs)  # of ten
_MOST_ROUNDS = 20


@dataclass
class Gauge:
    """Measures one start on a sample of the rows. Every run has the same noise, so that two points can be compared."""

    start: Start
    rows: Rows
    n_particles: int = 1

    def measure_units(self, draws: Draws) -> None:
        """Set the coordinates from the Fisher information, which is the variance of the score of simulated values.

        As in Levenberg and Marquardt's method, it is damped until a trial step bends the loss about as it predicts.
        """
        start, size = self.start, len(self.start.whitening)
        start.anchor = start.point().detach()
        start.moves.data.zero_()
        point = start.anchor.clone().requires_grad_()
        # A hidden value that keeps its gradient speaks through its children.
        sites = [site for site in self._sites(point, draws) if site.distribution and not site.value.requires_grad]
        totals = (
            sum((site.weight.detach().sqrt() * site.log_prob(site.draw())).sum() for site in sites)
            for _ in range(24 + 2 * size)
        )
        scores = torch.stack([_gradient(total, point) for total in totals]) * start.share_of_unit**0.5
        start.units = scores.square().mean(0).rsqrt().nan_to_num(1, 1).minimum(start.longest)
        level = self._loss(point, draws)
        for name in start.initial.keys() - start.backward_map.layout.hidden.keys():
            # The logits of equal components carry no information, and yet have no long unit: the loss stays flat.
            step, place = torch.zeros_like(point), start.places[name]
            step[place] = 100 * start.units[place]
            step[place][1::2] *= -1
            if step.abs().max() > 100 and self._loss(point + step, draws).sub(level).abs() < 1:
                start.units[place] = 1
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
            bend = self._loss(point - step, draws) + self._loss(point + step, draws) - 2 * level
            if bend * start.share_of_unit <= size:  # four times what F predicts
                break

    def adapt(self) -> None:
        """Move the parameters only as far as a poor choice of units needs: a fair start stays as it is.

        The loss is minus the likelihood, sampled from the prior. Each round tries the parameters at other powers of
        ten, and takes steps of Fisher scoring. Probabilities have no units and stay, so that no class is emptied
        before it is placed. The backward map then takes its own units from the prior.
        """
        start, positive, real = self.start, self.start.positive, self.start.real
        for name in start.initial.keys() - start.backward_map.layout.hidden.keys():
            shifted, place = start.anchor.clone(), start.places[name]
            shifted[place] += 1e12 * real[place]  # which only the logits of probabilities can bear
            if self._loss(shifted).isclose(self._loss(start.anchor), atol=1):
                real[place], start.longest[place] = 0, 1
        for _ in range(_MOST_ROUNDS * bool((positive + real).any())):
            before = self._loss(start.anchor)
            self._take_best(start.anchor + positive * power * math.log(10) for power in _POWERS)
            for mask in (positive, real):
                for name in start.initial:
                    if mask[start.places[name]].any():
                        self._rescale(name, mask is positive)
            for _ in range(_MOST_ROUNDS):
                if not self._take_scoring_step(positive + real):
                    break
            if not self._loss(start.anchor) < before - _GAIN:
                break
        self.measure_units(Draws(from_prior=True, detached=True))
        start.longest = start.longest.minimum(10 * start.units)  # a logit has ever less information as it runs off
        for site in self._sites(start.anchor + 0 * start.moves, Draws(self.n_particles, from_prior=True)):
            if hidden := start.backward_map.layout.hidden.get(site.name):
                self._take_units(site, hidden.kind)
        start.units = start.units.minimum(start.longest)

    def _take_units(self, site: Site, kind: str) -> None:
        start, value = self.start, site.value.detach()
        if kind == "global":
            place = start.places[site.name]
            start.anchor[place] = transform_to(start.constraints[site.name]).inv(value).flatten()
            error = start.units[place].min() * (start.share_of_unit / start.n_rows) ** 0.5
            start.anchor[start.places[f"{site.name} scale"]] = error.log()
            start.longest[place] /= value.numel()  # the jitter of many effects would inflate their variance
        elif kind in ("normal", "path"):
            units: Any = start.backward_map.units[start.backward_map.places[site.name]]
            units.measure(by_row(site, biject_to(site.distribution.support).inv(value)))

    def _rescale(self, name: str, positive: bool) -> None:
        """Move to the nearest power of ten that is about as good as any. A real parameter only shrinks.

        A positive one also leaves a plateau for its edge: a variance that is far too small has no gradient to grow by.
        Then a row is tried in the place of all, or of another, which brings back a component that no data are near.
        """
        start, place = self.start, self.start.places[name]
        value = start.anchor[place].view_as(start.initial[name])

        def moved(to: Tensor) -> Tensor:
            point = start.anchor.clone()
            point[place] = to.expand_as(value).flatten()
            return point

        points = {
            power: moved(value + power * math.log(10) if positive else value * 10.0**power)
            for power in _POWERS
            if positive or power <= 0
        }
        losses = {power: self._loss(point).item() for power, point in points.items()}
        good = [power for power in losses if losses[power] <= min(losses.values()) + _GAIN]
        worse = {power for power in losses if power not in good and losses[power] < math.inf}
        edges = [power for power in good if positive and {power - 1, power + 1} & worse]
        start.anchor = points[(edges or good)[0]]
        if value.ndim:
            value, jitter = start.anchor[place].view_as(value), start.units[place].view_as(value) / 2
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
        most = 1 / (1 - start.real)  # or a component could be thrown away while the others gain
        return self._take_best(start.anchor - (3.0**power * step).clamp(-most, most) for power in range(-2, 8))

    def _take_best(self, points: Iterable[Tensor]) -> bool:
        """Whether one of them gained."""
        best = min(points, key=self._loss)
        if gained := bool(self._loss(best) < self._loss(self.start.anchor) - _GAIN):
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
