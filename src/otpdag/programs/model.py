"""Runs a program at given parameters, and holds those parameters in preconditioned coordinates.

The preconditioner is the Fisher information, as in natural-gradient descent (Amari 1998).
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.distributions import constraints, transform_to
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from otpdag.programs.backward import AutomaticMap, Draws
from otpdag.programs.layout import Rows
from otpdag.programs.loss import guided_sites
from otpdag.programs.sites import Message, Site

# Up to this many coordinates get a full Fisher matrix, and the others get its diagonal. The full matrix allows for
# correlated parameters, but needs two more gradients for each coordinate.
_MAX_WHITENED = 40
# A coordinate's unit is the standard error from one row. With fewer rows than this, it is the standard error from all
# the data times the square root of this. A larger value thus lengthens the steps on small data.
_MIN_ROWS = 1000
# How many times faster the parameters move, in their units, than a network's weights. Faster ones arrive sooner, but
# are noisier.
SPEED = 8


class _Parameters(Messenger):
    """Answers `pyro.param` with the given values, and records which of them replace the weights of a network."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        self.values, self.substitutes = values, _Substitutes()

    def _pyro_param(self, message: Message) -> None:
        message["value"] = self.values[message["name"]]
        if isinstance(weights := message["args"][-1], nn.Parameter):
            self.substitutes[id(weights)] = message["value"]


class _Substitutes(TorchFunctionMode, dict[int, Tensor]):
    """A network under `pyro.module` uses its own weights. This replaces them in every call of a torch function."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_aggregate((args, kwargs or {}), lambda value: self.get(id(value), value))
        return function(*args, **kwargs)


@dataclass(frozen=True)
class Program:
    """The user's code at constrained `values`. Running it leaves Pyro's store and the user's networks as they are."""

    code: tuple[Any, Any]  # the model, and the guide or None
    backward: AutomaticMap
    values: dict[str, Tensor]

    def call(self, function: Any, *args: Any) -> Any:
        with (
            pyro.get_param_store().scope(),
            pyro.validation_enabled(False),
            _Parameters(self.values) as parameters,
            parameters.substitutes if self.backward.layout.n_weights else nullcontext(),
        ):
            return function(*args)

    def run(self, rows: Rows, draws: Draws) -> list[Site]:
        if self.code[1]:  # only training needs its enumeration
            return self.call(guided_sites, 0 if draws.n_particles else 4, *self.code, rows.arguments, {})
        return self.call(self.backward, self.code[0], self.values, rows, draws)


class Start(nn.Module):
    """The parameters of one start.

    A network's weights are trained as they are. The other parameters, unconstrained, form one vector,

        point = anchor + F^(−1/2) × SPEED × moves,

    where F is the Fisher information. The optimiser changes `moves`, so its steps do not depend on the data's units.
    """

    anchor: Tensor
    units: Tensor  # the diagonal of F, to the power −1/2
    longest: Tensor  # an upper limit on each of `units`
    whitening: Tensor  # F's correlation matrix of the leading coordinates, to the power −1/2

    def __init__(self, code: Any, backward: AutomaticMap, store: dict[str, Any], n_rows: int) -> None:
        super().__init__()
        self.code, self.backward_map, self.constraints = code, backward, store["constraints"]
        self.n_rows, self.information_scale = n_rows, min(1, n_rows / _MIN_ROWS)
        self.weights, self.slots, self.initial = nn.ParameterList(), dict[str, Any](), {}
        anchor, n_whitened = torch.zeros(0), 0
        for name, value in sorted(store["params"].items(), key=lambda item: item[1].numel()):
            if isinstance(value, nn.Parameter):
                self.slots[name] = len(self.weights)
                self.weights.append(value.data.clone())
            else:
                self.slots[name], self.initial[name] = slice(len(anchor), len(anchor) + value.numel()), value.data
                anchor = torch.cat([anchor, value.data.flatten()])
                n_whitened = len(anchor) if len(anchor) <= _MAX_WHITENED else n_whitened
        self.moves = nn.Parameter(torch.zeros(len(anchor)))
        self.anchor, self.whitening = nn.Buffer(anchor.double()), nn.Buffer(torch.eye(n_whitened).double())
        self.units = nn.Buffer(torch.ones_like(self.anchor))
        self.positive = self._mask(constraints.greater_than)
        self.real = self._mask(type(constraints.real))
        self.longest = nn.Buffer(1 / (1 - self.real))  # a logarithm or a logit has no unit longer than 1

    def _mask(self, kind: Any) -> Tensor:
        """1 for each coordinate of the model's whose constraint is of this class, and 0 for the others."""
        mask = torch.zeros_like(self.anchor)
        for name in self.initial:
            constraint = getattr(self.constraints[name], "base_constraint", self.constraints[name])
            mask[self.slots[name]] = isinstance(constraint, kind) and not name.endswith(" scale")
        return mask

    def point(self) -> Tensor:
        return self.anchor + self.units * self.whitened(SPEED * self.moves.double())

    def whitened(self, vector: Tensor) -> Tensor:
        """Multiply the leading coordinates by `whitening`."""
        leading, rest = vector.tensor_split([len(self.whitening)])
        return torch.cat([self.whitening @ leading, rest])

    def values(self, point: Tensor) -> dict[str, Tensor]:
        return {
            name: transform_to(self.constraints[name])(
                point[slot].view_as(self.initial[name]).to(self.initial[name].dtype)
                if name in self.initial
                else self.weights[slot]
            )
            for name, slot in self.slots.items()
        }

    def run(self, point: Tensor, rows: Rows, draws: Draws) -> list[Site]:
        """The sites of a run on a batch, weighted to give a mean over the rows."""
        sites = Program(self.code, self.backward_map, self.values(point)).run(rows, draws)
        for site in sites:
            site.weight = site.weight / (len(rows) if site.axis else self.n_rows)
        return sites
