"""Captures a step's many small GPU kernels once as a CUDA graph, and then replays them with a single launch.

The optimiser stays outside the graph, so that schedules, clipping and any update rule work as they do on a CPU.
"""

import gc
import os
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

CAPTURE_FAILED = "the capture failed"
# Ordinary steps before a capture, as many as in PyTorch's own example. They fill caches, and show whether the step
# waits for the device.
_EAGER_STEPS = 3


class Device:
    """Runs and captures steps on CUDA. Both use one side stream, as a capture must."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()

    def run(self, step: Callable[[], Any]) -> tuple[Any, bool]:
        """The step's result, and whether it made the host wait."""
        self.stream.wait_stream(torch.cuda.current_stream())
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught, torch.cuda.stream(self.stream):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = step()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result, any("called a synchronizing" in str(warning.message) for warning in caught)

    def capture(self, step: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        """The step's result, and a call that computes it, in place. Each draws from the generator's present seed."""
        gc.collect()  # an earlier graph that was freed during this capture would spoil it (pytorch/pytorch#161037)
        graph = torch.cuda.CUDAGraph()
        # If a capture fails, torch does not leave the side stream.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, stream=self.stream):
            return step(), graph.replay


def device_for(device: torch.device) -> Device | None:
    """None where steps run kernel by kernel: on a CPU, or under OTPDAG_REPLAY=0."""
    return Device() if device.type == "cuda" and os.environ.get("OTPDAG_REPLAY") != "0" else None


class Replay:
    """Runs `step(batch)`, from a graph wherever it has met the same shape of batch and the same `key` before."""

    def __init__(self, device: Device, obstacle: str | None) -> None:
        self.device = device
        self.obstacle: str | None = None
        self.met: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[Any, Any, Callable[[], None]]] = {}
        if obstacle:
            self._give_up(obstacle)

    @property
    def possible(self) -> bool:
        return self.obstacle is None

    def __call__(self, step: Callable[[Any], Any], batch: Any, key: Hashable, unchanging: bool) -> Any:
        if self.possible and not (isinstance(batch, Tensor) or unchanging):
            self._give_up("its batches differ in shape")
        if not self.possible:
            return step(batch)
        key = key, getattr(batch, "shape", None)
        self.met[key] += 1
        if self.met[key] <= _EAGER_STEPS:
            result, waited = self.device.run(lambda: step(batch))
            if waited and self.met[key] == _EAGER_STEPS:
                self._give_up("it reads a value from the device")
            return result
        if key not in self.graphs:
            held = batch.clone() if isinstance(batch, Tensor) else batch
            try:
                self.graphs[key] = held, *self.device.capture(lambda: step(held))
            except RuntimeError as error:
                self._give_up(f"{CAPTURE_FAILED} ({error!s:.200})")
                return step(batch)
        held, result, replay = self.graphs[key]
        if isinstance(batch, Tensor):
            held.copy_(batch)
        replay()
        return result

    def _give_up(self, reason: str) -> None:
        self.obstacle, self.graphs = reason, {}
        warnings.warn(f"This step runs kernel by kernel, and not as a CUDA graph: {reason}.", stacklevel=2)
