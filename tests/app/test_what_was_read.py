"""A run shows how it read a file, and a saved model reads the next one likewise."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otpdag.app import cli
from otpdag.app.tasks.program import PyroProgram
from otpdag.fit.estimator import Estimator

QUICK = "task.n_components=2 method.n_init=1 method.max_steps=15"


def test_the_account_names_header_columns_rows_and_order(run):
    Path("a.csv").write_text("Report\nday;Fälle;note\n3;9;x\n1;2;y\n2;1;z\n4;8;w\nTotal;20;\n")
    account = (run(f"task=poisson data.path=a.csv data.columns=[Fälle] {QUICK}") / "what_was_read.txt").read_text()
    assert account.splitlines() == [
        "Read a.csv: the header is row 2, and the separator is the semicolon.",
        "Columns modelled: 'Fälle'. Time: 'day'. Left out: 'note'.",
        "Rows used: 4, sorted by 'day'. Skipped: row 7 (a total).",
    ]


def test_names_that_hydra_would_misread(monkeypatch, records):
    Path("2024.10").write_text("visits (all),hour\n1,4\n9,3\n2,5\n")
    given = ["task=poisson", "data=file", "data.path=2024.10", "data.columns=[visits (all)]", "experiment_name=2024"]
    monkeypatch.setattr(sys, "argv", ["otpdag", *given, *QUICK.split()])
    cli.main()
    assert [(each.experiment, each.config["data"]["columns"]) for each in records()] == [("2024", ["visits (all)"])]


def test_a_saved_model_keeps_how_its_file_was_read(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"ward": [*"ab"] * 20, "when": np.arange(40) // 2, "n": rng.poisson([3, 6] * 20)})
    frame.sample(frac=1, random_state=0).to_csv("a.csv", index=False, encoding="utf-16")
    options = "data.sequence_column=ward data.time_column=when data.encoding=utf-16"
    trained = run(f"task=poisson data.path=a.csv {options} {QUICK}")
    applied = run(f"task=poisson data.path=a.csv model={trained}/model.otpdag")
    for name in ("state_probabilities.csv", "what_was_read.txt"):
        assert (applied / name).read_text() == (trained / name).read_text()


def test_a_saved_model_keeps_the_spelling_of_its_dates(run):
    Path("a.csv").write_text("date,n\n01/02/2020,1\n02/01/2020,9\n")
    with pytest.raises(SystemExit, match="data.date_format=%d/%m/%Y"):
        run(f"task=poisson data.path=a.csv {QUICK}")
    trained = run(f"task=poisson data.path=a.csv data.date_format=%d/%m/%Y {QUICK}")
    applied = run(f"task=poisson data.path=a.csv model={trained}/model.otpdag")
    assert "sorted by 'date'" in (applied / "what_was_read.txt").read_text()
    assert (applied / "states.csv").read_text() == (trained / "states.csv").read_text()


def test_a_model_of_named_notes_refuses_midi_numbers(run):
    Path("a.csv").write_text("C4,E4,G4\n1,0,1\n0,1,0\n1,0,1\n")
    Path("b.json").write_text("[[[60], [64]]]")
    trained = run(f"task=chorales data.path=a.csv {QUICK}")
    with pytest.raises(SystemExit, match="MIDI numbers, but the model's columns are C4"):
        run(f"task=chorales data.path=b.json model={trained}/model.otpdag")


def test_damaged_outputs_are_rebuilt(run):
    Path("a.csv").write_text("n\n1\n9\n2\n")
    folder = run(command := f"task=poisson data.path=a.csv {QUICK}")
    for name in ("states.csv", "model.otpdag"):
        whole = (folder / name).stat().st_size
        (folder / name).write_bytes((folder / name).read_bytes()[:20])
        assert (run(command) / name).stat().st_size == pytest.approx(whole, rel=0.05)


def test_a_reshaped_array_is_new_data(run, pictures):
    np.savez("a.npz", pictures[:8])
    first = run(command := "task=images data.path=a.npz budget=smoke task.n_codes=4")
    np.savez("a.npz", pictures[:8].reshape(8, 8, 32, -1))
    assert run(command) != first


def test_a_surveys_second_header_is_no_category_and_doubtful_numbers_stop_the_run(run):
    Path("g.yaml").write_text("nodes:\n  town: {family: categorical}\n  paid: {family: normal}\n")
    Path("a.csv").write_text("town;paid\nResponse;Response\nNice;1.250\n#N/A;3,5\nLyon;2,5\n")
    command = "task=network data.path=a.csv data.graph=g.yaml data.decimal=comma"
    with pytest.raises(SystemExit, match="Row 3 .* data.thousands=point"):
        run(command)
    values = pd.read_csv(run(f"{command} data.thousands=point") / "parameters.csv").set_index("parameter")["value"]
    assert set(values.index) == {"Lyon", "Nice", "mean", "sd"} and values["mean"] == pytest.approx(1256 / 3)


SERIES_TASKS = {
    "poisson": "task=poisson",
    "chorales": "task=chorales",
    "hmm": "task=hmm",
    "simulator": "task=simulator task.series=true task.simulator._target_=otpdag.io.simulators.g_and_k",
}


@pytest.mark.parametrize("task", SERIES_TASKS)
def test_every_task_reads_a_series_by_the_one_clock(task, otpdag_cli, monkeypatch):
    def stop_with_the_data(estimator, X, *_, **__):
        raise KeyboardInterrupt(np.ravel(X).tolist())

    def read(frame, options=""):
        frame.to_csv("a.csv", index=False)
        with pytest.raises(KeyboardInterrupt) as stop:
            otpdag_cli(f"{SERIES_TASKS[task]} data=file data.path=a.csv data.columns=[n] {options}")
        return stop.value.args[0]

    monkeypatch.setattr(Estimator, "_prepare", stop_with_the_data)
    days = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=9), "n": [1, 1, 0, 1, 1, 1, 0, 0, 1]})
    assert read(days[::-1]) == read(days.query("n > 0"), "data.gaps=zero") == days["n"].tolist()
    with pytest.raises(SystemExit, match="no row for 3 of the 9 steps.*data.gaps=zero"):
        read(days.query("n > 0"))
    with pytest.raises(SystemExit, match="repeats a time.*data.sequence_column"):
        read(pd.concat([days, days]).sort_index())


def test_days_without_a_count_are_filled_here_and_in_a_saved_models_next_file(run):
    counts = np.random.default_rng(0).poisson(np.tile([4, 0.3, 4], 2).repeat(40))
    days = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=len(counts)).astype(str), "n": counts})
    days.query("n > 0").to_csv("a.csv", index=False)
    trained = run(f"task=poisson data.path=a.csv data.gaps=zero {QUICK}")
    assert pd.read_csv(trained / "rates.csv")["n"].min() == pytest.approx(
        counts.reshape(2, 3, 40)[:, 1].mean(), abs=0.05
    )
    states = pd.read_csv(run(f"task=poisson data.path=a.csv model={trained}/model.otpdag") / "states.csv")
    assert states["date"].equals(days["date"]) and states["row"].isna().equals(days["n"] == 0)


def test_covariates_are_neither_invented_nor_labels(run):
    Path("a.csv").write_text("day,n,site,dose\n1,3,a,1\n2,5,b,2\n4,1,a,1\n")
    command = "task=hmm data.path=a.csv data.columns=[n]"
    with pytest.raises(SystemExit, match=r"\. Set data.gaps=keep"):
        run(f"{command} task.covariates=[dose]")
    with pytest.raises(SystemExit, match="every step needs the values of its covariates"):
        run(f"{command} task.covariates=[dose] data.gaps=zero")
    with pytest.raises(SystemExit, match="'site' holds labels.*column of 0 and 1"):
        run(f"{command} task.covariates=[site] data.gaps=keep")


def test_a_run_names_its_solver_if_the_model_has_one(otpdag_cli, records, capsys, monkeypatch):
    pd.DataFrame({"estimate": [0.1, 0.9, -0.4, 0.5], "error": 0.3}).to_csv("a.csv", index=False)
    monkeypatch.setattr(PyroProgram, "pictures", lambda *_: {})  # its check is slow
    command = "task=program data.path=a.csv task.model._target_=examples.programs.meta_analysis.model budget=smoke"
    for _ in ("trained", "already run"):
        otpdag_cli(command)
        (record,) = records()
        assert "Adam" in record.details["solver"] and f"solver: {record.details['solver']}\n" in capsys.readouterr().out

    evaluate = PyroProgram.evaluate

    def without_a_solver(task, fitted):
        del fitted.solver_
        return evaluate(task, fitted)

    monkeypatch.setattr(PyroProgram, "evaluate", without_a_solver)
    monkeypatch.setattr(PyroProgram.estimator, "save", lambda _, path: path.touch())
    otpdag_cli(command, "results=other")
    assert "solver" not in records("other")[0].details and "solver:" not in capsys.readouterr().out
