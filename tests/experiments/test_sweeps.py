import json
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from otpdag.experiments.config import CONF
from otpdag.experiments.hardware import claim_slot
from otpdag.report.cli import main as report

COMMAND = [sys.executable, "-c", "from otpdag.experiments.cli import main; main()"]
COUNTS = "task=poisson data=generated_counts budget=smoke"


def scores(records):
    return {record.key: {k: v for k, v in record.metrics.items() if k != "seconds"} for record in records}


@pytest.fixture
def stand_in_data():
    """Small files in the place of the real data sets."""
    rng = np.random.default_rng(0)
    for folder in ("octis/BBC_News", "poisson", "jsb"):
        Path("data", folder).mkdir(parents=True)
    lines = (f"{' '.join(f'w{w}' for w in rng.integers(0, 30, 12))}\t{split}\n" for split in ["train", "test"] * 15)
    Path("data/octis/BBC_News/corpus.tsv").write_text("".join(lines))
    for name in ("paper_counts", "earthquakes"):
        pd.DataFrame({"count": rng.poisson(20, 30)}).to_csv(f"data/poisson/{name}.csv", index=False)
    Path("data/jsb/jsb-chorales-quarter.json").write_text(
        json.dumps({k: rng.integers(60, 66, (3, 9, 2)).tolist() for k in ("train", "valid", "test")})
    )


EXPERIMENTS = {
    "table1": ("data=bars10 data.n_documents=60", "table1 figure3 figure4"),
    "uneven": ("data.n_documents=60", "uneven"),
    "table2": ("data=bbc", "table2"),
    "table3": ("task.stay_probability=0.95,null", "table3"),
    "earthquakes": ("", "earthquakes"),
    "figure5": ("task.n_components=4,8", "figure5"),
    "table4": ("data=waves task.n_codes=8 task.test_images=2", "table4"),
    "networks": ("data=coin,mixed", "networks"),
    "ablation": ("task=poisson", "ablation"),
    "ablation_images": ("data=waves task.n_codes=8 task.test_images=2", "ablation"),
    "ladder": ("task=poisson method=rung method.last=steps,reader,no_draw,cooling", "ladder"),
    "transport": ("task=poisson,chorales", "transport"),
    "graphs": ("task=network data=figure1", "figure1"),
}


@pytest.mark.parametrize("experiment", [path.stem for path in sorted(CONF.glob("experiment/*.yaml"))])
def test_every_experiment_runs_and_renders(experiment, otpdag_cli, records, stand_in_data):
    overrides, names = EXPERIMENTS[experiment]
    otpdag_cli(f"-m experiment={experiment} budget=smoke {overrides}")
    report(names.split())
    assert {record.status for record in records()} <= {"complete", "not_applicable"}
    for table in Path("results").glob("tables/*.csv"):
        assert {record.method for record in records()} <= set(pd.read_csv(table)["method"])
    assert len([*Path("results").glob("tables/*.md"), *Path("results").glob("figures/*.png")]) >= len(names.split())


def test_finished_runs_are_skipped_until_the_config_or_the_data_changes(otpdag_cli, records, capsys):
    Path("a.csv").write_text("n\n1\n5\n")
    command = "task=poisson data=file data.path=a.csv budget=smoke data.columns=[n]"
    otpdag_cli(command)
    otpdag_cli(command, "method.eta=1.0")  # the default, spelled out
    assert "Already run" in capsys.readouterr().out and len(records()) == 1
    assert torch.load(next(Path().rglob("*.ckpt")), weights_only=True)["format_version"] == 2
    otpdag_cli(command, "method.eta=2")
    Path("a.csv").write_text("n\n1\n6\n")
    otpdag_cli(command)
    assert len(records()) == 3


def test_damaged_records_and_unwritable_folders_are_named(otpdag_cli):
    otpdag_cli(COUNTS)
    (path,) = Path("results").rglob("*.json")
    path.write_text(path.read_text()[:50])
    for call in (lambda: otpdag_cli(COUNTS), lambda: report([])):
        with pytest.raises(SystemExit, match=path.name):
            call()
    Path("other").mkdir()
    Path("other/runs").touch()
    with pytest.raises(SystemExit, match="checkpoints to the folder other/runs"):
        otpdag_cli(COUNTS, "results=other")


def wandb_records(path):
    """The client's own log: LevelDB blocks of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, payload = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if -position % 32768 in range(1, 7):
            position += -position % 32768
        _, size, kind = struct.unpack_from("<IHB", content, position)
        payload, position = payload + content[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def test_a_failure_stops_nothing_is_shown_and_is_retried(otpdag_cli, records, monkeypatch, capsys):
    import wandb

    from otpdag.experiments.dashboard import SECTIONS, publish, workspace
    from otpdag.experiments.tasks.hmm import PoissonSeries

    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb_home").absolute()))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    sweep, evaluate = f"-m {COUNTS} method.eta=1,2,3", PoissonSeries.evaluate
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="nan"):
        patch.setattr(
            PoissonSeries, "evaluate", lambda task, model: {"l1": np.nan} if model.eta == 2 else evaluate(task, model)
        )
        otpdag_cli(sweep, "logger=wandb logger.mode=offline")
    assert "[3/3, about 0:00:00 left]" in capsys.readouterr().out
    report([])
    assert pd.read_csv("results/tables/sweep.csv")[["method.eta", "seeds"]].to_numpy().tolist() == [
        [1, "1"],
        [2, "0 (1 failed)"],
        [3, "1"],
    ]
    publish("sweep", Path("results"), None, {"mode": "offline", "timeout": 30, "project": "otpdag", "entity": None})
    wandb.teardown()

    exits, logged = {}, set()
    for path in Path("results").glob("wandb/offline-run-*/*.wandb"):
        entries = list(wandb_records(path))
        run = next(entry.run for entry in entries if entry.HasField("run"))
        logged |= {item.key or item.nested_key[0] for entry in entries for item in entry.history.item}
        if run.job_type != "report":
            assert run.run_group == "sweep" and {"poisson", "otp", "seed=0"} <= set(run.tags)
            eta = next(json.loads(item.value_json)["eta"] for item in run.config.update if item.key == "method")
            exits[eta] = next(entry.exit.exit_code for entry in entries if entry.HasField("exit"))
    assert exits == {1: 0, 2: 1, 3: 0}
    assert {
        "objective/push_forward",
        "training/nats",
        "pictures/segmentation",
        "sweep/l1",
        "sweep/table_0",
    } <= logged
    assert [section.name for section in workspace("someone", "otpdag").sections] == [*SECTIONS, "objective"]

    otpdag_cli(sweep)
    assert capsys.readouterr().out.count("skipped") == 2
    assert [record.status for record in records()] == ["complete"] * 3


def test_a_broken_wandb_costs_no_result(otpdag_cli, records, monkeypatch):
    def unreachable(**_):
        raise ConnectionError

    monkeypatch.setattr("wandb.init", unreachable)
    otpdag_cli(COUNTS, "logger=wandb")
    assert records()[0].status == "complete"


def test_missing_or_wrong_weights_are_announced_and_not_measured(otpdag_cli, records, capsys):
    torch.save({"wrong": torch.zeros(1)}, "alexnet-owt-7be5be79.pth")
    command = "task=images data=waves budget=smoke task.n_codes=8 task.test_images=2"
    otpdag_cli(command, "task.perceptual=true task.weights=.")
    printed, (trained,) = capsys.readouterr(), records()
    assert "LPIPS will read 'not measured'" in printed.err and "rfid: not measured" in printed.out
    assert trained.metrics["lpips"] is None
    otpdag_cli(command, f"results=again model={next(Path().rglob('model.otpdag'))}")
    assert records("again")[0].metrics["psnr"] == trained.metrics["psnr"]


def test_a_killed_sweep_ends_as_an_unbroken_one(otpdag_cli, records, capsys):
    sweep = f"-m {COUNTS} method=otp_paper method.max_steps=120 seed=0,1 trainer.checkpoint_seconds=0"
    with subprocess.Popen([*COMMAND, *sweep.split()]) as process:
        while len(list(Path().glob("results/runs/*/*.ckpt"))) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and len(records()) == 1
    otpdag_cli(sweep, "trainer.checkpoint_seconds=30")
    printed = capsys.readouterr().out
    assert "skipped" in printed and "Resuming" in printed
    otpdag_cli(sweep, "results=unbroken trainer.checkpoint_seconds=30")
    assert scores(records()) == scores(records("unbroken"))


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_launchers_give_the_same_records(otpdag_cli, records, launcher):
    otpdag_cli(f"-m {COUNTS} hydra/launcher={launcher}")
    otpdag_cli(COUNTS, "results=plain")
    assert scores(records()) == scores(records("plain")) != {}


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


def test_two_spawned_processes_match_one_and_write_one_record(otpdag_cli, records):
    otpdag_cli("-m task=bars trainer=ddp trainer.accelerator=cpu method.max_steps=60")
    otpdag_cli("task=bars results=single method.max_steps=60")
    (shared,), (single,) = records(), records("single")
    assert shared.config["trainer"]["processes"] == 2
    assert shared.metrics["kl"] == pytest.approx(single.metrics["kl"], abs=2e-4)


def test_ranks_on_two_nodes_end_with_equal_weights(records, stand_in_data):
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {
            **os.environ,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(probe.getsockname()[1]),
            "LOCAL_RANK": "0",
        }
    script = [sys.executable, str(Path(__file__).with_name("one_rank.py"))]
    ranks = [subprocess.Popen(script, env={**shared, "NODE_RANK": str(rank)}) for rank in range(2)]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(first) == len(records()) == 16
    assert {record.metrics["test_images"] for record in records() if record.data == "waves"} == {3}
