"""The paper's objective (Eq. 3) for any Pyro program, and its use in Pyro's own `SVI`."""

from types import SimpleNamespace
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Unit
from pyro.infer import ELBO
from torch import Tensor

from otpdag.core.coupling import Atoms, Constraint, Coupling
from otpdag.core.divergences import categorical_kl
from otpdag.core.model import Weights
from otpdag.errors import InputError, unknown
from otpdag.fit.algorithm import objective
from otpdag.fit.settings import PARTS, Settings
from otpdag.programs.sites import (
    DISCRETE,
    Site,
    check_finite,
    data_plate,
    no_gradient,
    one_hot,
    plates,
    read_site,
    traced,
    trailing,
)


def program_terms(sites: list[Site], settings: Settings, weights: Weights) -> dict[str, Tensor]:
    """The objective J and its terms, under the cost and the divergence of `settings`.

    A global hidden site has no push-forward term. Its KL counts in full whatever ε is, as a part of the reconstruction.
    """
    atoms, mechanisms, constraints = {}, dict[str, Any](), []
    information = penalty = torch.zeros(())
    for site in sites:
        if site.observed and not isinstance(site.distribution, Unit):  # which is a `pyro.factor`
            atoms[site.name] = Atoms(site.value, (), site.weight)
            mechanisms[site.name] = lambda site=site: site.distribution
        elif site.observed or not site.axis:
            costs = (site.weight * site.cost()).flatten()
            atoms[site.name] = Atoms(costs, (), costs.new_ones(1), lambda costs, _: costs)
            mechanisms[site.name] = lambda: Unit(torch.zeros(1))
        else:
            information = information + (site.weight * site.information).sum()
            if weights.eta and isinstance(site.distribution, DISCRETE):
                penalty = penalty + _share_divergence(site)
            elif weights.eta and site.distribution is not None and site.weight.any():
                constraints.append(_push_forward(site))
    model: Any = SimpleNamespace(mechanisms=mechanisms, graph=SimpleNamespace(modelled=atoms, hidden=()))
    coupling = Coupling(atoms, constraints, information, penalty)
    terms = objective(model, coupling, settings.part("cost"), settings.part("divergence"), weights)
    if not terms["loss"].isfinite():
        check_finite(sites)
    return terms


def _push_forward(site: Site) -> Constraint:
    """Standardised draws of φ, paired with fresh draws of the model at the same parents.

    They are pooled over rows, inner plates and the steps of a chain. Systematic resampling keeps every draw once where
    the weights are equal, and drops those that a mask hides.
    """
    check_finite([site])
    if not site.distribution.has_rsample:
        raise no_gradient(site.name, "Its push-forward needs a prior with `rsample`. Set eta=0, or change the prior.")
    n_vectors = site.weight.shape[: site.weight.ndim - site.n_joined * (site.axis < -1)].numel()
    weight = site.weight.detach().reshape(n_vectors, -1).mean(1)
    edges = (weight / weight.max()).double().cumsum(0)
    kept = torch.searchsorted(edges, torch.arange(int(edges[-1])).to(edges) + torch.rand(()), right=True)
    pair = torch.stack(torch.broadcast_tensors(site.value, site.distribution.rsample())).view(2, n_vectors, -1)[:, kept]
    spread = pair.detach().std((0, 1))
    backward, model = pair / spread.where(spread > 0, 1)
    return Constraint(backward, model, weight.sum().item())


def _share_divergence(site: Site) -> Tensor:
    """The push-forward term of a discrete site: the KL between its mean probabilities under φ and the model."""
    backward, model = (
        (site.weight[..., None] * one_hot(site, values)).flatten(0, -2 - site.n_joined).sum(0)
        for values in (site.value, site.distribution.probs)
    )
    return categorical_kl(backward, model).sum()


def guided_sites(max_plate_nesting: int, model: Any, guide: Any, args: Any, kwargs: Any) -> list[Site]:
    """The sites of the model, replayed on the guide; then any that only the guide has, as an AutoGuide does.

    An enumerated site's probabilities weigh every site in its plates. With a `max_plate_nesting` of 0, every site is
    drawn, and none needs a gradient.
    """
    with poutine.trace() as guided:
        drawn = traced(poutine.enum(guide, -1 - max_plate_nesting) if max_plate_nesting else guide, *args, **kwargs)
    messages = traced(poutine.replay(model, guided.trace), *args, **kwargs)
    plate, sites = data_plate(messages.values()).name, []
    enumerated = [message for message in drawn.values() if "_enumerate_dim" in message["infer"]]
    for name, message in (drawn | messages).items():
        site = read_site(message, plate)
        if name not in messages:
            site.information, site.distribution = site.log_prob(site.value), None
        elif not message["is_observed"]:
            if name not in drawn or drawn[name]["fn"].event_shape != message["fn"].event_shape:
                raise InputError(f"The guide must draw the hidden site {name!r}, in the shape that the model gives it.")
            if max_plate_nesting and not (drawn[name]["fn"].has_rsample or "_enumerate_dim" in message["infer"]):
                raise no_gradient(name, 'In the guide, give it infer={"enumerate": "parallel"}, or relax it.')
            site.hide(drawn[name]["fn"].log_prob(message["value"]))
        for upstream in enumerated:
            if plates(upstream).keys() <= plates(message).keys():
                site.weigh(trailing(upstream["fn"].log_prob(upstream["value"]).exp(), site.n_joined))
        sites.append(site)
    return sites


class Trace_OTP(ELBO):
    """The objective of OTP-DAG, in place of `Trace_ELBO` in Pyro's `SVI`. The guide is the backward map φ.

    J = E Σ cost(observed, model) + ε KL(φ(h | x) ‖ P(h)) + η Σ D(φ#P_data, P_model), summed over the data as Pyro's
    ELBO is. With ε = 1 and η = 0 it is the negative ELBO.

    Parameters
    ----------
    eta : float
        η, the weight of the push-forward constraint.
    epsilon : float
        ε, the weight of the information term. The paper has 0.
    divergence : str or callable
        "sliced", "wasserstein", "sinkhorn", "mmd", "kl", "reverse_kl", or f(backward, model) -> a scalar.
    cost : str or callable
        "log_likelihood", "squared_error", "noisy", or f(value, distribution) -> a cost for each datum.
    num_particles : int
        How many runs of the guide are averaged.
    max_plate_nesting : int
        How many axes the plates may take. Enumeration uses those to their left.

    Examples
    --------
    >>> import pyro, pyro.distributions as dist, torch
    >>> from otpdag import Trace_OTP
    >>> def model(x):
    ...     with pyro.plate("rows", len(x)):
    ...         pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=x)
    >>> def guide(x):
    ...     with pyro.plate("rows", len(x)):
    ...         pyro.sample("z", dist.Normal(pyro.param("slope", torch.tensor(0.0)) * x, 0.7))
    >>> svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_OTP(eta=1.0))
    >>> with pyro.get_param_store().scope():
    ...     svi.step(torch.linspace(-2, 2, 100)) > 0
    True
    """

    def __init__(
        self,
        eta: float = 1.0,
        epsilon: float = 0.0,
        divergence: Any = "sliced",
        cost: Any = "log_likelihood",
        num_particles: int = 1,
        max_plate_nesting: int = 4,
    ) -> None:
        super().__init__(num_particles, max_plate_nesting)
        self.settings = Settings(eta=eta, epsilon=epsilon, divergence=divergence, cost=cost)
        self.weights = Weights(epsilon, eta)
        for kind, part in (("cost", cost), ("divergence", divergence)):
            if not callable(self.settings.part(kind)):
                raise unknown(kind, part, PARTS[kind])

    def differentiable_loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Tensor:
        runs = self._get_traces(model, guide, args, kwargs)
        return torch.stack([program_terms(sites, self.settings, self.weights)["loss"] for sites in runs]).mean()

    def loss(self, *args: Any, **kwargs: Any) -> float:
        return self.differentiable_loss(*args, **kwargs).item()

    def loss_and_grads(self, *args: Any, **kwargs: Any) -> float:
        (loss := self.differentiable_loss(*args, **kwargs)).backward()
        return loss.item()

    def _get_trace(self, *call: Any) -> list[Site]:
        return guided_sites(self.max_plate_nesting, *call)
