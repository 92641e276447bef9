"""Wraps a user's own module as a node's mechanism, whether it returns a distribution or only a random draw."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import (
    AffineTransform,
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    Normal,
    TransformedDistribution,
)

from otpdag.core.families.base import Family, Variable
from otpdag.core.relaxations import continuous_draw
from otpdag.errors import InputError
from otpdag.network.declaring.dag import Declaration
from otpdag.network.declaring.implicit_distributions import Differenced, Joint, Simulated

# Draws that stand in for a simulator's distribution. More cost time and lessen the noise. All rows share a root's.
_N_DRAWS, _N_ROOT_DRAWS = 128, 1024
# A finite difference's step, as a share of the parameter. A longer one has more bias, and a shorter one more noise.
_PERTURBATION = 0.05


class Carried(nn.Module):
    """The mechanism of a node that has no cost of its own.

    That is an input, or any column but the last of a vector that a user's mechanism gives at once.
    """

    def forward(self) -> "Carried":
        return self

    batch_shape = ()

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.zeros_like(value, dtype=torch.float64)


class Custom(nn.Module):
    """Calls a copy of the user's module with parents in the user's units, and standardises what it returns.

    For a vector node, `parents` ends with the vector's earlier columns. Those are not passed to the module.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, declared: Declaration, variable: Variable, parents: list[tuple[Declaration, Variable]]) -> None:
        super().__init__()
        assert declared.mechanism is not None
        self.module, self.name = deepcopy(declared.mechanism).double(), declared.node.name
        support = declared.family.support
        self.width, self.real = len(declared.group) or 1, support == "reals"
        self.counts = support == "counts"
        self.parents = parents[: len(parents) + 1 - self.width]
        columns = [*(earlier for _, earlier in parents[len(self.parents) :]), variable if self.real else Variable()]
        for name in ("centre", "scale"):
            values = torch.tensor([getattr(column, name) for column in columns], dtype=torch.float64)
            self.register_buffer(name, values, persistent=False)
        self.parents_shown = all(
            declaration.node.observed for declaration in (declared, *(parent for parent, _ in parents))
        )
        self.takes_size = not self.parents and _takes_size(self.module)
        answer = self._probed()
        self.simulates = isinstance(answer, Tensor)
        shapes = [(2, self.width), *[(2,)] * (self.width == 1)]
        if not (isinstance(answer, Distribution) or (self.simulates and not variable.size and answer.shape in shapes)):
            raise InputError(
                f"The mechanism of {self.name!r} must return a torch distribution or, for numbers and counts, one draw "
                "for each value of its parents, with any columns along a last axis. A root's is forward(n)."
            )

    def check_family(self, family: Family, variable: Variable) -> None:
        """Refuse a module whose distribution has other values than the node's family."""
        if not self.simulates and (wanted := _mismatch(distribution := self._probed(), family, variable, self.width)):
            inner = getattr(distribution, "base_dist", None) if isinstance(distribution, Independent) else distribution
            raise InputError(
                f"The mechanism of {self.name!r} returns a {type(inner).__name__}, but its node's family needs a "
                f"distribution of {wanted}. Change one or the other."
            )

    def _probed(self) -> Any:
        """Call the module on two rows of typical parents, to see what kind of thing it returns."""
        probe = [torch.zeros(2, dtype=torch.long if column.size else torch.float64) for _, column in self.parents]
        return self.module(*([2] if self.takes_size else self._arguments(probe, ())))

    def forward(self, *parents: Tensor) -> Any:
        given, earlier = parents[: len(self.parents)], parents[len(self.parents) :]
        if self.simulates:
            distribution = partial(self._simulated, given, earlier)
            trained = self.training and torch.is_grad_enabled() and self.counts
            return Differenced(distribution, self.nudges()) if trained else distribution({})
        distribution = self.module(*self._arguments(given, ()))
        if earlier:
            return Joint(distribution, earlier, self.centre, self.scale)
        if isinstance(distribution, Bernoulli):
            return Categorical(logits=torch.stack([torch.zeros_like(distribution.logits), distribution.logits], -1))
        centre, scale = self.centre[0], self.scale[0]
        if type(distribution) is Normal and self.real:  # the same distribution, in a third of the time
            return Normal((distribution.loc - centre) / scale, distribution.scale / scale, validate_args=False)
        return (
            TransformedDistribution(distribution, AffineTransform(-centre / scale, 1 / scale))
            if self.real
            else distribution
        )

    def draw(self, parents: Sequence[Tensor], n_rows: int) -> Tensor:
        """One standardised draw for each row, of shape (rows, columns)."""
        given = parents[: len(self.parents)]
        if self.simulates:
            return self._draws(given, () if given else (n_rows,), {})
        distribution = self.module(*self._arguments(given, ()))
        return (continuous_draw(distribution, torch.Size([n_rows])) - self.centre) / self.scale

    def _simulated(self, given: Sequence[Tensor], earlier: Sequence[Tensor], changed: dict[str, Tensor]) -> Simulated:
        draws = self._draws(given, (_N_DRAWS if given else _N_ROOT_DRAWS,), changed)
        return Simulated(draws, earlier, self.training, self.parents_shown, counts=self.counts)

    def _draws(self, given: Sequence[Tensor], leading: tuple[int, ...], changed: dict[str, Tensor]) -> Tensor:
        arguments = self._arguments(given, leading) if given else leading
        try:
            draws = torch.func.functional_call(self.module, changed, tuple(arguments))
            if draws.is_cpu and not draws.isfinite().all():
                raise ValueError("its draws hold NaN or infinite values")
        except (ValueError, RuntimeError) as error:
            values = {**dict(self.module.named_parameters()), **changed}
            where = ", ".join(
                f"{name}={parameter.item():.6g}" for name, parameter in values.items() if parameter.numel() == 1
            )
            raise InputError(
                f"The mechanism of {self.name!r} failed at {where or 'its parameters'}: {error}"
            ) from error
        as_rows = self.width > 1 or (not given and draws.ndim == 2)
        return ((draws if as_rows else draws.unsqueeze(-1)) - self.centre) / self.scale

    def nudges(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each free parameter, with a small step of random sign for a finite difference."""
        free = {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}
        return {
            name: (
                parameter,
                _PERTURBATION * parameter.detach().abs().clamp_min(0.5) * torch.randn_like(parameter).sign(),
            )
            for name, parameter in free.items()
        }

    def _arguments(self, parents: Any, leading: tuple[int, ...]) -> list[Tensor]:
        """The parents as the module takes them: tensors of one shape, with a Categorical one-hot along a last axis."""
        points = []
        for value, (declared, variable) in zip(parents, self.parents, strict=True):
            if not variable.size:
                points.append((value * variable.scale + variable.centre).unsqueeze(-1))
                continue
            point = value if value.is_floating_point() else nn.functional.one_hot(value, variable.size).double()
            points.append(point[..., 1:] if declared.family.support == "bits" else point)
        shape = (*leading, *torch.broadcast_shapes(*(point.shape[:-1] for point in points)))
        return [
            point.expand(*shape, -1) if declared.family.support == "labels" else point[..., 0].expand(shape)
            for point, (declared, _) in zip(points, self.parents, strict=True)
        ]


def _mismatch(distribution: Distribution, family: Family, variable: Variable, width: int) -> str:
    """The values that the distribution should have, in words. It is empty if the distribution suits the node."""
    if variable.size:
        n_labels = (
            distribution.param_shape[-1]
            if isinstance(distribution, Categorical)
            else 2 * isinstance(distribution, Bernoulli)
        )
        return f"{variable.size} labels, such as a Categorical" * (n_labels != variable.size)
    if distribution.event_shape != (width,) * (width > 1):
        return "one number a row" if width == 1 else f"vectors of {width} numbers, such as an Independent(Normal, 1)"
    try:
        support: Any = getattr(distribution.support, "base_constraint", distribution.support)
    except NotImplementedError:  # a class of the user's own need not say
        return ""
    if support.is_discrete != (family.support == "counts") or isinstance(distribution, Bernoulli | Categorical):
        return "counts" if family.support == "counts" else "continuous numbers"
    low, high = (
        torch.as_tensor(getattr(support, f"{end}_bound", far)) for end, far in (("lower", -inf), ("upper", inf))
    )
    if not family.period and (low.min() < family.limits[0] or high.max() > family.limits[1]):
        return "numbers from {} to {}".format(*family.limits)
    return ""


def _takes_size(module: nn.Module) -> bool:
    """Whether a root's `forward` takes the number of draws. One that returns a distribution has no argument."""
    named = inspect.signature(module.forward).parameters.values()
    return any(argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD) for argument in named)
