"""Tables and figures from records made by hand: labels, LaTeX, sweeps, the reference, and the limits of pictures."""

import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from otpdag.canvas import canvas, save
from otpdag.core.pictures import draw_graph
from otpdag.records import Record, read_record
from otpdag.report.catalogue import ITEMS, item_named, render
from otpdag.report.cli import main
from otpdag.report.tex import to_latex
from otpdag.revisions import method_revision

RESULTS, REFERENCE = Path("results"), Path(__file__).parents[2] / "results/reference"
TASKS = {"table1": "bars", "table2": "topics", "table3": "poisson", "table4": "images", "figure5": "chorales"}
TASKS |= {"presence": "topics", "uneven": "bars", "earthquakes": "poisson", "networks": "network"}
TASKS |= dict.fromkeys(["ablation", "ladder", "transport"], "bars")
SCORES = ["kl", "coherence", "l1", "psnr_256", "test_nats", "held_out_log_likelihood"]


def write(experiment, method, metrics, seed=0, data="d", budget="cpu", task=(), details=(), revision=0, **settings):
    name = TASKS.get(experiment, "belief_net")
    config = {
        "task": {"name": name, "n_components": 4, "n_rows": 9, **dict(task)},
        "data": {"name": data},
        "method": {"name": method, **settings},
    }
    metrics = {"epochs": 7, "steps": 70, "seconds": 1, **metrics}
    details = {"top_words": [["a"]], "dino_size": 8, **dict(details)}
    record = Record(experiment, budget, seed, config, data, "sum", "complete", None, metrics, details)
    record.revisions = {"method": revision or method_revision(method, name)}
    record.write(RESULTS)
    return record


def screen(name, metrics=()):
    table = render(item_named(name, metrics), RESULTS, "cpu")[0]
    return [" ".join(line.split()) for line in table.to_screen().splitlines()]


@pytest.mark.parametrize("name", [*TASKS, "mine"])
def test_each_configuration_and_revision_is_printed_under_its_own_label(name):
    for score, eta, revision in [(11, 0.1, 1), (22, 30, 1), (33, 30, 2)]:
        write(name, "ours", dict.fromkeys(SCORES, score), eta=eta, revision=revision)
    text = "\n".join(screen(name))
    assert all(each in text for each in ("11", "22", "33", "0.1", "30", "revision"))


def test_a_setting_is_named_where_it_differs_between_data_sets_or_methods_or_was_typed():
    write("table2", "ours", {"coherence": 1}, data="a", eta=0.1)
    write("table2", "ours", {"coherence": 2}, data="b", eta=30)
    write("table2", "svi", {"coherence": 3}, data="a", task={"binarised": True, "perplexity": False})
    record = write("table2", "batch_em", {"coherence": 4}, data="a", n_init=9)
    record.environment["overrides"] = ["method.n_init=9"]
    record.write(RESULTS)
    papers, ours = render(ITEMS["table2"], RESULTS, "cpu")[0].briefs
    head, first, second = ours.cells()
    assert {name: a or b for name, a, b in zip(head[2:], first[2:], second[2:], strict=True)} == {
        "ours method.eta=0.1": "1.00",
        "ours method.eta=30": "2.00",
    }
    assert {row["method"]: str(row["coherence"]) for row in papers.rows} == {
        "SVI task.binarised=True": "3.00",
        "Batch EM method.n_init=9": "4.00",
    }


def test_fewer_epochs_than_the_papers_are_shown_and_marked_and_a_gap_names_its_command():
    for data, method in product(("bbc", "dblp"), ("svi", "batch_em")):
        write("table2", method, {"coherence": 3, "epochs": 1000}, data=data, budget="paper")
    write("table2", "otp_paper", {"coherence": 5, "epochs": 30}, data="dblp", budget="paper", epochs=30)
    write("table2", "otp_paper", {"coherence": 9, "epochs": 1000}, data="bbc", budget="paper", epochs=1000)
    text = " ".join(screen("table2"))
    assert "DBLP OTP-DAG 5.00* [3.90]" in text and "otp_paper on DBLP at 30 epochs" in text
    assert "size on dblp. To add them: make table2 BUDGET=paper ARGS=method=otp_paper,batch_em,svi" in text
    write("table2", "otp_paper", {"coherence": 4, "epochs": 1000}, data="dblp", budget="paper", epochs=1000)
    text = " ".join(screen("table2"))
    assert "BBC News OTP-DAG 9.00 [9.79]" in text and "make table2" not in text


@pytest.mark.parametrize("name", [*TASKS, "mine"])
@pytest.mark.parametrize("second_seed", [dict.fromkeys(SCORES, 11), dict.fromkeys(SCORES), {}])
def test_a_score_that_some_seeds_lack_is_marked_and_the_mark_is_explained(name, second_seed):
    write(name, "ours", dict.fromkeys(SCORES, 11))
    write(name, "ours", second_seed, seed=1)
    table, lacking = render(item_named(name), RESULTS, "cpu")[0], not any(second_seed.values())
    for text in (table.to_screen(), table.to_markdown()):
        assert set(re.findall(r"\b11\b[\d.± †]*(‡?)", text)) == {"‡" * lacking}
    for text in (table.to_screen(), table.to_markdown(), to_latex(table, name)):
        assert ("from only some of the seeds" in " ".join(text.split())) == lacking


def test_a_stand_in_score_is_never_beside_the_published_one():
    def row(**scores):
        write("table4", "vqvae", {"lpips_vgg": 0.123, "fd_dinov2": 900, **scores}, data="mnist")
        return next(line for line in screen("table4") if line.startswith("VQ-VAE")).replace("†", "")

    assert row(lpips_256=None) == "VQ-VAE – [0.98] – [33.37] 0.123 900.0 – [47.2] 70 7 1"
    assert row(lpips_256=0.5, rfid=9) == "VQ-VAE – [0.98] – [33.37] 0.50 [0.02] 9.0 [4.8] – [47.2] 70 7 1"


def test_table4_leads_with_each_methods_longest_run_and_keeps_the_others():
    for method, steps, eta in [*product(("vqvae", "otp"), (20, 900, 300), [None]), ("otp", 50, 3)]:
        details = {"learning_curve": [{"step": step, "psnr": 1} for step in (1, steps)]}
        metrics = {"psnr_256": steps / 100, "steps": steps}
        write("table4", method, metrics, data="svhn", details=details, max_steps=steps, eta=eta)
    table, figures = render(ITEMS["table4"], RESULTS, "cpu")
    papers, ours = table.briefs
    assert [(row["method"], str(row["steps"])) for row in papers.rows] == [("OTP-DAG", "–"), ("VQ-VAE", "900")]
    assert set(ours.cells()[-1]) == {"steps", "900", "50"}
    assert len(table.panels[0].rows) == 7 and "longest run" in papers.note
    assert sorted(line.get_xdata()[-1] for line in figures["table4_curves"].axes[0].lines) == [50, 900, 900]


@pytest.mark.parametrize(("epochs_run", "mark"), [(72, "*"), (100, "")])
def test_more_steps_than_the_default_are_still_marked_until_they_reach_the_papers_epochs(epochs_run, mark):
    metrics = {"perplexity": 400, "steps": 9000, "epochs": epochs_run}
    write("table4", "otp_paper", metrics | {"lpips_vgg": 0.5}, data="svhn", max_steps=9000, epochs=100)
    write("table4", "otp_paper", metrics, data="mnist", max_steps=9000, epochs=100)
    rows = [row for row in render(ITEMS["table4"], RESULTS, "cpu")[0].briefs[0].rows if row["method"] == "OTP-DAG"]
    assert {row["data"]: str(row["lpips_vgg"]) for row in rows} == {"MNIST": "–", "SVHN": f"0.500{mark}"}


@pytest.mark.parametrize(("late_score", "lacking"), [(5, False), (4, True)])
def test_a_short_baseline_fills_its_cell_only_once_it_has_stopped_changing(late_score, lacking):
    for method in ("otp_paper", "batch_em"):
        write("table2", method, {"coherence": 3, "epochs": 1000}, data="bbc", budget="paper")
    curve = [{"step": step, "document_npmi": score} for step, score in [(1, 0), (5, late_score), (8, 5), (10, 5)]]
    write("table2", "svi", {"coherence": 3}, data="bbc", budget="paper", details={"learning_curve": curve})
    assert ("lack runs" in " ".join(screen("table2"))) == lacking


def test_presence_shows_both_budgets():
    write("presence", "otp_paper", {"coherence": 13, "epochs": 1000}, budget="paper", eta=0)
    write("presence", "svi", {"coherence": 4}, task={"binarised": True})
    assert {"d otp_paper 0 yes paper 13.00 1 1000.0", "d svi yes cpu 4.00 1 7.0"} <= set(screen("presence"))


def test_latex_bolds_the_best_measured_mean_and_labels_what_is_published():
    for method, seed, score in [("svi", 0, 1), ("svi", 1, 3), ("batch_em", 0, 1.5)]:
        write("table2", method, {"coherence": score}, seed, "bbc")
    main(["table2"])
    tex = (RESULTS / "tables/table2.tex").read_text()
    assert "Batch EM & 1.50 &" in tex and r"SVI & \textbf{2.00$\pm$1.41} &" in tex
    assert r"published & 7.84$\pm$0.49 & 91.0$\pm$2.3" in tex
    assert r"\label{tab:table2}" in tex and "Budget: cpu. Seeds in a cell: 1 to 2. Data: bbc." in tex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page():
    for eta in range(60):
        write("mine", "[*ours", {f"score_{each}": eta / 7 for each in "θ漢é%&"}, eta=eta, note="a\\b " * 30 + str(eta))
    reports = {"mine": render(item_named("mine", [f"score_{each}" for each in "θ漢é%&"]), RESULTS, "cpu")[0]}
    for name in ("table1", "table2", "table3", "table4"):
        reports[name] = render(replace(ITEMS[name], figures=()), REFERENCE, "cpu")[0]
    Path("all.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\textwidth=5.5in\textheight=9in\begin{document}"
        + "".join(to_latex(report, name) + "\\clearpage\n" for name, report in reports.items())
        + r"\end{document}",
        encoding="utf-8",
    )
    log = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, check=True).stdout
    assert b"Float too large" not in log and b"Overfull" not in log


def test_figure5a_draws_the_median_seed_with_the_rate_of_success():
    for seed, error in enumerate([40, 0.2, 0.5]):
        paths = {"backward": [seed] * 2, "viterbi": [seed] * 2, "counts": [1, 2]}
        task, metrics = {"stay_probability": 0.95}, {"l1": error, "found": error < 1, "epochs": 20_000}
        write("table3", "otp_paper", metrics, seed, budget="paper", task=task, details=paths)
    for seed, seconds in enumerate([1, 3]):
        write("figure5", "map", {"test_nats": 9, "seconds": seconds}, seed)
    figures = render(ITEMS["figure5"], RESULTS, "cpu")[1]
    first, times = figures["figure5a"].axes[0], figures["figure5b"].axes[1]
    assert list(first.lines[1].get_ydata()) == [2, 2] and "2 of 3 seeds" in figures["figure5a"].get_label()
    assert "Budget: paper." in figures["figure5a"].get_label() and "udget" not in figures["figure5a"].get_suptitle()
    assert times.get_yscale() == "log"
    assert times.collections[0].get_segments()[0][:, 1] == pytest.approx([2 - 2**0.5, 2 + 2**0.5])


def test_learning_curves_average_seeds_and_keep_shortened_runs():
    for method, seed, level in [("otp", 0, 1), ("otp", 1, 3), ("otp_paper", 0, 5)]:
        details = {"learning_curve": [{"step": step, "kl": level} for step in (1, 10, 100)]}
        write("table1", method, {"kl": 1}, seed, details=details, epochs=30)
    (axes,) = render(ITEMS["table1"], RESULTS, "cpu")[1]["table1_curves"].axes
    assert {line.get_label(): line.get_ydata()[0] for line in axes.lines} == {"otp": 2, "OTP-DAG": 5}
    assert axes.get_xscale() == "log"


def test_one_setting_of_a_new_task_gives_sorted_rows_and_lines_with_the_baseline_as_a_level():
    etas = [1e-05, 0.35, 2, 10, 100]
    for eta in etas:
        for seed in (0, 1):
            write("mine", "ours", {"bits": eta + seed}, seed, details={"cut_short": "settings"}, eta=eta, max_steps=70)
    write("mine", "wake_sleep", {"bits": 4})
    rows = [line for line in screen("mine") if line.startswith("ours")]
    assert [float(row.split()[1]) for row in rows] == etas and "2.5 ± 0.71* 2 *cut short at 70 steps" in rows[2]
    (axes,) = render(item_named("mine"), RESULTS, "cpu")[1]["mine"].axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[eta, eta + 0.5] for eta in etas]))
    assert axes.lines[1].get_ydata()[0] == 4 and axes.get_xscale() == "log"
    main(["mine", "html"])
    assert (RESULTS / "figures/mine.pdf").read_bytes().startswith(b"%PDF")
    assert "<h3>mine: " in (RESULTS / "report.html").read_text(encoding="utf-8")


def test_two_settings_give_a_heat_map():
    for eta in (2, 10):
        for tau in (0.5, 1, 3):
            write("mine", "ours", {"bits": eta * tau}, eta=eta, tau=tau, warmup_steps=int(eta))
    axes = render(item_named("mine"), RESULTS, "cpu")[1]["mine"].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("method.eta", "method.tau")
    assert axes.images[0].get_array().tolist() == [[1, 5], [2, 10], [6, 30]]


def test_the_default_fits_a_terminal_and_metrics_are_chosen_by_name():
    for eta in (1, 2):
        write("mine", "ours", {f"score_number_{index}": index for index in range(20)}, eta=eta)
    lines = render(item_named("mine"), RESULTS, "cpu")[0].to_screen().splitlines()
    assert max(map(len, lines)) <= 120 and sum(line.startswith("ours") for line in lines) == 2
    assert "ours 2 19 3 1" in screen("mine", ["score_number_19", "score_number_3"])
    with pytest.raises(SystemExit, match="Did you mean 'score_number_3'"):
        main(["mine", "--metrics", "scorenumber_3"])


@pytest.mark.parametrize(
    ("change", "joined"), [({}, True), ({"budget": "smoke"}, False), ({"data_checksum": "x"}, False)]
)
def test_the_reference_joins_from_anywhere_only_where_data_and_budget_agree(change, joined):
    shipped = map(read_record, sorted(REFERENCE.glob("records/earthquakes/*.json")))
    record = next(each for each in shipped if each.method == "map")
    record.config["method"]["name"] = "ours"
    vars(record).update(change, experiment="mine")
    record.write(RESULTS)
    main(["mine", "--with-reference"])
    assert ("map (reference)" in set(pd.read_csv("results/tables/mine.csv")["method"])) == joined
    with pytest.raises(SystemExit, match="--reference CLONE/results/reference"):
        main(["mine", "--with-reference", "--reference", "nowhere"])


def test_only_the_named_experiments_failures_are_cleared():
    kept = [write("mine", "ours", {"bits": 1}), write("other", "ours", {})]
    for record in (write("mine", "ours", {}, seed=1), kept[1]):
        record.status = "failed"
        record.write(RESULTS)
    main(["mine", "--clear-failed"])
    assert set(RESULTS.glob("records/*/*.json")) == {record.path(RESULTS) for record in kept}


def test_a_narrow_encoding_stops_nothing(monkeypatch):
    write("mine", "ours", {"λ": 1})
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    main(["mine"])
    assert rb"\u03bb" in stream.buffer.getvalue() and "λ" in Path("results/tables/mine.md").read_text(encoding="utf-8")


def long_label():
    figure, axes = canvas(1, 1, 4, 3)
    axes[0, 0].text(0, 0, "x" * 2050, rotation=90, in_layout=True)
    figure.set_layout_engine("none")
    return figure


@pytest.mark.parametrize(
    "draw",
    [
        lambda: draw_graph([{"name": f"x{i}", "parents": [f"x{i - 1}"] * (i > 0)} for i in range(1200)]),
        lambda: draw_graph([{"name": "x" * 2050, "parents": []}]),
        long_label,
    ],
)
def test_every_picture_can_be_opened(draw):
    save(draw(), Path("picture.png"))
    assert max(Image.open("picture.png").size) < 5000


@pytest.mark.parametrize("name", [*TASKS, "mine"])
def test_an_experiment_whose_every_run_failed_still_gives_its_errors(name):
    record = write(name, "otp_paper", {}, epochs="many")
    vars(record).update(status="failed", error="out of memory", metrics={}, details={})
    record.write(RESULTS)
    main([name])
    assert "out of memory" in (RESULTS / f"tables/{name}.md").read_text(encoding="utf-8")
