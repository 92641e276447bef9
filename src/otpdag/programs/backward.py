"""The backward map φ that is built from a program's sites, and draws each one as the program reaches it.

A site in the data's plate has a network, which reads the row and the sites drawn before it. Enumeration and importance
sampling (Burda et al., 2016) both run the program on copies of the rows, so it need not broadcast over new axes.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Dirichlet, Normal, biject_to

from otpdag.core.networks import build_network, perceptron
from otpdag.errors import InputError
from otpdag.programs.chain import gaussian_path
from otpdag.programs.layout import Hidden, Layout, Rows
from otpdag.programs.sites import Message, Site, is_random, plates, read_site, row_bounds, trailing

_MOST_COLUMNS = 128  # that are each read in units of their own
_MOST_CORRELATED = 8  # numbers of a site that get a full covariance
_WINDOWS = (1, 3, 9, 27)  # of steps, over which a chain's network sees means


@dataclass(frozen=True)
class Draws:
    """How one run draws the hidden sites."""

    n_particles: int = 0  # for each row and enumerated state, weighed by importance; 0 is one draw, as it is
    from_prior: bool = False  # in place of the networks, before they are trained
    detached: bool = False  # whether gradients stop at the values, but for those of global sites
    common_noise: bool = False  # whether all rows get the same


class Units(nn.Module):
    """The centre and spread of each of some numbers, which keep a network's inputs and outputs near 1."""

    centre: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def measure(self, values: Tensor) -> None:
        """By quantiles, since a prior may have no variance; by the range, for a column that is mostly constant."""
        least, low, self.centre, high, most = values.nanquantile(values.new_tensor([0, 0.16, 0.5, 0.84, 1]), 0).to(
            self.centre
        )
        self.spread = (high - low).where(high > low, (most - least).where(most > least, 2)) / 2


class AutomaticMap(nn.Module):
    """A global site has no network. Its Normal has a location and a scale among the program's parameters."""

    def __init__(self, layout: Layout, make_network: Any) -> None:
        super().__init__()
        self.layout, self.columns = layout, Units(layout.n_columns)
        n_inputs = self.features(torch.zeros(1, layout.n_columns)).shape[1]
        self.places, self.networks, self.units = {}, nn.ModuleList(), nn.ModuleList()
        for name, (kind, size, n_categories, n_states) in layout.hidden.items():
            if kind != "global":
                outputs = {"normal": size * (2 + size * (size <= _MOST_CORRELATED)), "enumerated": n_states, "path": 2}
                shape = n_inputs, outputs.get(kind, size * n_categories)
                usual = partial(perceptron, hidden=[min(max(n_inputs, 64), 256)] * 2, activation=nn.SiLU)
                self.places[name] = len(self.networks)
                self.networks.append(build_network(make_network or usual, *shape))
                self.units.append(Units(size))
                n_inputs += size * n_categories * (kind != "path")

    def features(self, table: Tensor) -> Tensor:
        """Each column standardised, with its tails drawn in; and on a scale like the logarithm. A gap reads as 0."""
        centred, spread = table - self.columns.centre, self.columns.spread
        if len(spread) > _MOST_COLUMNS:  # a pixel that is seldom lit must not count for more
            return (centred / spread.quantile(0.75) / 2).nan_to_num()
        features = torch.cat([(centred / spread / 5).asinh() * 5, (table / spread * 30).asinh() / 3], 1).nan_to_num()
        if "path" not in self.layout.kinds:
            return features
        series = torch.cat([features, features.abs()], 1).T
        return torch.cat([F.avg_pool1d(series, width, 1, width // 2) for width in _WINDOWS]).T

    def forward(self, model: Any, values: dict[str, Tensor], rows: Rows, draws: Draws) -> list[Site]:
        with _Run(self, values, rows, draws) as run:
            model(*rows[run.copies % len(rows)].arguments)
        shares, sites = run.log_shares.exp(), run.sites
        if draws.n_particles and len(shares) > len(rows):
            log_weights = (run.log_shares + row_bounds(sites)).detach().view(-1, len(rows)).log_softmax(0).flatten()
            shares = log_weights.exp()
            # With the KL of the new weights from the old, J is minus the importance-weighted bound.
            sites.append(Site("", None, shares, torch.ones_like(shares), -1, 0, log_weights - run.log_shares))
        for site in sites:
            if site.axis:
                site.weigh(trailing(shares, -1 - site.axis))
        return sites


class _Run(Messenger):
    """One run of the program. Its rows are ordered by particle, then by enumerated state, and then by datum.

    Each kind of site has a method of its name, which returns a value and its log φ.
    """

    def __init__(self, backward: AutomaticMap, values: dict[str, Tensor], rows: Rows, draws: Draws) -> None:
        super().__init__()
        self.backward, self.layout, self.values, self.draws = backward, backward.layout, values, draws
        self.shape = draws.n_particles or 1, self.layout.n_states, len(rows)
        self.copies = torch.arange(math.prod(self.shape), device=rows.device)
        self.states = self.copies // len(rows)  # each enumerated site takes its own digit off these
        self.log_shares = 0 * self.copies - math.log(self.shape[0])
        self.inputs, self.sites = backward.features(rows.table()), list[Site]()

    def _pyro_sample(self, message: Message) -> None:
        if not is_random(message):
            return
        if message["is_observed"]:
            return self.sites.append(read_site(message, self.layout.plate))
        name, prior = message["name"], message["fn"]
        try:
            site = self.layout.hidden[name]
            value, log_density = getattr(self, f"_{site.kind}")(message, site)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"The site {name!r} is new or has changed its shape since the fit began.") from error
        if self.draws.from_prior and site.kind in ("normal", "dirichlet"):
            value, log_density = prior(), None
        message["value"] = value.detach() if self.draws.detached and site.kind != "global" else value
        log_density = prior.log_prob(message["value"]) if log_density is None else log_density
        self.sites.append(read_site(message, self.layout.plate).hide(_per_vector(prior, log_density)))

    def _normal(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        (outputs, units), noise = self._read(message), self._noise(site.size)
        mean, log_scale, links = outputs.tensor_split([site.size, 2 * site.size], 1)
        mixed = (links.unflatten(1, (site.size, -1)).tril(-1) * noise[:, None]).sum(2) if links.numel() else 0
        scale = log_scale.clamp(-15, 3).exp()
        standard = self._remember(mean + scale * (noise + mixed))
        log_density = Normal(0, 1).log_prob(noise) - (scale * units.spread).log()
        shape = biject_to(message["fn"].support).inverse_shape(message["fn"].shape())
        parts = units.centre + units.spread * standard, log_density
        return _constrained(message["fn"], *(self._placed(message, part, shape) for part in parts))

    def _dirichlet(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """A sparse Dirichlet is far from any Normal, so the network adds counts to the prior's."""
        prior = _base(message["fn"]).concentration.detach()
        posterior = Dirichlet(prior + self._placed(message, self._read(message)[0], prior.shape).clamp_max(15).exp())
        value = posterior.rsample()
        self._remember(value.movedim(self._axis(message), 0))
        return value, posterior.log_prob(value)

    def _enumerated(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        state, self.states = self.states[:, None] % site.n_states, self.states // site.n_states
        log_share = self._read(message)[0].log_softmax(1).gather(1, state)
        self.log_shares = self.log_shares + log_share[:, 0]
        digits = state // site.n_categories ** torch.arange(site.size).to(state) % site.n_categories
        return self._discrete(
            message, F.one_hot(digits, site.n_categories).to(log_share), log_share.expand_as(digits) / site.size
        )

    def _relaxed(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """An exact draw by the Gumbel trick, with the gradient of its probabilities: the straight-through estimator."""
        logits = self._read(message)[0].unflatten(1, (site.size, -1)).log_softmax(2)
        gumbel = -(-torch.special.log_ndtr(self._noise(logits[0].numel()))).log().view_as(logits)
        drawn = F.one_hot((logits + gumbel).argmax(2), site.n_categories) + (logits.exp() - logits.exp().detach())
        return self._discrete(message, drawn, (drawn * logits.detach()).sum(2))

    def _discrete(self, message: Message, one_hot: Tensor, log_density: Tensor) -> tuple[Tensor, Any]:
        prior = _base(message["fn"])
        value = self._placed(message, self._remember(one_hot), prior.batch_shape + one_hot.shape[-1:])
        if isinstance(prior, Bernoulli | Categorical):
            value = value[..., 1] if isinstance(prior, Bernoulli) else value.argmax(-1)
        return value, self._placed(message, log_density, prior.batch_shape)

    def _global(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """From the prior, a random effect is drawn. A site whose prior is fixed, and perhaps vague, is a point."""
        prior, name = message["fn"], message["name"]
        if self.draws.from_prior and (draw := prior()).requires_grad:
            return (
                draw.detach() + self.values[name] - self.values[name].detach() if self.draws.detached else draw
            ), None
        location = biject_to(prior.support).inv(self.values[name])
        scale, noise = self.values[f"{name} scale"].view_as(location), torch.randn_like(location)
        if self.draws.from_prior:
            return _constrained(prior, location, 0 * noise)
        return _constrained(prior, location + scale * noise, Normal(0, 1).log_prob(noise) - scale.log())

    def _path(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        outputs, units = self._read(message)
        log_precision, pull = outputs.double().T
        precision = log_precision.clamp_max(15).exp() / units.spread**2 * (not self.draws.from_prior)
        pull = precision * (units.centre + units.spread * pull) + pull / units.spread
        around = torch.cat([units.centre - units.spread, units.centre + units.spread])
        return gaussian_path(message["fn"], around, precision, pull)

    def _read(self, message: Message) -> tuple[Tensor, Any]:
        place = self.backward.places[message["name"]]
        outputs = self.backward.networks[place](self.inputs[: 1 if self.draws.from_prior else None])
        outputs = torch.zeros_like(outputs) if self.draws.from_prior else outputs
        return outputs.repeat(len(self.copies) // len(outputs), 1), self.backward.units[place]

    def _remember(self, drawn: Tensor) -> Tensor:
        self.inputs = torch.cat(
            [self.inputs.repeat(len(drawn) // len(self.inputs), 1), drawn.flatten(1).to(self.inputs)], 1
        )
        return drawn

    def _noise(self, size: int) -> Tensor:
        """The same for each of a particle's enumerated states."""
        shape = self.shape[0], 1, 1 if self.draws.common_noise else self.shape[2], size
        return torch.randn(shape, device=self.copies.device).expand(*self.shape, size).flatten(0, 2)

    def _axis(self, message: Message) -> int:
        return len(message["fn"].batch_shape) + plates(message)[self.layout.plate]

    def _placed(self, message: Message, values: Tensor, shape: Any) -> Tensor:
        """From rows first, to the site's own shape."""
        axis = self._axis(message)
        return values.reshape(len(values), *shape[:axis], *shape[axis + 1 :]).movedim(0, axis)


def _base(distribution: Any) -> Any:
    return _base(distribution.base_dist) if hasattr(distribution, "base_dist") else distribution


def _per_vector(distribution: Any, values: Tensor) -> Tensor:
    return values.reshape(*distribution.batch_shape, -1).sum(-1)


def _constrained(distribution: Any, free: Tensor, log_density: Tensor) -> tuple[Tensor, Tensor]:
    transform = biject_to(distribution.support)
    value = transform(free)
    stretch = transform.log_abs_det_jacobian(free, value)
    return value, _per_vector(distribution, log_density) - _per_vector(distribution, stretch)
