"""A model's free parameters, one number at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from otpdag.core.families.table import Table


@dataclass(frozen=True)
class Coordinate:
    mechanism: nn.Module
    tensor: Tensor
    index: int
    logarithmic: bool  # whether a boundary lies at infinity, where the likelihood goes flat

    @property
    def value(self) -> float:
        return float(self.tensor.data.view(-1)[self.index])


@contextmanager
def displaced(coordinates: Sequence[Coordinate], steps: np.ndarray) -> Iterator[None]:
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
    """Half the change of a function, from a step back in all these coordinates to a step ahead."""
    with displaced(coordinates, steps):
        ahead = function()
    with displaced(coordinates, -steps):
        return (ahead - function()) / 2


def free_masks(mechanism: nn.Module) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Each tensor that was fitted, which of its entries count, and whether it is `logarithmic`."""
    for name, each in mechanism.named_parameters():
        if each.requires_grad and isinstance(mechanism, Table):
            yield each, mechanism.free(name), mechanism.family.link != "identity" or name.startswith("log_")
        elif each.requires_grad:
            yield each, torch.ones_like(each, dtype=torch.bool), False


def _distinct(mechanisms: Iterable[nn.Module]) -> list[nn.Module]:
    """One of each group that is tied."""
    return list({id(next(each.parameters(), each)): each for each in mechanisms}.values())


def count_parameters(mechanisms: Iterable[nn.Module]) -> int:
    return sum(int(mask.sum()) for each in _distinct(mechanisms) for _, mask, _ in free_masks(each))


def coordinates_of(mechanisms: Iterable[nn.Module]) -> list[Coordinate]:
    return [
        Coordinate(each, tensor, index, logarithmic)
        for each in _distinct(mechanisms)
        for tensor, mask, logarithmic in free_masks(each)
        for index in mask.flatten().nonzero().flatten().tolist()
    ]
