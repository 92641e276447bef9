"""A key on the command line is used, or else refused by name."""

import re
from pathlib import Path

import pytest

from otpdag.app import runner
from otpdag.app.config import TrackedNode, built_in

COUNTS = "task=poisson data=generated_counts budget=smoke"
FILE = "task=poisson data=file data.path=a.csv budget=smoke"


@pytest.fixture(autouse=True)
def _counts():
    Path("a.csv").write_text("n\n1\n5\n2\n9\n")


@pytest.mark.parametrize(
    ("command", "key"),
    [
        *((COUNTS, f"+{group}misspelt=1") for group in ("", "task.", "data.", "method.", "trainer.", "budget.")),
        (COUNTS, "+logger.project=mine"),
        (COUNTS, "+tasks.n_components=1"),
        (COUNTS, "+task.n_codes=8"),
        (COUNTS, "+data.holdout=0.2"),
        (COUNTS, "task.forecast=3"),
        (COUNTS, "trainer.runs_per_gpu=2"),
        (COUNTS, "trainer.log_every_n_steps=2"),
        (COUNTS, "trainer.precision=bf16-mixed"),
        (COUNTS, "budget.seeds=2"),
        (COUNTS, "budget.images.width=2"),
        (COUNTS, "+budget.tasks.poisson.map.max_steps=2"),
        (f"-m {COUNTS}", "+task.misspelt=1"),
        (FILE, "+data.misspelt=1"),
        (FILE, "data.stop_words=english"),  # though it is the default
        (FILE, "data.graph=a.csv"),
        (FILE, "data.weight_column=n"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused_before_training(otpdag_cli, records, command, key):
    with pytest.raises(SystemExit, match=re.search(r"misspelt|^\+tasks|\w+(?==)", key)[0].lstrip("+")):
        otpdag_cli(command, key)
    assert not records()


def test_keys_that_act_through_others_are_taken(otpdag_cli, records):
    otpdag_cli(COUNTS, "+k=3 task.n_components=${k} task.summary=false +budget.tasks.poisson.otp.max_steps=2")
    assert [(record.task["n_components"], record.metrics["steps"]) for record in records()] == [(3, 2)]


def test_in_a_sweep_a_key_may_be_for_other_runs(otpdag_cli, records, capsys):
    otpdag_cli("-m task=hmm,poisson data=generated_counts budget=smoke ++task.covariates=[]")
    assert len(records()) == 2 and capsys.readouterr().err.count("note: task.covariates has no effect") == 1


def test_a_saved_model_takes_the_command_that_made_it_and_refuses_a_contradiction(otpdag_cli, capsys):
    made = f"{FILE} method=otp_amortised method.eta=2 task.n_components=2"
    otpdag_cli(made)
    model = f"model={next(Path().rglob('model.otpdag'))}"
    otpdag_cli(made, model)
    assert "no effect" not in capsys.readouterr().err
    for key in ("method=map", "method.eta=3", "task.n_components=3"):
        with pytest.raises(SystemExit, match=f"{key}, but .* was trained with"):
            otpdag_cli(FILE, model, key)
    otpdag_cli(FILE, model, "method.learning_rate=0.1 data.holdout=0.5")
    assert re.findall(r"(\S+) has no effect", capsys.readouterr().err) == ["method.learning_rate", "data.holdout"]


@pytest.mark.parametrize(
    "command",
    [
        COUNTS,
        FILE,
        "task=hmm data=generated_counts",
        "task=hmm data=file data.path=a.csv",
        "task=bars data.n_documents=60",
        "task=topics data=file data.path=a.txt task.n_components=2",
        "task=network data=file data.path=a.csv data.graph=a.yaml",
        "task=images data=waves task.n_codes=8 task.test_images=2",
    ],
)
def test_a_task_reads_each_of_its_keys_that_is_not_refused(command, otpdag_cli, monkeypatch):
    from otpdag.app import given
    from otpdag.app.tasks.base import Task

    def tracked(task, name, value):
        object.__setattr__(task, name, TrackedNode(value) if name == "options" else value)

    Path("a.txt").write_text("red green blue\ngreen blue\nred red blue\nblue green green\n")
    Path("a.yaml").write_text("nodes:\n  n: {family: poisson}\n")
    seen = []
    monkeypatch.setattr(Task, "__setattr__", tracked)
    monkeypatch.setattr(runner, "check_used", lambda keys, prepared, config, in_sweep: seen.append((prepared, config)))
    otpdag_cli(command, "budget=smoke" * ("budget" not in command))
    ((prepared, config),) = seen
    unread = built_in("task")[config["task"]["name"]].keys() - prepared.task.options.read - {"name", "_target_"}
    if not config["task"].get("perceptual", True):
        unread -= {"weights", "dino_seeds"}  # they serve the perceptual scores
    for key in unread:
        with pytest.raises(ValueError, match=f"task.{key} has no effect"):
            given.check_used([("task", key)], prepared, config | {"task": config["task"] | {key: 1}}, False)
