"""Describe, for a run's record, the code and the machine that made it."""

import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

_PACKAGES = ("otpdag", "torch", "pytorch-lightning", "numpy", "scikit-learn", "POT")


def _commit() -> str | None:
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=checkout, text=True).strip()
    return None


_COMMIT = _commit()  # of the code that was imported, even if the checkout moves during a sweep


def describe_environment(device: str) -> dict[str, Any]:
    return {
        "commit": _COMMIT,
        "packages": {name: version(name) for name in _PACKAGES},
        "device": torch.cuda.get_device_name(device) if device.startswith("cuda") else device,
        "threads": torch.get_num_threads(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
