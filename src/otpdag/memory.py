"""Refusing work that cannot fit, before anything is allocated for it."""

from contextlib import suppress
from pathlib import Path

import psutil

from otpdag.errors import InputError

_CGROUP = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The least of the machine's free memory, and what a container's or the process's own limit leaves."""
    process = psutil.Process()
    room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if hasattr(psutil, "RLIMIT_AS"):
        for kind, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - getattr(process.memory_info(), used))
    with suppress(OSError, ValueError):  # no such file, or "max"
        room.append(int((_CGROUP / "memory.max").read_text()) - process.memory_info().rss)
    return max(0, min(room))


def check_memory(what: str, n_bytes: float) -> None:
    if n_bytes > 2**24 and n_bytes > (room := available_bytes()):
        raise InputError(f"{what} needs about {n_bytes / 2**30:,.1f} GiB of memory, and {room / 2**30:,.1f} are free.")
