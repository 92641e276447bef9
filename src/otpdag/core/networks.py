"""Neural networks for backward maps. Each is made by a function f(n_inputs, n_outputs), and acts on the last axis."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import nn

from otpdag.errors import InputError

MakeNetwork = Callable[[int, int], nn.Module]


def perceptron(
    n_inputs: int, n_outputs: int, hidden: Sequence[int] = (64, 64), activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    widths = (n_inputs, *hidden, n_outputs)
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def build_network(make: MakeNetwork, n_inputs: int, n_outputs: int) -> nn.Module:
    network = None if isinstance(make, nn.Module) else make(n_inputs, n_outputs)
    if not isinstance(network, nn.Module):
        raise InputError("backward must make a network: f(n_inputs, n_outputs) -> nn.Module, as torch.nn.Linear does.")
    return network


NETWORKS: dict[str, MakeNetwork] = {"linear": nn.Linear, "perceptron": perceptron}
