"""Choose devices from the `trainer` config: a GPU, a share of one, or several processes for one run."""

import os
import signal
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from otpdag.app.config import without
from otpdag.errors import InputError, check_whole, unknown
from otpdag.fit.loop import device_options, torch_device

_PRECISIONS = ("32-true", "bf16-mixed")
# The most runs that can share a GPU. More would allow finer shares, at the cost of more lock files.
_LOCKS_PER_GPU = 16
OWN_KEYS = {
    *("_target_", "accelerator", "devices", "num_nodes", "precision", "max_gpus", "runs_per_gpu"),
    *("checkpoint_seconds", "log_every_n_steps", "val_check_interval"),
}


def n_processes(trainer: dict[str, Any]) -> int:
    check_whole("trainer.devices", trainer["devices"])
    check_whole("trainer.num_nodes", trainer["num_nodes"])
    return int(trainer["devices"] * trainer["num_nodes"])


def added(trainer: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments that the user has added, such as +trainer.gradient_clip_val=1."""
    return without(trainer, OWN_KEYS)


class _SrunEnvironment(SLURMEnvironment):
    """Lightning's Slurm environment without its checks of the allocation. `_cluster` checks the step."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1  # a repeated command resumes by itself

    def validate_settings(self, num_devices: int, num_nodes: int) -> None: ...


def _launch_command(trainer: dict[str, Any]) -> str:
    devices, nodes = trainer["devices"], trainer["num_nodes"]
    if "SLURM_JOB_ID" not in os.environ:
        meeting = "--rdzv-backend=c10d --rdzv-endpoint=HOST"
        return f"torchrun --nnodes={nodes} --nproc-per-node={devices} {meeting} --no-python otpdag ..."
    gpus = "" if trainer["accelerator"] == "cpu" else f" --gpus-per-node={devices}"
    return f"srun --nodes={nodes} --ntasks={devices * nodes} --ntasks-per-node={devices}{gpus} otpdag ..."


def _cluster(trainer: dict[str, Any]) -> ClusterEnvironment | None:
    """The launcher that has started every rank, or None if this process must start those of its node.

    Only the variables of a Slurm step show that srun ran. An allocation's, such as SLURM_NTASKS, are set without it.
    """
    if "LOCAL_RANK" in os.environ:
        return TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()
    started = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if started == 1 and (trainer["num_nodes"] == 1 or "NODE_RANK" in os.environ):
        return None
    by_node = os.environ.get("SLURM_STEP_TASKS_PER_NODE", str(trainer["devices"]))  # such as 2(x3),1
    if started == n_processes(trainer) and {int(count.split("(")[0]) for count in by_node.split(",")} == {
        trainer["devices"]
    }:
        return _SrunEnvironment()
    cause = f"srun started {started} tasks" if started > 1 else "Only this process was started"
    raise InputError(
        f"{cause}, but the run needs {trainer['devices']} (trainer.devices) on each of {trainer['num_nodes']} nodes "
        f"(trainer.num_nodes). Use: {_launch_command(trainer)}"
    )


def is_first_rank(trainer: dict[str, Any]) -> bool:
    """Whether this is the one process that scores the model and writes, so that no test row is counted twice."""
    if n_processes(trainer) == 1:
        return True
    cluster = _cluster(trainer) or LightningEnvironment()
    return cluster.global_rank() == cluster.node_rank() == cluster.local_rank() == 0


def strategy(trainer: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments for distributed training. A strategy serves one Trainer, so each fit needs a new one."""
    if n_processes(trainer) == 1:
        return {}
    # Lightning's default launcher would run the command again, and so replay a whole sweep.
    cluster = _cluster(trainer)
    ddp = DDPStrategy(start_method="popen" if cluster else "spawn", find_unused_parameters=True)
    return {"strategy": ddp, "plugins": [cluster or LightningEnvironment()]}


@contextmanager
def claim_slot(names: Sequence[str], folder: Path, slots: int = 1) -> Iterator[int]:
    """Wait for one of `slots` equal shares of a GPU, and yield that GPU's index.

    A share is a range of the GPU's lock files, so sweeps that divide it differently never overbook it. The locks are
    freed if the process is killed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        for slot, (index, name) in product(range(slots), enumerate(names)):  # no GPU is shared while another is idle
            with ExitStack() as held:
                try:
                    for part in range(slot * _LOCKS_PER_GPU // slots, (slot + 1) * _LOCKS_PER_GPU // slots):
                        held.enter_context(FileLock(folder / f"{name}-{part}.lock").acquire(blocking=False))
                except Timeout:
                    continue
                yield index
                return
        time.sleep(0.2)


@contextmanager
def claim(trainer: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Hold the run's devices, and yield the device to score on and the Trainer's arguments."""
    if trainer["precision"] not in _PRECISIONS:
        raise unknown("trainer.precision", trainer["precision"], _PRECISIONS)
    check_whole("trainer.runs_per_gpu", trainer["runs_per_gpu"])
    if trainer["max_gpus"] is not None:
        check_whole("trainer.max_gpus", trainer["max_gpus"])
    if trainer["runs_per_gpu"] > _LOCKS_PER_GPU:
        raise InputError(f"trainer.runs_per_gpu can be {_LOCKS_PER_GPU} at most.")
    kind, options = torch_device(trainer["accelerator"]).type, {"precision": trainer["precision"]}
    if n_processes(trainer) > 1:
        if kind == "cuda" and trainer["devices"] > torch.cuda.device_count():
            hint = f" Each task must see them all: {_launch_command(trainer)}" * ("SLURM_JOB_ID" in os.environ)
            raise InputError(
                f"trainer.devices={trainer['devices']}, but torch sees {torch.cuda.device_count()} GPUs.{hint}"
            )
        if kind == "cpu" and trainer["accelerator"] == "auto":
            warnings.warn("torch sees no GPU, so the ranks are CPU processes.", stacklevel=1)
        sizes = {name: trainer[name] for name in ("devices", "num_nodes")}
        yield kind, {**options, **sizes, "accelerator": kind}
    elif kind == "cpu":
        yield kind, {**options, **device_options(kind)}
    else:
        locks = user_cache_path("otpdag") / "gpus"
        # By UUID, since every job may see its GPUs under different numbers.
        gpus = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
        with claim_slot(gpus[: trainer["max_gpus"]], locks, trainer["runs_per_gpu"]) as index:
            yield f"cuda:{index}", {**options, **device_options(f"cuda:{index}")}
            torch.cuda.empty_cache()
