"""Several processes, Slurm's variables, and GPUs."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from otpdag import memory
from otpdag.app import hardware
from otpdag.app.hardware import claim_slot
from otpdag.errors import InputError
from scripts import gpu_check

DDP = "trainer=ddp trainer.accelerator=cpu"


@pytest.fixture
def slurm(monkeypatch):
    def allocate(n_tasks, **others):
        given = {"NTASKS": n_tasks, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "fit", "JOB_ID": 1234, **others}
        for name, value in given.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return allocate


def test_slots_are_never_shared(tmp_path):
    held, clashes, used = set(), [], set()

    def work():
        with claim_slot(["a", "b"], tmp_path) as slot:
            clashes.append(slot in held)
            held.add(slot), used.add(slot)
            time.sleep(0.1)
            held.remove(slot)

    threads = [threading.Thread(target=work) for _ in range(5)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (clashes, used) == ([False] * 5, {0, 1})


def test_runs_spread_over_gpus_before_they_share_and_none_is_overbooked(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(hardware, "time", SimpleNamespace(sleep=lambda _: 1 / 0))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: SimpleNamespace(uuid=f"card{index}"))

    def admitted(*wanted, max_gpus=None):
        devices, trainer = [], {"accelerator": "cuda", "devices": 1, "num_nodes": 1, "precision": "32-true"}
        with ExitStack() as held, pytest.raises(ZeroDivisionError):  # the last has to wait
            for each in wanted:
                share = {"runs_per_gpu": each, "max_gpus": max_gpus}
                devices += held.enter_context(hardware.claim(trainer | share))[1]["devices"]
        return devices

    assert admitted(*[3] * 7) == [0, 1] * 3
    assert admitted(1, *[4] * 5) == [0, 1, 1, 1, 1]
    assert admitted(4, 4, 1) == [0, 1]
    assert admitted(*[3] * 4, max_gpus=1) == [0] * 3


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("table1 GPUS=2", "trainer.max_gpus=2 trainer.runs_per_gpu=4 hydra.launcher.n_jobs=8"),
        ("table4 GPUS=2", "trainer.runs_per_gpu=1 hydra.launcher.n_jobs=2"),
        ("table4 GPUS=2 PER_GPU=3", "trainer.runs_per_gpu=3 hydra.launcher.n_jobs=6"),
        ("table1 SLURM=1 MEMORY=32", "hydra.launcher.cpus_per_task=4 hydra.launcher.mem_gb=32"),
    ],
)
def test_make_asks_for_what_a_job_needs(arguments, expected):
    command = ["make", "--dry-run", "-C", Path(__file__).parents[2], *arguments.split()]
    assert set(expected.split()) <= set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    ("own", "top", "limit", "used"),
    [("0::", "", "memory.max", "anon"), ("4:memory:", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_memory_is_what_the_jobs_cgroup_leaves(own, top, limit, used, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    Path("own").write_text(f"7:cpu:/\n{own}/slurm/job_1/step_0\n")
    for group, value in [("slurm/job_1/step_0", 2**62 if top else "max"), ("slurm/job_1", 50_000_000)]:
        Path(top, group).mkdir(parents=True, exist_ok=True)
        Path(top, group, limit).write_text(f"{value}\n")
        Path(top, group, "memory.stat").write_text(f"file 15000000\n{used} 30000000\n")
    memory.check_memory("A fit", 19e6)
    with pytest.raises(InputError, match="A fit needs about 21.0MB of memory, and 20.0MB are free"):
        memory.check_memory("A fit", 21e6)


def test_two_spawned_processes_match_one_and_write_one_record(otpdag_cli, records, slurm):
    slurm(2, NTASKS_PER_NODE=2)  # a batch script without srun
    otpdag_cli("-m task=bars trainer=ddp trainer.accelerator=cpu method.max_steps=60")
    slurm(4)
    otpdag_cli("task=bars results=single method.max_steps=60")
    (shared,), (single,) = records(), records("single")
    assert shared.config["trainer"]["processes"] == 2
    assert shared.metrics["kl"] == pytest.approx(single.metrics["kl"], abs=2e-4)


def run_ranks(command, environments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    ranks = [subprocess.Popen(command, env=shared | own) for own in environments]
    try:
        assert [rank.wait(200) for rank in ranks] == [0] * len(ranks)
    finally:
        for rank in ranks:
            rank.kill()


def test_ranks_on_two_nodes_end_with_equal_weights(records, stand_in_data, capfd):
    script = [sys.executable, str(Path(__file__).with_name("one_rank.py"))]
    run_ranks(script, [{"LOCAL_RANK": "0", "NODE_RANK": str(rank)} for rank in range(2)])
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert (len(first), len(records())) == (19, 18)  # a corpus is fitted twice
    assert re.findall(r"^\[\d+/\d+.*?\] (\w+):", capfd.readouterr().out, re.MULTILINE) == ["complete"] * 18
    assert {record.metrics["test_images"] for record in records() if record.data == "waves"} == {3}


def test_spawned_ranks_leave_a_loaded_lpips_behind(otpdag_cli, records):
    import lpips

    alexnet = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False).net.state_dict()
    torch.save({f"features.{key.split('.', 1)[1]}": each for key, each in alexnet.items()}, "alexnet-owt-7be5be79.pth")
    otpdag_cli(DDP, "task=images data=waves budget=smoke task.n_codes=8 task.perceptual=true task.weights=.")
    assert records()[0].metrics["lpips"] > 0


def test_srun_starts_the_ranks_inside_an_interactive_allocation(records, slurm):
    slurm(2, STEP_NUM_TASKS=2, STEP_TASKS_PER_NODE=2, JOB_NAME="interactive")  # and no --ntasks-per-node
    command = [sys.executable, "-c", "from otpdag.app.cli import main; main()", "budget=smoke", *DDP.split()]
    run_ranks(command, [dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(rank)) for rank in range(2)])
    assert [(each.status, each.config["trainer"]["processes"]) for each in records()] == [("complete", 2)]


@pytest.mark.parametrize(
    ("step", "nodes", "found"),
    [
        ({"STEP_NUM_TASKS": 3}, 1, "srun started 3 tasks"),
        ({"STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": "1(x2)"}, 1, "srun started 2 tasks"),
        ({"STEP_NUM_TASKS": 4, "STEP_TASKS_PER_NODE": "3,1"}, 2, "srun started 4 tasks"),
        ({}, 2, "Only this process"),
    ],
)
def test_a_launch_that_cannot_work_stops_with_the_one_that_does(otpdag_cli, slurm, step, nodes, found):
    slurm(step.get("STEP_NUM_TASKS", 4), **step)
    with pytest.raises(SystemExit, match=f"{found}.*srun --nodes={nodes} --ntasks={2 * nodes} --ntasks-per-node=2 "):
        otpdag_cli(DDP, f"budget=smoke trainer.num_nodes={nodes}")


def test_under_srun_torchrun_decides_the_first_rank(slurm, monkeypatch):
    slurm(2, STEP_NUM_TASKS=2, PROCID=1, NODEID=1)
    for rank in range(2):
        for name, value in {"TORCHELASTIC_RUN_ID": "a", "GROUP_RANK": 0, "RANK": rank, "LOCAL_RANK": rank}.items():
            monkeypatch.setenv(name, str(value))
        assert hardware.is_first_rank({"devices": 2, "num_nodes": 2}) == (rank == 0)


def test_a_gpu_that_torch_cannot_use_is_an_error_and_not_a_cpu_run(otpdag_cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="driver"):
        otpdag_cli("trainer=ddp budget=smoke")


def test_the_gpu_check_compares_estimates_and_fails_on_a_difference(capsys, monkeypatch):
    command = ["data=generated_counts", "task.stay_probability=0.95", "--tables", "table3", "--devices", "cpu"]
    gpu_check.main(command)
    *cells, table = (line.split() for line in capsys.readouterr().out.splitlines() if "table3" in line)
    assert [cell[0] for cell in cells] == ["ok:"] * 5 and table[1:3] == ["5", "5"] and float(table[3]) > 0
    losses = iter(np.array([[1.0], [2.0]]))
    monkeypatch.setattr(gpu_check, "_try", lambda *_: gpu_check._Trial(next(losses), 1, 1, False, None))
    with pytest.raises(SystemExit, match="some checks failed"):
        gpu_check.main(["method=otp", *command])
    assert not gpu_check.check_networks(torch.device("cpu"), Path())
