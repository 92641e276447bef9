"""Start a private Slurm on this machine, and check that a run which it requeues ends as an unbroken one does.

Run as `python -m scripts.check_slurm`. The Slurm lives in a temporary folder, listens on the loopback address only, and
is stopped at the end. No other Slurm is touched.
"""

import getpass
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

_PACKAGES = "slurmctld slurmd slurm-client munge"
_PATIENCE = 600  # seconds, for any one stage
_STEPS = 800
_OTPDAG = [sys.executable, "-c", "from otpdag.app.cli import main; main()"]
# No checkpoint falls due, so only the signal can write one. The logger's file shows that training has begun.
_RUN = (
    f"task=poisson data=generated_counts method=otp_paper method.max_steps={_STEPS} "
    "trainer.checkpoint_seconds=86400 logger=csv trainer.log_every_n_steps=1"
)
_CONFIG = """\
ClusterName=otpdag
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=2
PartitionName=main Nodes={host} Default=YES
"""


def _output(command: str) -> str:
    return subprocess.run(command.split(), capture_output=True, text=True, check=False).stdout.strip()


def _wait(event: str, has_happened: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    deadline, in_vain = time.monotonic() + _PATIENCE, False
    while not has_happened():
        if in_vain:
            sys.exit(f"error: waited in vain until {event}.")
        time.sleep(0.2)
        in_vain = process.poll() is not None or time.monotonic() > deadline


@contextmanager
def _running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as stream, subprocess.Popen(command, stdout=stream, stderr=stream) as process:
        try:
            yield process
        finally:
            process.terminate()


def _free_ports(address: str) -> list[int]:
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return [first.getsockname()[1], second.getsockname()[1]]


@contextmanager
def private_slurm(folder: Path) -> Iterator[None]:
    """From here on, this process's Slurm commands reach only a one-node cluster in `folder`."""
    host, address = socket.gethostname().partition(".")[0], socket.gethostbyname(socket.gethostname())
    if not ipaddress.ip_address(address).is_loopback:  # Slurm listens on the address of the machine's name
        sys.exit(f"error: {host} is {address}, where others could reach this Slurm. It must be a loopback address.")
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        sys.exit(f"error: this needs Slurm's programs. On Debian or Ubuntu: apt-get install {_PACKAGES}")
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_"))]:
        del os.environ[name]
    os.environ["SLURM_CONF"], user = str(config := folder / "slurm.conf"), getpass.getuser()
    config.write_text(_CONFIG.format(host=host, address=address, ports=_free_ports(address), user=user, folder=folder))
    (key := folder / "munge.key-file").touch(0o600)
    key.write_bytes(os.urandom(128))
    paths = [f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
    with ExitStack() as daemons:
        # Without --force, munged refuses a socket in a folder that other users cannot enter.
        munged = daemons.enter_context(_running(["munged", "--foreground", "--force", *paths], folder / "munged.log"))
        _wait("munged listened", (folder / "munge.socket").exists, munged)
        daemons.enter_context(_running(["slurmctld", "-D"], folder / "slurmctld.log"))
        slurmd = daemons.enter_context(_running(["slurmd", "-D"], folder / "slurmd.log"))
        _wait("the node was idle", lambda: _output("sinfo --noheader --format=%T") == "idle", slurmd)
        try:
            yield
        finally:
            _output(f"scancel --user={user} --signal=KILL")
            _wait("the queue was empty", lambda: not _output("squeue --noheader"), slurmd)


def _requeued_run(results: Path) -> int:
    """Send the warning that comes before a time limit, and let the job finish. Returns the step of the checkpoint."""
    launcher = ["-m", "hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=1", f"results={results}"]
    with _running([*_OTPDAG, *launcher, *_RUN.split()], results.with_suffix(".log")) as sweep:
        _wait("training began", lambda: any(results.rglob("metrics.csv")), sweep)
        job = _output("squeue --noheader --format=%i")
        _output(f"scancel --signal=USR2 {job}")
        _wait("the job was requeued", lambda: _output("squeue --noheader --format=%T") == "PENDING", sweep)
        if not (checkpoint := next(results.rglob("main.ckpt"), None)):
            sys.exit("error: the warning signal wrote no checkpoint.")
        step = torch.load(checkpoint, weights_only=True)["global_step"]
        # It would wait two minutes. Within the second of its requeue, the node would refuse it.
        _output(f"scontrol update JobId={job} StartTime=now+3")
        _wait("the job ended", lambda: sweep.poll() is not None or not _output("squeue --noheader"), sweep)
        if sweep.wait(_PATIENCE):
            sys.exit("error: the requeued job failed.")
    if not (0 < step < _STEPS and any("Resuming" in log.read_text() for log in results.rglob("*_log.out"))):
        sys.exit(f"error: the requeued job did not resume from step {step}.")
    return int(step)


def _fitted(results: Path) -> dict[str, bytes]:
    """The model file's arrays, one of which holds the history of the loss."""
    with np.load(next(results.rglob("model.otpdag"))) as arrays:
        return {name: array.tobytes() for name, array in arrays.items()}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are stopped then too
    os.environ["OMP_NUM_THREADS"] = "1"  # sums must be taken in the same order in both runs
    folder = Path(tempfile.mkdtemp(prefix="otpdag-slurm-"))
    print(f"This takes a few minutes. If it fails, the logs stay in {folder}.", flush=True)
    with private_slurm(folder):
        step = _requeued_run(folder / "requeued")
        version = _output("sinfo --version")
    subprocess.run([*_OTPDAG, *_RUN.split(), f"results={folder / 'unbroken'}"], check=True, stdout=subprocess.DEVNULL)
    if _fitted(folder / "requeued") != _fitted(folder / "unbroken"):
        sys.exit("error: the requeued run's model is not the unbroken run's.")
    print(f"ok: under {version}, the warning signal saved step {step} of {_STEPS}, and the job was requeued.")
    print("ok: it resumed, and its model and losses are the unbroken run's, bit for bit.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
