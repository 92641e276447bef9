"""A record's identity, and results folders that earlier formats wrote."""

import json
import shutil
from pathlib import Path

import pytest

from otpdag.records import read_record, read_records
from otpdag.report.verify import verify

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
COMMAND = "task=poisson data=file data.path=counts.csv method=otp_paper task.n_components=2 budget=smoke"


@pytest.fixture
def old_folder():
    """Of the one run in `results`, which `COMMAND` made under format 2."""
    shutil.copytree(STORED / "v2_results", "results")
    shutil.move("results/counts.csv", "counts.csv")
    return next(Path("results/runs").iterdir())


def test_a_null_key_is_no_part_of_a_run(otpdag_cli, records, capsys):
    command = "task=poisson data=generated_counts budget=smoke"
    otpdag_cli(command)
    otpdag_cli(command, "+task.next_years_option=null")
    assert "Already run" in capsys.readouterr().out
    otpdag_cli(command, "task.smoothing=0")
    assert {record.task["smoothing"] for record in records()} == {None, 0}


def test_a_finished_old_run_is_not_run_again(old_folder, otpdag_cli, records, capsys):
    otpdag_cli(COMMAND)
    assert f"Already run. Files are in {old_folder}" in capsys.readouterr().out
    assert [Path("results", record.folder) for record in records()] == [old_folder]


def test_an_old_checkpoint_without_a_record_resumes(old_folder, otpdag_cli, records, capsys):
    otpdag_cli(COMMAND, "results=fresh")
    shutil.rmtree("results/records")
    shutil.copy(next(Path("fresh").rglob("main.ckpt")), old_folder)
    otpdag_cli(COMMAND)
    assert f"Resuming {old_folder}" in capsys.readouterr().out
    assert [Path("results", record.folder) for record in records()] == [old_folder]


def test_old_and_new_records_of_a_cell_match_and_count_once(old_folder, otpdag_cli, records):
    otpdag_cli("-m", COMMAND, "results=fresh seed=0,1")
    assert verify(Path("fresh"), Path("results"))[:2] == (1, 0)
    shutil.copytree("fresh/records", "results/records", dirs_exist_ok=True)
    assert len(records()) == 3
    assert sorted(record.seed for record in read_records(Path("results"), "sweep")) == [0, 1]


def test_every_stored_record_opens_whole_under_its_name():
    paths = [*STORED.glob("*/records/**/*.json"), *ROOT.glob("results/reference/records/*/*.json")]
    assert {json.loads(path.read_bytes())["format_version"] for path in paths} == {1, 2, 3}
    for path in paths:
        record, content = read_record(path), json.loads(path.read_bytes())
        assert (record.key, record.metrics, record.details) == (path.stem, content["metrics"], content["details"])
        assert all(record.task[key] == value for key, value in content["config"]["task"].items())
        assert None not in [*record.task.values(), *record.config["data"].values()]
