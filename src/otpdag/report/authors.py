"""Our runs of the authors' own code, beside `otp_paper` and the published values.

That code is not part of this project, so its runs have no records. `authors.json` keeps each seed's scores, with the
commit and the settings that gave them. Its `shorter_runs` stay out of the table, which is of the paper's full length.
"""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from otpdag.report import published
from otpdag.report.evidence import Evidence, median_and_sd
from otpdag.report.groups import Stat, mean_and_sd
from otpdag.report.layouts import DATA_TITLES
from otpdag.report.table import Column, Panel

_SCORES = {
    **{"released_kl": "Table 1's KL", "kl": "matched KL", "patterns": "patterns"},
    **{"coherence": "coherence", "diversity": "diversity"},
    **{"l1": "median L1", "found": "share that find the rates", "test_nats": "test nats a step"},
}


def authors_runs() -> dict[str, Any]:
    return json.loads(files("otpdag.report").joinpath("authors.json").read_bytes())


def _published(data: str) -> dict[str, Stat]:
    if data in published.TABLE1:
        return {"released_kl": Stat(*published.TABLE1[data]["OTP-DAG"][0])}
    if data in published.TABLE2:
        coherence, diversity = published.TABLE2[data]["OTP-DAG"]
        return {"coherence": Stat(*coherence), "diversity": Stat(*diversity)}
    return {"l1": Stat(published.l1_error(published.TABLE3[0.95]["OTP-DAG"]))} if data == "paper_counts" else {}


def _summary(metric: str, values: list[float]) -> str:
    if not values:
        return "–"
    stat = median_and_sd(values) if metric == "l1" else mean_and_sd(values)
    return f"{(Stat(stat.mean) if metric == 'found' else stat).text(2)} ({len(values)})"


def authors_panel(results: Path) -> Panel:
    stored, rows = authors_runs(), []
    for work in stored["runs"]:
        ours, theirs = Evidence(results, work["experiment"], work["data"], **work["task"]), _published(work["data"])
        for metric, title in _SCORES.items():
            by_commit = {
                commit: [scores[metric] for scores in run["seeds"].values() if metric in scores]
                for commit, run in work["commits"].items()
            }
            if any(by_commit.values()):
                full_length = [] if ours.shortfalls("otp_paper") else ours.values("otp_paper", metric)
                rows.append(
                    {"data": DATA_TITLES[work["data"]], "score": title, "published": theirs.get(metric)}
                    | {commit: _summary(metric, by_commit.get(commit, [])) for commit in stored["commits"]}
                    | {"otp_paper": _summary(metric, full_length)}
                )
    headings = [Column(key, key, heading=True) for key in ("data", "score")]
    sides = [Column(key, key) for key in ("published", *stored["commits"], "otp_paper")]
    commits = " ".join(f"{commit} {about}" for commit, about in stored["commits"].items())
    note = f"Mean ± sd (seeds), at the paper's full length. Commits are of {stored['repository']}. {commits}"
    return Panel("The authors' own code", [*headings, *sides], rows, note)
