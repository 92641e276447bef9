"""The learned importance proposal for the unknowns that can be neither enumerated nor integrated.

It is an autoregressive inference network, as in reweighted wake-sleep (Bornschein & Bengio 2015).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from otpdag.core.families.base import Family, Variable
from otpdag.core.networks import perceptron
from otpdag.memory import check_memory
from otpdag.network.declaring.model import Network

_WIDTH = 32  # of the hidden layer; a wider one fits closer and costs more in every step
# Linking every pair of a vector's columns takes weights that grow with the cube of their number: 16 MB at this many.
_WIDE_VECTOR = 100


def in_range(family: Family, variable: Variable, free: Tensor) -> tuple[Tensor, Tensor | float]:
    """Map any real number to a value of the family, and 0 to a typical one. Also returns the log-Jacobian."""
    if family.support != "bounded":
        return free, 0.0
    low, high = (-family.period / 2, family.period / 2) if family.period else family.limits
    if high == math.inf:
        logs = free.clamp(-200, 200) + math.log(variable.centre)
        return logs.exp(), logs
    free = 1.5 * free.clamp(-20, 20)
    return low + (high - low) * free.sigmoid(), F.logsigmoid(free) + F.logsigmoid(-free) + math.log(1.5 * (high - low))


class Proposal(nn.Module):
    """Draws each node from a logistic distribution, whose location depends on the row and on earlier nodes' noise.

    Counts are rounded, and bounded numbers are squashed into their range. Logistic tails are heavier than those of a
    Gaussian posterior, which keeps the importance weights bounded.
    """

    def __init__(self, network: Network, names: Sequence[str], n_outputs: int | None = None) -> None:
        """`names` are the nodes to propose, parents first. `n_outputs` is given to match a stored proposal."""
        super().__init__()
        declared = network.dag.declared
        self.variables = {name: network.variables[name] for name in names}
        self.families = network.families
        wide = [
            network.is_joint(name) and declared[name].node.observed and len(declared[name].group) > _WIDE_VECTOR
            for name in names
        ]
        # The noise of the first `n_leading` nodes shifts later ones. That of a wide vector at the end shifts nothing.
        n_leading = len(names) - len(list(takewhile(bool, reversed(wide))))
        n_features = sum(map(network.width, network.graph.observed))
        n_outputs = n_outputs or len(names) * (n_leading + 2)
        self.n_leading = n_outputs // len(names) - 2 if names else 0
        check_memory(f"A proposal for {len(names):,} sampled nodes", 32 * n_outputs * (n_features + _WIDTH))
        self.deep = perceptron(n_features, n_outputs, [_WIDTH], nn.Tanh).double()
        self.linear = nn.Linear(n_features, n_outputs, bias=False).double()
        for parameter in (*self.deep[-1].parameters(), self.linear.weight):
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def mirror(self, name: str) -> None:
        """Negate this node's proposals, and leave those of the others as they are."""
        index, size = list(self.variables).index(name), len(self.variables)
        signs = self.linear.weight.new_ones(size, self.n_leading + 2)
        signs[index, 0] = -1
        signs[index, 2:] *= -1
        signs[:, 2 + index : 3 + index] *= -1
        for parameter in (*self.deep[-1].parameters(), self.linear.weight):
            parameter.mul_(signs.view(-1, *(1,) * (parameter.ndim - 1)))

    def forward(
        self, inputs: Tensor, columns: Mapping[str, Tensor], uniform: Tensor, sampled: Collection[str]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Fill in the missing values of the `sampled` nodes. Returns them, (rows, particles), and their log-density.

        Shapes: inputs (rows, features), each column (rows,), uniform (rows or 1, particles, nodes).
        """
        outputs = (self.deep(inputs) + self.linear(inputs)).view(len(inputs), len(self.variables), 1, -1)
        gaps = torch.stack([columns[name].isnan() for name in self.variables], -1).unsqueeze(1)
        noise = uniform.logit(1e-12)
        leading = noise[..., : self.n_leading] * gaps[..., : self.n_leading]
        values, log_density = {}, inputs.new_zeros(len(inputs), noise.shape[1])
        for index, (name, variable) in enumerate(self.variables.items()):
            if name not in sampled:
                continue
            output = outputs[:, index]
            location = output[..., 0] + (output[..., 2 : 2 + index] * leading[..., :index]).sum(-1)
            scale = 0.6 * output[..., 1].clamp(-10, 4).exp()
            family = self.families[name]
            if family.support == "counts":
                location, scale = location * variable.scale + variable.centre, scale * variable.scale + 0.2
            value = (location + scale * (noise[..., index] * gaps[..., index])).detach()
            if family.support == "counts":
                value = value.round().clamp(*family.limits)
                upper, lower = (value + 0.5 - location) / scale, (value - 0.5 - location) / scale
                below, above = value > 0, value < family.limits[1]
                log_prob = above * F.logsigmoid(upper) + below * (
                    F.logsigmoid(-lower) + above * (-(-1 / scale).expm1()).log()
                )
            else:
                standard = (value - location) / scale
                log_prob = F.logsigmoid(standard) + F.logsigmoid(-standard) - scale.log()
                value, log_slope = in_range(family, variable, value)
                log_prob = log_prob - log_slope
            values[name] = torch.where(gaps[..., index], value, columns[name].unsqueeze(-1))
            log_density = log_density + log_prob * gaps[..., index]
        return values, log_density
