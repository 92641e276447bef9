"""Refuse work that would not fit in memory, before anything is allocated for it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from tqdm import tqdm

from otpdag.errors import InputError

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroups 2 and 1, by controller: the file that holds the limit, and the statistic for unreclaimable memory.
_LIMITS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def _room_in_cgroups() -> Iterator[int]:
    """The bytes left under each limit, in the process's cgroup and all those above it.

    Slurm puts its limit on the job's cgroup, and a container on the root.
    """
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        cgroup = Path(path.lstrip("/"))
        for group in (cgroup, *cgroup.parents) if controller in _LIMITS else ():
            folder, (limit, used) = _CGROUPS / controller / group, _LIMITS[controller]
            with suppress(OSError, ValueError, KeyError):  # no such file, or "max"
                use = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                yield int((folder / limit).read_text()) - int(use[used])


def available_bytes() -> int:
    """The least of the machine's free memory, and what a job's, a container's or the process's own limit leaves."""
    process = psutil.Process()
    room = [psutil.virtual_memory().available + psutil.swap_memory().free, *_room_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS"):
        for kind, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - getattr(process.memory_info(), used))
    return max(0, min(room))


def check_memory(what: str, n_bytes: float) -> None:
    """Raise an `InputError` if `n_bytes` are not free. Requests under 16 MiB are not worth the time to check."""
    if n_bytes > 2**24 and n_bytes > (room := available_bytes()):
        needed, free = (tqdm.format_sizeof(size, "B") for size in (n_bytes, room))
        raise InputError(f"{what} needs about {needed} of memory, and {free} are free.")
