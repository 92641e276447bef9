"""Inspects a program by trial runs, to find its data plate and to decide how each hidden site will be drawn."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Dirichlet, biject_to, constraints, transform_to

from otpdag.errors import InputError
from otpdag.fit.checks import as_floats
from otpdag.programs.chain import MarkovChain
from otpdag.programs.sites import (
    DISCRETE,
    Message,
    check_finite,
    data_plate,
    no_gradient,
    one_hot,
    plates,
    read_site,
    traced,
)

# A row's discrete sites are enumerated if they have at most this many joint states. Enumeration is exact, but runs the
# program on a copy of the row for each state.
_MAX_STATES = 64


class Rows:
    """A program's arguments, each with a row for each datum. Whole numbers and truth values keep their type."""

    def __init__(self, data: Any) -> None:
        self.arguments = [*map(_as_tensor, data)]
        if len({argument.shape[:1] for argument in self.arguments}) != 1 or not any(self.arguments[0].shape[:1]):
            raise InputError("Each argument needs a row for each datum. Bind any other with functools.partial.")
        self.device = self.arguments[0].device

    def __len__(self) -> int:
        return len(self.arguments[0])

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows(argument[rows] for argument in self.arguments)

    def to(self, device: torch.device) -> "Rows":
        return Rows(argument.to(device) for argument in self.arguments)

    def table(self) -> Tensor:
        columns = [argument.reshape(len(self), -1) for argument in self.arguments]
        return torch.cat(columns, 1).to(torch.get_default_dtype())


def _as_tensor(argument: Any) -> Tensor:
    if isinstance(argument, Tensor):
        return argument
    kind = np.asarray(argument).dtype.kind
    dtype = {"b": torch.bool, "i": torch.long, "u": torch.long}.get(kind, torch.get_default_dtype())
    return torch.tensor(as_floats(argument, "Each argument"), dtype=dtype)


class Hidden(NamedTuple):
    """How one hidden site is drawn."""

    kind: str  # "normal", "dirichlet", "enumerated" or "relaxed" in the data's plate; "global" or "path" outside it
    size: int  # the number of its unconstrained or discrete elements, for one row if it is in the plate
    n_categories: int = 1
    n_states: int = 1  # the number of its states that are enumerated


@dataclass
class Layout:
    """The structure of a program. It is saved with a fitted model."""

    plate: str
    n_columns: int
    separable: bool  # whether any rows can be run without the others
    hidden: dict[str, Hidden]  # empty under a user's guide
    n_weights: int = 0  # the number of weights in the user's networks

    @property
    def kinds(self) -> set[str]:
        return {site.kind for site in self.hidden.values()}

    @property
    def needs_all_rows(self) -> bool:
        """Whether a step takes every row. A group's effect has a gradient only from batches that hold its rows."""
        return not self.separable or self.kinds == {"global"}

    @property
    def n_states(self) -> int:
        return math.prod(site.n_states for site in self.hidden.values())


@torch.no_grad()
def inspect_program(model: Any, guide: Any, rows: Rows) -> tuple[Layout, dict[str, Any]]:
    """The layout, and the state of Pyro's store with the parameters' starting values and constraints.

    The Normal that stands for a global site adds two parameters: the site's name, and that with " scale".
    """
    with pyro.get_param_store().scope() as store, pyro.validation_enabled(False):
        messages = traced(model, *rows.arguments)
        plate = data_plate(messages.values(), len(rows))
        if plate.size < len(rows):
            raise InputError(f"The plate {plate.name!r} subsamples. Leave that out, and give PyroModel a batch_size.")
        for site in (read_site(message, plate.name) for message in messages.values() if message["is_observed"]):
            check_finite([site])
            if isinstance(site.distribution, Bernoulli) and (site.value - 0.5).abs().max() > 0.5:
                raise InputError(f"The site {site.name!r} is a Bernoulli, but observes values beyond 0 and 1.")
        separable = all(_is_separable(code, rows, plate.name) for code in (model, guide) if code)
        layout = Layout(plate.name, rows[:1].table().numel(), separable, {})
        for name, message in messages.items():
            if guide or message["is_observed"]:
                continue
            hidden = layout.hidden[name] = _hidden_site(message, plate.name, len(rows), _MAX_STATES // layout.n_states)
            # A global site with an element for each row is in effect a chain. Independent Normals would bias its
            # parameters.
            if not separable and hidden.kind != "path" and (hidden.kind != "global" or hidden.size >= len(rows) - 1):
                raise InputError(
                    f"The hidden site {name!r} needs rows that stand alone, but the program fails or changes on a part "
                    "of them. Pass every column as an argument, and write a chain as an otpdag.MarkovChain."
                )
            if hidden.kind == "global":
                transform = transform_to(support := message["fn"].support)
                pyro.param(name, transform(torch.randn(transform.inverse_shape(message["value"].shape))), support)
                pyro.param(f"{name} scale", torch.ones(hidden.size), constraints.positive)
    layout.n_weights = sum(value.numel() for value in store["params"].values() if isinstance(value, torch.nn.Parameter))
    return layout, store


def _hidden_site(message: Message, plate: str, n_rows: int, max_states: int) -> Hidden:
    """Decide how a site is drawn. `max_states` is how many states may still be enumerated."""
    prior, site = message["fn"], read_site(message, plate)
    if isinstance(prior, MarkovChain):
        return Hidden("path", 1)
    if site.axis and isinstance(site.distribution, DISCRETE):
        size, n_categories = site.weight.numel() // n_rows, one_hot(site, site.value).shape[-1]
        if n_categories**size <= max_states:
            return Hidden("enumerated", size, n_categories, n_categories**size)
        if not isinstance(site.distribution, Categorical):
            return Hidden("relaxed", size, n_categories)
    if prior.support.is_discrete:
        raise no_gradient(
            site.name,
            "Sum it out, or make it a Bernoulli or a OneHotCategorical in the data's plate. "
            f"A Categorical will do there if a row has at most {_MAX_STATES} joint states.",
        )
    if site.axis and isinstance(site.distribution, Dirichlet):
        return Hidden("dirichlet", site.value.numel() // n_rows)
    size = math.prod(biject_to(prior.support).inverse_shape(prior.shape()))
    return Hidden("normal", size // n_rows) if site.axis else Hidden("global", size)


def _is_separable(program: Any, rows: Rows, plate: str) -> bool:
    """Whether a few rows, run alone on the same hidden values, get the log-probabilities that they got among all."""
    messages, few = traced(program, *rows.arguments), torch.tensor([len(rows) // 2, len(rows) // 3, 0])

    def part(message: Message, values: Tensor, n_event_axes: int) -> Tensor:
        return values.index_select(axis - n_event_axes, few) if (axis := plates(message).get(plate)) else values

    hidden = {name: part(m, m["value"], m["fn"].event_dim) for name, m in messages.items() if not m["is_observed"]}
    with suppress(ValueError, RuntimeError, LookupError, AssertionError):  # such as a size that is fixed elsewhere
        for name, message in traced(poutine.condition(program, hidden), *rows[few].arguments).items():
            alone, among = read_site(message, plate), read_site(messages[name], plate)
            expected = part(message, among.weight * among.cost(), among.n_joined)
            torch.testing.assert_close(alone.weight * alone.cost(), expected, rtol=1e-3, atol=1e-3, equal_nan=True)
        return True
    return False
