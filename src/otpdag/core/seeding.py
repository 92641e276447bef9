"""Seeds that leave the caller's random state alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TURN = threading.RLock()  # the generators belong to the process, so threads take turns with them


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """The CPU's generator, and that of `device` if it is a GPU."""
    cards = [device.index or 0] if device is not None and device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(devices=cards):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[each] for each in cards)):
            generator.manual_seed(seed)
        yield
