"""The automatic backward map φ, which draws each hidden site when the program reaches it.

This is amortised variational inference (Kingma and Welling 2014). Each site in the data's plate has a network, which
reads the row and the sites that were drawn before it. Enumeration and importance sampling (Burda et al. 2016) both run
the program on copies of the rows, so that the program need not broadcast over new axes.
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

# Up to this many columns, each is standardised separately, which suits a table of mixed units. More columns, such as
# pixels, share one scale.
_MAX_SCALED_COLUMNS = 128
# A site of up to this many elements gets a full covariance. That fits better, but needs quadratically many outputs.
_MAX_CORRELATED = 8
# The network of a Markov chain sees moving averages over these numbers of steps. Longer ones give it more context.
_WINDOWS = (1, 3, 9, 27)


@dataclass(frozen=True)
class Draws:
    """How one run draws the hidden sites."""

    n_particles: int = 0  # importance-weighted draws for each row and enumerated state; 0 is one unweighted draw
    from_prior: bool = False  # whether to draw from the prior, as is done before the networks are trained
    detached: bool = False  # whether gradients stop at the drawn values, except those of global sites
    common_noise: bool = False  # whether all rows get the same noise


class Standardisation(nn.Module):
    """A centre and a spread for each column, which keep a network's inputs and outputs of order 1."""

    centre: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def measure(self, values: Tensor) -> None:
        """Estimate both by quantiles, since a prior may have no variance. A mostly constant column uses its range."""
        minimum, low, self.centre, high, maximum = values.nanquantile(values.new_tensor([0, 0.16, 0.5, 0.84, 1]), 0).to(
            self.centre
        )
        self.spread = (high - low).where(high > low, (maximum - minimum).where(maximum > minimum, 2)) / 2


class AutomaticMap(nn.Module):
    """The networks of a program's hidden sites.

    A global site has no network. It gets a Normal, whose location and scale are among the program's parameters.
    """

    def __init__(self, layout: Layout, make_network: Any) -> None:
        super().__init__()
        self.layout, self.columns = layout, Standardisation(layout.n_columns)
        n_inputs = self.features(torch.zeros(1, layout.n_columns)).shape[1]
        self.slots, self.networks, self.units = {}, nn.ModuleList(), nn.ModuleList()
        for name, (kind, size, n_categories, n_states) in layout.hidden.items():
            if kind != "global":
                outputs = {"normal": size * (2 + size * (size <= _MAX_CORRELATED)), "enumerated": n_states, "path": 2}
                shape = n_inputs, outputs.get(kind, size * n_categories)
                default_network = partial(perceptron, hidden=[min(max(n_inputs, 64), 256)] * 2, activation=nn.SiLU)
                self.slots[name] = len(self.networks)
                self.networks.append(build_network(make_network or default_network, *shape))
                self.units.append(Standardisation(size))
                n_inputs += size * n_categories * (kind != "path")

    def features(self, table: Tensor) -> Tensor:
        """The networks' inputs: each column standardised with compressed tails, and on a log-like scale. NaN is 0."""
        centred, spread = table - self.columns.centre, self.columns.spread
        if len(spread) > _MAX_SCALED_COLUMNS:  # scaling each would magnify the pixels that are seldom lit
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
        self.states = self.copies // len(rows)  # a mixed-radix number, with a digit for each enumerated site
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
        """A Normal in unconstrained space, transformed to the site's support."""
        (outputs, units), noise = self._network_outputs(message), self._noise(site.size)
        mean, log_scale, off_diagonal = outputs.tensor_split([site.size, 2 * site.size], 1)
        mixed = (
            (off_diagonal.unflatten(1, (site.size, -1)).tril(-1) * noise[:, None]).sum(2) if off_diagonal.numel() else 0
        )
        scale = log_scale.clamp(-15, 3).exp()
        standard = self._append_to_inputs(mean + scale * (noise + mixed))
        log_density = Normal(0, 1).log_prob(noise) - (scale * units.spread).log()
        shape = biject_to(message["fn"].support).inverse_shape(message["fn"].shape())
        parts = units.centre + units.spread * standard, log_density
        return _constrained(message["fn"], *(self._to_site_shape(message, part, shape) for part in parts))

    def _dirichlet(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """A sparse Dirichlet is far from any Normal, so the network adds counts to the prior's."""
        prior = _base(message["fn"]).concentration.detach()
        posterior = Dirichlet(
            prior + self._to_site_shape(message, self._network_outputs(message)[0], prior.shape).clamp_max(15).exp()
        )
        value = posterior.rsample()
        self._append_to_inputs(value.movedim(self._axis(message), 0))
        return value, posterior.log_prob(value)

    def _enumerated(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """Give each copy of a row one of the site's states, and weight the copy by that state's probability."""
        state, self.states = self.states[:, None] % site.n_states, self.states // site.n_states
        log_share = self._network_outputs(message)[0].log_softmax(1).gather(1, state)
        self.log_shares = self.log_shares + log_share[:, 0]
        digits = state // site.n_categories ** torch.arange(site.size).to(state) % site.n_categories
        return self._discrete(
            message, F.one_hot(digits, site.n_categories).to(log_share), log_share.expand_as(digits) / site.size
        )

    def _relaxed(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """An exact draw by the Gumbel trick, with the gradient of its probabilities: the straight-through estimator."""
        logits = self._network_outputs(message)[0].unflatten(1, (site.size, -1)).log_softmax(2)
        gumbel = -(-torch.special.log_ndtr(self._noise(logits[0].numel()))).log().view_as(logits)
        drawn = F.one_hot((logits + gumbel).argmax(2), site.n_categories) + (logits.exp() - logits.exp().detach())
        return self._discrete(message, drawn, (drawn * logits.detach()).sum(2))

    def _discrete(self, message: Message, one_hot: Tensor, log_density: Tensor) -> tuple[Tensor, Any]:
        prior = _base(message["fn"])
        value = self._to_site_shape(message, self._append_to_inputs(one_hot), prior.batch_shape + one_hot.shape[-1:])
        if isinstance(prior, Bernoulli | Categorical):
            value = value[..., 1] if isinstance(prior, Bernoulli) else value.argmax(-1)
        return value, self._to_site_shape(message, log_density, prior.batch_shape)

    def _global(self, message: Message, site: Hidden) -> tuple[Tensor, Any]:
        """With `from_prior`, a random effect is drawn, and a site with a fixed, perhaps vague, prior is a point."""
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
        """The network gives a Gaussian factor for each step, which is combined with the chain's transitions."""
        outputs, units = self._network_outputs(message)
        log_precision, linear = outputs.double().T
        precision = log_precision.clamp_max(15).exp() / units.spread**2 * (not self.draws.from_prior)
        linear = precision * (units.centre + units.spread * linear) + linear / units.spread
        around = torch.cat([units.centre - units.spread, units.centre + units.spread])
        return gaussian_path(message["fn"], around, precision, linear)

    def _network_outputs(self, message: Message) -> tuple[Tensor, Any]:
        slot = self.backward.slots[message["name"]]
        outputs = self.backward.networks[slot](self.inputs[: 1 if self.draws.from_prior else None])
        outputs = torch.zeros_like(outputs) if self.draws.from_prior else outputs
        return outputs.repeat(len(self.copies) // len(outputs), 1), self.backward.units[slot]

    def _append_to_inputs(self, drawn: Tensor) -> Tensor:
        self.inputs = torch.cat(
            [self.inputs.repeat(len(drawn) // len(self.inputs), 1), drawn.flatten(1).to(self.inputs)], 1
        )
        return drawn

    def _noise(self, size: int) -> Tensor:
        """Standard Normal noise, which is the same for all enumerated states of a particle."""
        shape = self.shape[0], 1, 1 if self.draws.common_noise else self.shape[2], size
        return torch.randn(shape, device=self.copies.device).expand(*self.shape, size).flatten(0, 2)

    def _axis(self, message: Message) -> int:
        return len(message["fn"].batch_shape) + plates(message)[self.layout.plate]

    def _to_site_shape(self, message: Message, values: Tensor, shape: Any) -> Tensor:
        """Reshape values whose first axis counts the rows to the shape of the site."""
        axis = self._axis(message)
        return values.reshape(len(values), *shape[:axis], *shape[axis + 1 :]).movedim(0, axis)


def _base(distribution: Any) -> Any:
    return _base(distribution.base_dist) if hasattr(distribution, "base_dist") else distribution


def _per_vector(distribution: Any, values: Tensor) -> Tensor:
    return values.reshape(*distribution.batch_shape, -1).sum(-1)


def _constrained(distribution: Any, unconstrained: Tensor, log_density: Tensor) -> tuple[Tensor, Tensor]:
    transform = biject_to(distribution.support)
    value = transform(unconstrained)
    log_jacobian = transform.log_abs_det_jacobian(unconstrained, value)
    return value, _per_vector(distribution, log_density) - _per_vector(distribution, log_jacobian)
