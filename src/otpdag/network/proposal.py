"""The amortised half of the joint backward map: proposals for nodes that cannot be enumerated."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.families.base import Family, Variable
from otpdag.core.networks import perceptron

_WIDTH = 32


def features(column: Tensor, variable: Variable, is_raw: bool) -> Tensor:
    """A column as network inputs: one-hot, or its standardised value and whether it is present."""
    present = ~column.isnan()
    if variable.size:
        return F.one_hot(column.nan_to_num(0).long(), variable.size) * present.unsqueeze(-1).to(column)
    value = (column - variable.centre) / variable.scale if is_raw else column
    return torch.stack([value.nan_to_num(0), present.to(column)], -1)


def in_range(family: Family, variable: Variable, free: Tensor) -> tuple[Tensor, Tensor | float]:
    """A value of the family from any real number, a typical one from 0; and the logarithm of that map's slope."""
    if family.support != "bounded":
        return free, 0.0
    low, high = (-family.period / 2, family.period / 2) if family.period else family.limits
    if high == math.inf:
        logs = free.clamp(-200, 200) + math.log(variable.centre)
        return logs.exp(), logs
    free = 1.5 * free.clamp(-20, 20)
    return low + (high - low) * free.sigmoid(), F.logsigmoid(free) + F.logsigmoid(-free) + math.log(1.5 * (high - low))


class Proposal(nn.Module):
    """Logistic draws, each shifted by the noise of those before it. Counts are rounded, and bounded numbers squashed.

    Logistic tails are heavier than a Gaussian posterior's, which keeps importance weights bounded.
    """

    def __init__(self, n_features: int, variables: Mapping[str, Variable], families: Mapping[str, Family]) -> None:
        super().__init__()
        self.variables, self.families = dict(variables), {name: families[name] for name in variables}
        n_outputs = len(variables) * (len(variables) + 2)
        self.deep = perceptron(n_features, n_outputs, [_WIDTH], nn.Tanh).double()
        self.linear = nn.Linear(n_features, n_outputs, bias=False).double()
        for parameter in (*self.deep[-1].parameters(), self.linear.weight):
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def mirror(self, name: str) -> None:
        """Propose minus the values that it did for this node, and the same for the others."""
        index, size = list(self.variables).index(name), len(self.variables)
        signs = self.linear.weight.new_ones(size, size + 2)
        signs[index, 0] = -1
        signs[index, 2:] *= -1
        signs[:, 2 + index] *= -1
        for parameter in (*self.deep[-1].parameters(), self.linear.weight):
            parameter.mul_(signs.view(-1, *(1,) * (parameter.ndim - 1)))

    def forward(
        self, inputs: Tensor, columns: Mapping[str, Tensor], uniform: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Fill each column's gaps. Returns values (rows, particles) and their log-density.

        Shapes: inputs (rows, features), each column (rows,), uniform (rows or 1, particles, nodes).
        """
        outputs = (self.deep(inputs) + self.linear(inputs)).view(len(inputs), len(self.variables), 1, -1)
        gaps = torch.stack([columns[name].isnan() for name in self.variables], -1).unsqueeze(1)
        noise = uniform.logit(1e-12) * gaps
        values, log_density = {}, torch.zeros_like(noise[..., 0])
        for index, (name, variable) in enumerate(self.variables.items()):
            output = outputs[:, index]
            location = output[..., 0] + (output[..., 2 : 2 + index] * noise[..., :index]).sum(-1)
            scale = 0.6 * output[..., 1].clamp(-10, 4).exp()
            family = self.families[name]
            if family.support == "counts":
                location, scale = location * variable.scale + variable.centre, scale * variable.scale + 0.2
            value = (location + scale * noise[..., index]).detach()
            if family.support == "counts":
                value = value.round().clamp(*family.limits)
                upper, lower = (value + 0.5 - location) / scale, (value - 0.5 - location) / scale
                below, above = value > 0, value < family.limits[1]
                own = above * F.logsigmoid(upper) + below * (
                    F.logsigmoid(-lower) + above * (-(-1 / scale).expm1()).log()
                )
            else:
                standard = (value - location) / scale
                own = F.logsigmoid(standard) + F.logsigmoid(-standard) - scale.log()
                value, log_slope = in_range(family, variable, value)
                own = own - log_slope
            values[name] = torch.where(gaps[..., index], value, columns[name].unsqueeze(-1))
            log_density = log_density + own * gaps[..., index]
        return values, log_density
