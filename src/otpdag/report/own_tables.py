"""Build the tables that the paper does not have: general graphs, the ablations and the benchmarks."""

from collections.abc import Sequence
from dataclasses import replace

from otpdag.report.groups import Group, Stat, by_data, split
from otpdag.report.labels import names
from otpdag.report.layouts import DATA, METHOD, RUNS, SEEDS, comparison, heading, log, plain, setting_heading
from otpdag.report.table import Column, Panel, Report

_BOOKKEEPING = {"steps", "epochs", "seconds", "score_is_exact", "test_images", "peak_mb"}
_MAIN_SCORES = {
    "bars": {"kl": min, "recovered": max, "alpha_error": min},
    "topics": {"coherence": max, "diversity": max, "held_out_perplexity": min},
    "poisson": {"l1": min, "found": max},
    "chorales": {"test_nats": min},
    "images": {"psnr": max, "perplexity": max},
    "network": {"gap": min, "probability_error": min},
}


def by_task(groups: Sequence[Group]) -> list[list[Group]]:
    return split(groups, lambda group: group.task_name)


def measured(groups: Sequence[Group]) -> list[str]:
    """The scores that these runs have, with their task's main ones first."""
    keys = dict.fromkeys(key for group in groups for record in group.complete for key in record.metrics)
    main = [key for key in _MAIN_SCORES.get(groups[0].task_name, ()) if key in keys]
    return [*main, *(key for key in keys if key not in {*main, *_BOOKKEEPING})]


def _main_scores(groups: Sequence[Group], most: int = 3) -> list[Column]:
    scores = (_MAIN_SCORES.get(block[0].task_name, dict.fromkeys(measured(block))) for block in by_task(groups))
    return [Column(key, key, None, best) for directions in scores for key, best in list(directions.items())[:most]]


def _logs(groups: Sequence[Group], *headings: Column) -> list[Panel]:
    return [
        log(block, (DATA, METHOD, *headings, *_main_scores(block), *RUNS), block[0].task_name)
        for block in by_task(groups)
    ]


def networks(groups: list[Group]) -> Report:
    def kind(group: Group) -> str | None:
        return ("exact" if all(group.values("score_is_exact")) else "bound") if group.complete else None

    scores = (
        Column("held_out_log_likelihood", "held-out log-likelihood", 3, max),
        Column("score", "which is", of=kind),
        Column("gap", "gap to the truth", 4),
        Column("probability_error", "worst probability", 3),
        Column("mean_error", "worst mean, in sd", 3),
        Column("moment_error", "worst moment", 3),
    )
    sizes = ", ".join(sorted({f"{group.first.task['n_rows']:,}" for group in groups}))
    note = (
        f"Each seed draws its own {sizes} training rows, and as many to test on. Likelihoods are nats per row. "
        "Parameters are scored for the coin and the mixture, which are identified up to a relabelling. Those of "
        "the Figure 1 graph, child and alarm are not, and the factor's sign is not, so those graphs, with cancer "
        "and asia, are scored by the observed distribution. batch_em does not apply where an unknown must be sampled."
    )
    brief = comparison(groups, [replace(scores[0], title="nats ↑")], "Held-out log-likelihood per row.")
    return Report("General graphs", [log(groups, (DATA, METHOD, *scores, *RUNS), note=note)], brief=brief)


def ablation(groups: list[Group]) -> Report:
    change = heading("ablation", "ablation", lambda group: group.first.config.get("ablation") or "none", "ablation")
    groups = sorted(groups, key=lambda group: (group.data, change.value(group) != "the full method"))
    note = (
        "An exact coupling runs ε = 0 as the limit 0.01. Without a polish, η keeps its first value to the end. "
        "For images, ε is always 0 and the polish is the code search."
    )
    brief = comparison(groups, _main_scores(groups, 1), between=change)
    return Report("Ablation of otp", _logs(groups, change), [note], brief)


def _rung(group: Group) -> str:
    if group.first.method == "otp_amortised":
        return "last, multi-start from the data" + ", and a linked map" * (group.task_name == "poisson")
    return group.settings().get("method.rung", "0. the recipe as released" if group.method == "otp_paper" else "other")


def ladder(groups: list[Group]) -> Report:
    rung = heading("rung", "rung", _rung, "method.rung")
    groups = sorted(groups, key=lambda group: (group.data, _rung(group)))
    briefs = [
        comparison(block, [*_main_scores(block, 1), SEEDS], f"On {block[0].data}.", between=rung, sideways=False)
        for block in by_data(groups)
    ]
    note = "Each rung adds one repair to the one above it. The last is otp_amortised; other divergences keep its η."
    return Report("From otp_paper to otp_amortised", _logs(groups, rung), [note], briefs)


def transport(groups: list[Group]) -> Report:
    eta = setting_heading("eta", "η", "method.eta")
    stay = setting_heading("p", "p", "task.stay_probability")
    side = replace(eta, of=lambda group: "η > 0" if eta.value(group) else "η = 0")
    scores = [eta, *(column for column in _main_scores(groups) if column.key not in ("recovered", "found"))]
    brief = comparison(groups, scores, by=[stay], between=side)
    return Report("What the push-forward term adds to otp_amortised", _logs(groups, stay, eta), brief=brief)


def theorem(groups: list[Group]) -> Report:
    titles = {"transport_cost": "transport cost", "least_objective": "least J", "gap": "gap"}
    note = (
        "One hidden node decides each observed bit, and the cost is Hamming's. Each seed draws its own data and "
        "model. J is minimised exactly, over every backward map that meets the push-forward constraint."
    )
    scores = (Column(key, title, 4) for key, title in titles.items())
    return Report("Theorem 1", [log(groups, (DATA, METHOD, *scores, SEEDS), note=note)])


def mixture(groups: list[Group]) -> Report:
    error = Column("error", "error of the means", 3, min)
    note = (
        "Each seed draws its own two means, rows and wrong values, which every method shares. The error is the mean "
        "absolute one, after matching the components. k-means is a control: it takes no variances or weights."
    )
    brief = comparison(groups, [error], note)
    return Report(
        "A mixture under wrong variances or weights",
        [log(groups, (DATA, METHOD, error, SEEDS), note=note)],
        brief=brief,
    )


def _time_metric(group: Group) -> str:
    return "cpu_seconds" if group.values("cpu_seconds") else "seconds"


def _score_and_seconds(block: list[Group], digits: int = 4) -> dict[str, str]:
    """Each side's score, and its seconds."""
    quality, named = block[0].first.details["quality"], zip(names(block), block, strict=True)
    return {name: f"{group.mean(quality):.{digits}g} ({group.mean(_time_metric(group)):.1f})" for name, group in named}


def _by_side(groups: list[Group], title: str, *notes: str) -> Report:
    """A report for comparisons of the same methods, with a row for each method and a panel for each score."""
    briefs = []
    for scored in split(groups, lambda group: group.first.details["quality"]):
        columns = {block[0].data: _score_and_seconds(block, 2) for block in by_data(scored)}
        sides = sorted(
            {side for cells in columns.values() for side in cells}, key=lambda side: (side[:3] != "otp", side)
        )
        rows = [{"side": side, **{name: cells.get(side, "") for name, cells in columns.items()}} for side in sides]
        headings = [Column("side", "side", heading=True), *(Column(name, name) for name in columns)]
        briefs.append(Panel("", headings, rows, f"Means over seeds of {scored[0].first.details['quality']} (seconds)."))
    return replace(bench(groups), title=title, notes=[*notes], brief=briefs)


# The scores of comparisons that only time something. The screen leaves those to the whole table.
_ONLY_TIMED = ("size", "rows", "p_value", "ms_a_step")


def bench(groups: list[Group]) -> Report:
    def reached(group: Group) -> int | None:
        return len(group.values("seconds_to_target")) if "seconds_to_target" in group.first.metrics else None

    panels, rows = [], []
    for block in by_data(groups):
        first, clock = block[0].first, _time_metric(block[0])
        scores = [Column(key, key, 4) for key in dict.fromkeys([*measured(block), clock])]
        last = Column("reached", "seeds that reach it", of=reached), Column("peak_mb", "peak MB", 0), SEEDS
        note = first.details.get("note", "")  # only a time to target can be absent
        panels.append(log(block, (METHOD, *scores, *last), first.data_label, note, missing="not reached"))
        if (quality := first.details.get("quality")) not in (None, *_ONLY_TIMED):
            cells = _score_and_seconds(block)
            controls = ("otp, ", "otp_amortised, ")
            main = [name for name in cells if not name.startswith(controls)]
            sides = "; ".join(f"{name} {cells[name]}" for name in main or cells)
            rows.append({"data": first.data, "score": quality, "sides": sides})
    headings = Column("data", "comparison", heading=True), Column("score", "score", heading=True)
    brief = Panel("", [*headings, Column("sides", "each side's score (seconds)")], rows, "Means over seeds.")
    note = "A time to target is the mean over the seeds that reach it. Peak memory is the growth of the process."
    return Report("Benchmark", panels, [note], brief)


def simulators(groups: list[Group]) -> Report:
    note = (
        "Each seed draws its own data. Error is the mean over parameters of |estimate / truth − 1|. The peers have a "
        "uniform prior on the same bounds, and the same summaries. pyABC runs ABC-SMC with an adaptive distance for "
        "10,000 simulations; sbi runs three rounds of NPE on 2,000 each. Both give their posterior mean."
    )
    return replace(bench(groups), title="Simulators", notes=[note])


def settings(groups: list[Group]) -> Report:
    note = (
        "Each seed draws its own data. Error is the mean over parameters of |estimate / truth − 1|. A peer's call "
        "draws one data set, and one of ours may draw hundreds of runs. The peers have a uniform prior on the same "
        "bounds, and give their posterior mean. pyABC finishes the generation in which it passes its budget."
    )
    return _by_side(groups, "Simulators of one run, a design or a series", note)


def unseen(groups: list[Group]) -> Report:
    return _by_side(groups, "Defaults on random problems", "Seconds are for all the problems.")


def curved(groups: list[Group]) -> Report:
    return _by_side(groups, "Graphs with curved mechanisms")


def classics(groups: list[Group]) -> Report:
    columns = (
        DATA,
        plain("log_likelihood", "ours", 3),
        plain("known", "known", 3),
        Column("source", "from", of=lambda group: group.first.details["note"].partition(" Cores")[0]),
        Column("shortfall", "shortfall", 3, of=lambda group: Stat(max(group.values("shortfall")))),
        Column("seconds", "seconds", of=lambda group: Stat(max(group.values("seconds")))),
        SEEDS,
    )
    note = "Maximum log-likelihoods, by otp with smoothing=0. The shortfall and the seconds are the worst seed's."
    return Report("Classic data sets", [log(groups, columns, note=note)])
