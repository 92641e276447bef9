"""task=program, and the comparison behind `make versus`."""

from pathlib import Path

import pandas as pd
import pytest

import otpdag
from examples.programs import meta_analysis
from otpdag.records import Record, read_records
from otpdag.report.groups import group_records
from otpdag.report.versus import tally, versus
from scripts.versus import write_records


def test_a_users_program_is_fitted_from_a_file(otpdag_cli):
    estimate, error = meta_analysis.simulate(0)
    pd.DataFrame({"error": error, "estimate": estimate}).to_csv("studies.csv", index=False)
    model = "task.model._target_=examples.programs.meta_analysis.model"
    otpdag_cli("task=program data.path=studies.csv data.holdout=0.2 method.max_steps=30", model)
    (record,) = read_records(Path("results"), "sweep")
    fit = otpdag.PyroModel(meta_analysis.model, random_state=0, max_steps=30).fit(estimate[:240], error[:240])
    assert record.metrics["estimate of spread"] == pytest.approx(fit.parameters_["spread"], rel=1e-3)
    assert len(pd.read_csv(Path("results") / record.folder / "hidden_0.csv")["effect mean"]) == 240


def test_every_side_of_the_comparison_runs():
    write_records(Path("results"), "smoke", ["studies", "mixture"])
    records = read_records(Path("results"), "versus")
    assert sorted(record.status for record in records) == ["complete"] * 7 + ["not_applicable"]
    assert "Trace_MMD" in versus(group_records(records)).to_markdown()


def test_an_outcome_follows_the_sense_of_its_score_and_needs_a_steady_gap():
    def record(side, seed, gain):
        config = {"task": {"name": "versus"}, "data": {"name": "bars"}, "method": {"name": side}}
        steady = seed + gain * (1 + seed / 10)
        metrics = {"error": steady, "held_out_log_likelihood": steady, "reconstruction": gain * (-1) ** seed}
        return Record("versus", "cpu", seed, config, "bars", "", "complete", metrics=metrics)

    records = [record(side, seed, gain) for side, gain in (("J, ε = 0", 1), ("ELBO", 0)) for seed in range(5)]
    expected = {"error": {"loss": 1}, "held_out_log_likelihood": {"win": 1}, "reconstruction": {"tie": 1}}
    assert tally(group_records(records)) == expected
