from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from otpdag.records import Record, mark_last_run, read_record, read_records
from otpdag.report.catalogue import ITEMS, render
from otpdag.report.cli import main
from otpdag.report.groups import group_records
from otpdag.report.verdicts import verdicts
from otpdag.report.verify import verify
from otpdag.revisions import method_revision

RESULTS, REFERENCE = Path("results"), Path(__file__).parents[2] / "results/reference"


def write(
    seed,
    kl,
    method="otp",
    budget="cpu",
    eta=1,
    label="bars",
    experiment="uneven",
    results=RESULTS,
    age=0,
    scores=(),
    **details,
):
    config = {"task": {"name": "bars"}, "data": {"name": "bars10"}, "method": {"name": method, "eta": eta}}
    metrics = {"kl": kl, "alpha_error": 0.5, "recovered": 0, "epochs": 3, "seconds": seed, **dict(scores)}
    record = Record(experiment, budget, seed, config, label, "checksum", "complete", None, metrics, details)
    record.revisions = {"method": method_revision(method, "bars") - age}
    record.write(results)
    mark_last_run(results, record)


def test_only_seeds_are_averaged_and_the_last_budget_is_shown():
    write(0, 9.0, budget="smoke"), write(0, 1.0), write(1, 3.0), write(0, 7.0, eta=2)
    write(2, 99.0, results=RESULTS / "reference")
    main(["uneven"])
    table = pd.read_csv("results/tables/uneven.csv")
    assert table[["kl", "seeds", "variant"]].to_numpy().tolist() == [[2, 2, "method.eta=1"], [7, 1, "method.eta=2"]]
    assert table["kl_sd"][0] == pytest.approx(2**0.5)
    main(["uneven", "--budget", "smoke"])
    assert "9.0000" in Path("results/tables/uneven.md").read_text()


def test_users_words_stay_text_in_every_format():
    write(0, 1.0, label=r"=1+1 <b>|\input{x}_%", experiment="sweep")
    main(["sweep", "html"])
    for name, escaped in {
        "tables/sweep.csv": "'=1+1",
        "tables/sweep.md": r"\<b\>\|\\input",
        "tables/sweep.tex": r"\textbackslash{}input\{x\}\_\%",
        "report.html": "&lt;b&gt;",
    }.items():
        assert escaped in (RESULTS / name).read_text()
    assert "make table4" in (RESULTS / "report.html").read_text()


def test_verify_allows_the_spread_and_names_what_differs():
    for seed, kl in enumerate([1.0, 1.1, 1.2]):
        write(seed, kl, results=RESULTS / "reference")
    with pytest.raises(SystemExit, match="No run"):
        main(["verify"])
    write(0, 1.3)
    main(["verify"])
    write(0, 2.0)
    with pytest.raises(SystemExit, match="1 scores differ"):
        main(["verify"])


def rates(seed, l1, method="otp_paper", budget="paper", results=RESULTS):
    config = {
        "task": {"name": "poisson", "stay_probability": 0.95},
        "data": {"name": "paper_counts"},
        "method": {"name": method},
    }
    metrics = {"rate_1": 12 + l1, "l1": l1, "found": l1 < 1, "epochs": 20_000}
    revisions = {"method": method_revision(method, "poisson")}
    Record("table3", budget, seed, config, "", "", "complete", None, metrics, revisions=revisions).write(results)


@pytest.mark.parametrize(
    ("errors", "n_differences"), [([0.5, 40, 0.6, 30, 0.4], 0), ([40], 0), ([40, 30, 20, 50, 60], 1), ([0.9] * 5, 2)]
)
def test_verify_compares_luck_as_a_rate_and_scores_among_successes(errors, n_differences):
    for seed, error in enumerate([0.45, 0.5, 0.55, 0.5, 0.5]):
        rates(seed, error, results=RESULTS / "reference")
    for seed, error in enumerate(errors):
        rates(seed, error)
    assert len(verify(RESULTS, RESULTS / "reference")[2]) == n_differences


def verdict_on(claim):
    return next(row for row in verdicts(RESULTS).panels[0].rows if claim in row["claim"])


def test_the_screen_and_the_verdict_count_failed_seeds(capsys):
    rates(0, 0.25), rates(1, 0.75), rates(2, 40), rates(0, 0.1, "map", "cpu")
    main(["table3", "--budget", "cpu"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "0.95 OTP-DAG 12.75 [11.57] – [86.92] – [60.36] – [33.06] 0.75 [0.23] 2 of 3" in lines
    row = verdict_on("Table 3")
    assert (row["measured"], row["verdict"]) == ("0.75; 2 of 3", "does not hold") and "mean of 13.67" in row["scores"]


@pytest.mark.parametrize("name", [name for name in ITEMS if (REFERENCE / "records" / name).exists()])
def test_each_reference_table_fits_one_screen(name):
    table, _ = render(replace(ITEMS[name], figures=()), REFERENCE, "cpu")
    assert len(table.to_screen().splitlines()) <= 36


def bars(kl=0.1, released_kl=(0.9,), epochs=300, baseline_epochs=300, label="bars", curve=()):
    """The paper has a KL of 0.90 ± 0.14, a JS of 0.68 and an HL of 2.61."""
    learning_curve = [{"step": step, "kl": score} for step, score in enumerate(curve, 1)]
    for method, score in [("batch_em", 1.0), ("svi", 2.0)]:
        write(0, score, method, experiment="table1", scores={"epochs": baseline_epochs}, learning_curve=learning_curve)
    for seed, score in enumerate(released_kl):
        scores = {"epochs": epochs, "released_kl": score, "released_js": 0.68, "released_hellinger": 2.61}
        write(seed, kl, "otp_paper", "paper", label=label, experiment="table1", scores=scores)
    return verdict_on("truest topics, 10 bars")


@pytest.mark.parametrize(("kl", "verdict"), [(0.1, "holds"), (1.5, "holds in part"), (3.0, "does not hold")])
def test_a_claim_is_judged_against_the_baselines_whatever_the_number(kl, verdict):
    row = bars(kl)
    assert (row["number"], row["verdict"]) == ("matches", verdict)


@pytest.mark.parametrize(
    ("released_kl", "number"),
    [
        ([0.63], "matches"),
        ([0.61], "lower than published"),
        ([1.19], "higher than published"),
        ([1.1, 1.3], "matches"),  # 0.3 off, where twice the two spreads together is 0.4
    ],
)
def test_a_number_is_judged_on_both_sides_with_both_spreads(released_kl, number):
    row = bars(released_kl=released_kl)
    assert (row["number"], row["verdict"]) == (number, "holds")


@pytest.mark.parametrize(
    ("size", "number", "remark"),
    [
        ({"epochs": 15}, "not tested at full size", "OTP-DAG ran 15 epochs of the paper's 300"),
        ({"label": "bars (subset of 9)"}, "not tested at full size", "subset"),
        ({"baseline_epochs": 50, "curve": [9, 6, 4, 3, 2, 1]}, "matches", "Batch EM ran 50 epochs"),
    ],
)
def test_a_smaller_run_decides_nothing_and_says_what_it_shows(size, number, remark):
    row = bars(**size)
    assert (row["number"], row["verdict"]) == (number, "not tested at full size")
    assert remark in row["remarks"] and "At this size the claim holds." in row["remarks"]


def test_a_baseline_may_stop_once_it_has_stopped_changing():
    assert bars(baseline_epochs=50, curve=[9, 2, 1.1, 1, 1, 1])["verdict"] == "holds"


def test_the_papers_methods_come_first_under_its_names_and_at_its_budget():
    bars(), write(0, 7.0, experiment="table1"), write(0, 4.0, "svi", "paper", experiment="table1")
    papers, ours = render(replace(ITEMS["table1"], figures=()), RESULTS, "cpu")[0].briefs
    assert {row["method"]: row["kl"].measured.mean for row in papers.rows} == {"OTP-DAG": 0.1, "Batch EM": 1, "SVI": 4}
    assert ours.cells() == [["metric", "otp"], ["matched KL ↓", "7.0000"]]


def test_the_page_leads_with_findings_and_follows_the_papers_order():
    bars(kl=3.0), rates(0, 0.25), write(0, 1.0)
    main(["html", "--budget", "cpu"])
    page = (RESULTS / "report.html").read_text(encoding="utf-8")
    parts = "These do not hold", '<td class="no">does not hold', "<h3>Table 1", "<h3>Table 3", "<h3>Topics of unequal"
    assert sorted(parts, key=page.index) == [*parts]


def test_a_target_plans_the_fits_that_its_sweeps_have_left():
    from scripts.plan import plan

    write(1, 1.0, "svi", experiment="table1")
    text = plan([["experiment=table1", "method=svi,batch_em", "data=bars30", "data=bars10"]], RESULTS, jobs=2)
    assert "svi, batch_em on bars10, with 5 seeds at budget cpu: 10 fits, 1 of them done" in text
    assert "About 1 min" in text
    assert "not known" in plan([["experiment=table1", "budget=smoke"]], RESULTS, jobs=2)


@pytest.mark.parametrize(
    ("flaw", "mark"), [({"age": 1}, "earlier revision"), ({"cut_short": "budget"}, "cut short at 3 epochs")]
)
def test_an_outdated_or_shortened_run_is_marked_and_left_out_of_verdicts_and_figures(flaw, mark):
    shown = {"controls": {}, "topics": [[0.25] * 4], "truth": [[0.25] * 4], "experiment": "table1", "budget": "paper"}
    write(0, 1.0, "batch_em", experiment="table1"), write(0, 2.0, "svi", experiment="table1")
    write(0, 0.125, "otp_paper", **shown, **flaw)
    main(["table1"])
    assert mark in Path("results/tables/table1.md").read_text()
    assert pd.read_csv("results/tables/table1.csv")["kl"][0] == 0.125
    assert {row[answer] for row in verdicts(RESULTS).brief.rows for answer in ("measured", "verdict")} == {"not run"}
    assert render(ITEMS["figure3"], RESULTS, "paper")[1] == {}
    write(0, 0.125, "otp_amortised", **shown)
    assert list(render(ITEMS["figure3"], RESULTS, "paper")[1]) == ["figure3"]


@pytest.mark.parametrize(("seconds", "verdict"), [(11, "holds"), (20, "holds in part"), (90, "does not hold")])
def test_speed_is_judged_against_map_and_across_sizes(seconds, verdict):
    for method, size, total in [("otp_paper", 4, 10), ("otp_paper", 64, seconds), ("map", 4, 15), ("map", 64, 50)]:
        config = {
            "task": {"name": "chorales", "n_components": size},
            "data": {"name": "jsb"},
            "method": {"name": method},
        }
        metrics = {"seconds": total, "test_nats": 9, "epochs": 4000 if method == "otp_paper" else 100}
        revisions = {"method": method_revision(method, "chorales")}
        Record("figure5", "cpu", 0, config, "", "", "complete", metrics=metrics, revisions=revisions).write(RESULTS)
    assert verdict_on("quicker")["verdict"] == verdict


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_record_still_opens_under_its_key(version):
    (path,) = (Path(__file__).parents[1] / "stored" / version / "records").glob("*.json")
    assert read_record(path).key == path.stem


def test_a_time_to_target_says_how_many_seeds_reached_it():
    config = {"task": {"name": "bench"}, "data": {"name": "bars"}, "method": {"name": "otp"}}
    for seed, seconds in enumerate([1.0, None, 3.0]):
        metrics = {"kl": 0.1, "seconds_to_target": seconds, "seconds": 5.0}
        Record("bench", "cpu", seed, config, "bars", "", "complete", None, metrics, {"quality": "kl"}).write(RESULTS)
    main(["bench"])
    table = pd.read_csv("results/tables/bench.csv")
    assert table[["seconds_to_target", "reached", "seeds"]].to_numpy().tolist() == [[2, 2, 3]]


def test_growth_is_drawn_as_mean_time_against_size_with_a_line_for_each_work(monkeypatch):
    for size, seed, seconds in [(1000, 0, 8.0), (1000, 1, 10.0), (200, 0, 1.0), (200, 1, 3.0)]:
        config = {"task": {"name": "bench"}, "data": {"name": "growth"}, "method": {"name": f"rows: {size:,}"}}
        metrics = {"size": size, "seconds": seconds}
        Record("bench", "cpu", seed, config, "", "", "complete", None, metrics, {"quality": "size"}).write(RESULTS)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    figures = import_module("scripts.bench.figures").bench_figures(group_records(read_records(RESULTS, "bench")))
    (line,) = figures["growth"].axes[0].lines
    assert (line.get_label(), line.get_xydata().tolist()) == ("rows", [[200, 2], [1000, 9]])
