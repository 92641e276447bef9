import io
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from otpdag.app.config import CONF
from otpdag.app.tasks.bars import Bars
from otpdag.app.tasks.base import Task
from otpdag.app.tasks.hmm import PoissonSeries
from otpdag.app.watcher import Watcher
from otpdag.report.cli import main as report

COMMAND = [sys.executable, "-c", "from otpdag.app.cli import main; main()"]
COUNTS = "task=poisson data=generated_counts budget=smoke"


def scores(records):
    return {record.key: {k: v for k, v in record.metrics.items() if k != "seconds"} for record in records}


EXPERIMENTS = {
    "table1": ("data=bars10 data.n_documents=60", "table1 figure3 figure4"),
    "uneven": ("data.n_documents=60", "uneven"),
    "table2": ("data=bbc", "table2"),
    "presence": ("data=bbc method=otp_amortised method.background=0,0.5", "presence"),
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
    otpdag_cli(command, "method.epsilon=1.0")  # the default, spelled out
    assert "Already run" in capsys.readouterr().out and len(records()) == 1
    assert torch.load(next(Path().rglob("*.ckpt")), weights_only=True)["format_version"] == 4
    otpdag_cli(command, "method.eta=1.0")  # also the default, but the fit may no longer adapt it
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


def test_a_failure_stops_nothing_is_shown_and_is_retried(otpdag_cli, records, monkeypatch, capsys):
    sweep, evaluate = f"-m {COUNTS} method.eta=1,2,3", PoissonSeries.evaluate
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="nan"):
        patch.setattr(
            PoissonSeries, "evaluate", lambda task, model: {"l1": np.nan} if model.eta == 2 else evaluate(task, model)
        )
        otpdag_cli(sweep)
    assert "[3/3, about 0:00:00 left]" in capsys.readouterr().out
    report([])
    assert list(pd.read_csv("results/tables/sweep.csv")["seeds"]) == ["1", "0 (1 failed)", "1"]
    otpdag_cli(sweep)
    assert capsys.readouterr().out.count("skipped") == 2
    assert [record.status for record in records()] == ["complete"] * 3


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


@pytest.mark.parametrize("launcher", ["", "hydra/launcher=submitit_local"])
def test_sigterm_fails_a_plain_sweep_and_is_left_to_submitit(records, launcher):
    """Slurm sends SIGTERM before the signal on which submitit requeues, so the job must outlive it."""
    sweep = f"-m {COUNTS} method=otp_paper method.max_steps=200 trainer.checkpoint_seconds=0 {launcher}"
    with subprocess.Popen([*COMMAND, *sweep.split()], stderr=subprocess.PIPE, text=True) as process:
        while not list(Path().glob("results/runs/*/*.ckpt")) and process.poll() is None:
            time.sleep(0.005)
        job = psutil.Process(process.pid)
        (job.children(recursive=True) or [job])[-1].terminate()
        message = process.communicate()[1]
    if launcher:
        assert process.returncode == 0 and records()[0].metrics["steps"] == 200
    else:
        assert process.returncode == 1 and "stopped by SIGTERM" in message and not records()


def test_a_learning_curve_follows_the_main_fit_and_leaves_it_as_it_was(otpdag_cli, records, monkeypatch):
    command = "task=bars data.n_documents=60 method=otp_amortised method.max_steps=100 task.stability=true"
    monkeypatch.setattr(Bars, "curve_point", Task.curve_point)
    otpdag_cli(command, "results=plain")
    asked = []

    def point(task, fitted):
        asked.append(torch.rand(1))
        return {"kl": task.recovery(fitted)["kl"], "absent": None}

    monkeypatch.setattr(Bars, "curve_point", point)
    otpdag_cli(command)
    (record,), (plain,) = records(), records("plain")
    curve = record.details["learning_curve"]
    assert [each["step"] for each in curve] == [1, 2, 4, *range(10, 101, 10)] and len(asked) == len(curve)
    assert curve[-1] == {"step": 100, "kl": record.metrics["kl"]} and curve[0]["kl"] > curve[-1]["kl"]
    assert scores([record]) == scores([plain]) and "learning_curve" not in plain.details


def test_a_baseline_runs_once_in_a_sweep_over_a_setting_that_it_lacks(otpdag_cli, records, capsys):
    otpdag_cli(f"-m {COUNTS} method=otp_amortised,batch_em,map method.eta=0.1,1 method/divergence=mmd")
    printed = capsys.readouterr()
    assert sorted(each.method for each in records()) == ["batch_em", "map", "otp_amortised", "otp_amortised"]
    assert {each.status for each in records()} == {"complete"} and printed.out.count("skipped") == 2
    assert "note: map has no eta or divergence" in printed.err and "otp_amortised has no" not in printed.err
    assert all(bool(each.environment["overrides"]) == (each.method == "otp_amortised") for each in records())
    with pytest.raises(SystemExit, match="no setting 'eta'"):
        otpdag_cli(COUNTS, "method=map method.eta=1")


def test_a_setting_that_the_budget_lacks_is_sent_to_the_method(otpdag_cli):
    with pytest.raises(SystemExit, match=r"write method\.learning_rate="):
        otpdag_cli("task=network method=otp_paper budget.tasks.network.otp_paper.learning_rate=0.01")


def test_a_pipe_that_lacks_a_letter_stops_nothing(otpdag_cli, records, monkeypatch):
    Path("a.csv").write_text("λ\n1\n5\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    otpdag_cli("-m task=poisson data=file data.path=a.csv budget=smoke data.columns=[λ]")
    assert records()[0].status == "complete" and rb"\u03bb" in pipe.buffer.getvalue()


def test_a_sweep_over_sizes_ends_with_its_table_and_then_its_failure(otpdag_cli, capsys):
    with pytest.raises(SystemExit, match="n_components must be a whole number of at least 1, not 0"):
        otpdag_cli(f"-m {COUNTS} task.n_components=range(3)")
    assert "Recommended: K =" in capsys.readouterr().out
    assert list(pd.read_csv("results/tables/selection.csv")["K"]) == [1, 2]


def test_a_run_that_is_warned_resumes_from_a_copy_of_its_folder_elsewhere(otpdag_cli, records, capsys, monkeypatch):
    command, point = (
        f"{COUNTS} method=otp_paper method.max_steps=9 trainer.checkpoint_seconds=999",
        Watcher.on_train_batch_end,
    )

    def warn(watcher, trainer, module, *_):
        point(watcher, trainer, module)
        if module.progress.step == 4:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Repeat the command to resume it"):
        patch.setattr(Watcher, "on_train_batch_end", warn)
        otpdag_cli(command, f"results={Path.cwd()}/here")
    (first,) = Path("here").glob("runs/*/main.ckpt")
    shutil.copytree(first.parent, Path("other/checkout/results/runs", first.parent.name))
    monkeypatch.chdir("other/checkout")
    otpdag_cli(command)
    assert "Resuming results/runs" in capsys.readouterr().out and torch.load("../.." / first)["global_step"] == 4
    otpdag_cli(command, "results=unbroken")
    assert scores(records("other/checkout/results")) == scores(records("other/checkout/unbroken")) != {}


@pytest.mark.parametrize("method", ["batch_em", "otp_amortised"])
def test_timed_checkpoints_are_written_with_or_without_an_optimiser(method, otpdag_cli, monkeypatch):
    def note(_, checkpoint, *__, **___):
        steps.add(checkpoint["state_dict"]["_extra_state"]["step"])

    steps = set()
    monkeypatch.setattr("otpdag.fit.checkpoints.SafeCheckpoints.save_checkpoint", note)
    otpdag_cli(f"task=bars budget=smoke method={method} method.max_steps=3 trainer.checkpoint_seconds=0")
    assert steps == {1, 2, 3}
