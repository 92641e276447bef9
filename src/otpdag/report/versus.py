"""Compare the paper's objective with the ELBO and Trace_MMD on Pyro programs, from the records of `make versus`."""

from collections import Counter

import numpy as np
from scipy import stats

from otpdag.report.groups import Group, split
from otpdag.report.layouts import DATA, METHOD, SEEDS, log, plain, setting_heading
from otpdag.report.table import Column, Panel, Report

SCORES = (
    Column("error", "error of the parameters", 3, min),
    Column("held_out_log_likelihood", "held-out log-likelihood", 3, max),
    Column("reconstruction", "reconstruction", 3, min),
)
_TRANSPORT, _RIVALS, _LEVEL = ("J, ε = 0", "J, ε = 1"), ("ELBO", "Trace_MMD"), 0.05


def outcome(ours: Group, theirs: Group, score: Column) -> str | None:
    """A "win", a "loss" or a "tie", by a paired t-test over the seeds. None where it cannot be judged."""
    first, second = (
        {record.seed: value for record in group.complete if (value := record.metrics.get(score.key)) is not None}
        for group in (ours, theirs)
    )
    gaps = np.array([first[seed] - second[seed] for seed in first.keys() & second.keys()])
    if len(gaps) < 2:
        return None
    if not stats.ttest_1samp(gaps, 0).pvalue < _LEVEL:
        return "tie"
    return "win" if (gaps.mean() > 0) == (score.best is max) else "loss"


def outcomes(groups: list[Group]) -> list[dict[str, str | None]]:
    """A row for each program, transport side and rival, with the outcome of each score."""
    return [
        {"data": ours.data, "method": ours.method, "against": theirs.method}
        | {score.key: outcome(ours, theirs, score) for score in SCORES}
        for sides in split(groups, lambda group: (group.data, group.reference))
        for theirs in sides
        for ours in sides
        if ours.first.method in _TRANSPORT and theirs.first.method in _RIVALS and theirs.complete
    ]


def tally(groups: list[Group], side: str = "J, ε = 0", rival: str = "ELBO") -> dict[str, Counter[str]]:
    """For each score, the number of programs on which `side` has a "win", a "tie" and a "loss"."""
    rows = [row for row in outcomes(groups) if (row["method"], row["against"]) == (side, rival)]
    return {score.key: Counter(result for row in rows if (result := row[score.key])) for score in SCORES}


def versus(groups: list[Group]) -> Report:
    setting = Column("setting", "tuned to", of=lambda group: group.first.details.get("setting"))
    seconds = setting_heading("seconds", "CPU seconds", "method.seconds")
    note = (
        "Every side has the same guide, start and CPU seconds, and the best of four settings on another seed. "
        "The error is the matched KL for bars, and the worst absolute one for the studies' two parameters and the "
        "mixture's means. The likelihood, and the reconstruction's negative log-probability, are nats per held-out row."
    )
    headings = [Column(key, key, heading=True) for key in ("data", "method", "against")]
    judged = Panel("Outcomes", [*headings, *SCORES], outcomes(groups), f"By a paired t-test at the level {_LEVEL}.")
    scores = log(groups, (DATA, METHOD, seconds, *SCORES, setting, plain("steps", "steps"), SEEDS), "Scores", note)
    return Report("Transport against the ELBO, on Pyro programs", [scores, judged], brief=judged)
