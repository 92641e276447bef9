"""Lists a model's free parameters as single numbers, which can be counted or moved for finite differences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from otpdag.core.families.table import Table


@dataclass(frozen=True)
class Coordinate:
    """One entry of a parameter tensor."""

    mechanism: nn.Module
    tensor: Tensor
    index: int
    logarithmic: bool  # whether a boundary lies at infinity, where the likelihood goes flat

    @property
    def value(self) -> float:
        return float(self.tensor.data.view(-1)[self.index])


@contextmanager
def displaced(coordinates: Sequence[Coordinate], steps: np.ndarray) -> Iterator[None]:
    """Add `steps` to the coordinates, and restore them afterwards."""

    def place(values: np.ndarray) -> None:
        for coordinate, value in zip(coordinates, values, strict=True):
            coordinate.tensor.data.view(-1)[coordinate.index] = value

    origin = np.array([coordinate.value for coordinate in coordinates])
    place(origin + steps)
    try:
        yield
    finally:
        place(origin)


def difference(function: Callable[[], np.ndarray], coordinates: Sequence[Coordinate], steps: np.ndarray) -> np.ndarray:
    """The central difference (f(θ + steps) − f(θ − steps)) / 2, with all these coordinates moved together."""
    with displaced(coordinates, steps):
        ahead = function()
    with displaced(coordinates, -steps):
        return (ahead - function()) / 2


def free_masks(mechanism: nn.Module) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Each fitted tensor, a mask of its free entries, and whether it is on a logarithmic scale."""
    for name, parameter in mechanism.named_parameters():
        if parameter.requires_grad and isinstance(mechanism, Table):
            yield parameter, mechanism.free(name), mechanism.family.link != "identity" or name.startswith("log_")
        elif parameter.requires_grad:
            yield parameter, torch.ones_like(parameter, dtype=torch.bool), False


def _distinct(mechanisms: Iterable[nn.Module]) -> list[nn.Module]:
    """The mechanisms, with only one of each group that shares its parameters."""
    return list({id(next(mechanism.parameters(), mechanism)): mechanism for mechanism in mechanisms}.values())


def count_parameters(mechanisms: Iterable[nn.Module]) -> int:
    return sum(int(mask.sum()) for mechanism in _distinct(mechanisms) for _, mask, _ in free_masks(mechanism))


def coordinates_of(mechanisms: Iterable[nn.Module]) -> list[Coordinate]:
    return [
        Coordinate(mechanism, tensor, index, logarithmic)
        for mechanism in _distinct(mechanisms)
        for tensor, mask, logarithmic in free_masks(mechanism)
        for index in mask.flatten().nonzero().flatten().tolist()
    ]
