"""Represents one run of a program as a list of weighted sites. The objective and every query read that list."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.distributions import MaskedDistribution
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Independent, OneHotCategorical

from otpdag.errors import InputError
from otpdag.programs.chain import MarkovChain

DISCRETE = Bernoulli | Categorical | OneHotCategorical
Message = dict[str, Any]  # what Pyro knows of a site


@dataclass
class Site:
    """A `pyro.sample` statement, with any `to_event` and `mask` removed from its distribution.

    Attributes
    ----------
    weight : Tensor
        For each element of the distribution's batch, the product of its scale, its mask and its probability under φ.
    axis : int
        The axis of `weight` that counts rows, from the right. It is 0 outside the data's plate.
    n_joined : int
        How many of the last axes of `weight` form one vector.
    information : Tensor or None
        log φ − log P of a hidden value, for each element. It is None at an observed site.
    """

    name: str
    distribution: Any
    value: Tensor
    weight: Tensor
    axis: int
    n_joined: int = 0
    information: Any = None

    @property
    def observed(self) -> bool:
        return self.information is None

    def log_prob(self, value: Tensor) -> Tensor:
        """Linear in a one-hot value, so that a straight-through draw has a gradient."""
        if isinstance(self.distribution, OneHotCategorical):
            return (value * self.distribution.logits).sum(-1)
        return self.distribution.log_prob(value)

    def draw(self) -> Tensor:
        """A fresh value or, from a distribution that has only a density, the same one."""
        try:
            return self.distribution.sample()
        except NotImplementedError:
            return self.value

    def cost(self) -> Tensor:
        """This site's terms of the negative ELBO."""
        return -self.log_prob(self.value) if self.observed else self.information

    def weigh(self, factor: Tensor) -> None:
        event = self.value.shape[self.weight.ndim :]
        self.weight = self.weight * factor
        self.value = self.value.expand(self.weight.shape + event)

    def hide(self, log_density: Tensor) -> "Site":
        """Make it a hidden site, whose value has this log φ for each vector."""
        size = self.weight.shape[self.weight.ndim - self.n_joined :].numel()
        self.information = trailing(log_density, self.n_joined) / size - self.log_prob(self.value)
        return self


def is_random(message: Message) -> bool:
    """Whether the message is a real draw. Plates and `pyro.deterministic` send messages of the same type."""
    is_sample = message["type"] == "sample" and not poutine.util.site_is_subsample(message)
    return is_sample and "_deterministic" not in message["infer"]


def traced(program: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Message]:
    nodes = poutine.trace(program).get_trace(*args, **kwargs).nodes
    return {name: message for name, message in nodes.items() if is_random(message)}


def plates(message: Message) -> dict[str, int]:
    """Each plate's axis by its name, from the outermost."""
    return {frame.name: frame.dim for frame in message["cond_indep_stack"] if frame.vectorized}


def data_plate(messages: Iterable[Message], n_rows: int | None = None) -> Any:
    """The outermost plate around an observed site; of those with `n_rows`, if that is given."""
    observed = [message for message in messages if message["is_observed"]]
    for message in observed:
        for frame in message["cond_indep_stack"]:
            if frame.vectorized and n_rows in (None, frame.full_size):
                return frame
    names = [message["name"] for message in observed]
    raise InputError(f"The program has no data plate. Put its observed sites {names} in a pyro.plate over the rows.")


def read_site(message: Message, plate: str) -> Site:
    distribution, value, n_joined = message["fn"], message["value"], 0
    weight = torch.ones((), device=value.device) * message["scale"]
    weight = weight if message["mask"] is None else weight * message["mask"]
    while isinstance(distribution, Independent | MaskedDistribution):
        n_axes = getattr(distribution, "reinterpreted_batch_ndims", 0)
        weight = trailing(weight, n_axes) * getattr(distribution, "_mask", 1)
        distribution, n_joined = distribution.base_dist, n_joined + n_axes
    axis = plates(message)[plate] - n_joined if plate in plates(message) else 0
    if isinstance(distribution, MarkovChain):
        distribution, n_joined, axis = distribution.next_steps(value), 1, -1
    if not isinstance(distribution, Categorical):
        value = value * 1.0
    event = distribution.event_shape
    weight = weight.expand(
        torch.broadcast_shapes(weight.shape, value.shape[: value.ndim - len(event)], distribution.batch_shape)
    )
    if message["is_observed"] and not weight.all():  # padding may hold anything, and 0 × NaN is NaN
        value = value.where(trailing(weight, len(event)) > 0, distribution.sample())
    return Site(message["name"], distribution, value.expand(weight.shape + event), weight, axis, n_joined)


def trailing(values: Tensor, n_axes: int) -> Tensor:
    """Append `n_axes` axes of size 1."""
    return values[(..., *[None] * n_axes)]


def by_row(site: Site, values: Tensor) -> Tensor:
    """Reshape values to a matrix with the run's rows. Their leading axes are those of the site's weight."""
    values = values.movedim(site.weight.ndim + site.axis, 0)
    return values.reshape(len(values), -1)


def row_bounds(sites: list[Site]) -> Tensor:
    """Each row's ELBO, given the sites outside the plate."""
    return -torch.stack([by_row(site, site.weight * site.cost()).sum(1) for site in sites if site.axis]).sum(0)


def one_hot(site: Site, values: Tensor) -> Tensor:
    """A discrete site's values or probabilities, with a last axis of categories."""
    if isinstance(site.distribution, Bernoulli):
        return torch.stack([1 - values, values], -1)
    return values if values.is_floating_point() else F.one_hot(values, site.distribution.param_shape[-1])


def check_finite(sites: Iterable[Site]) -> None:
    for site in sites:
        if not site.cost().isfinite().all():
            raise (InputError if site.observed else FloatingPointError)(
                f"The log-probability at the site {site.name!r} is NaN or infinite. Mask any gaps in the data, "
                "and constrain the parameters so that every value is possible."
            )


def no_gradient(name: str, remedy: str) -> InputError:
    return InputError(f"The hidden site {name!r} has neither a gradient nor an enumeration. {remedy}")
