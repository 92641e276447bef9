"""A verdict on each of the paper's claims, by fixed rules applied to the records.

A claim is about `otp_paper`, so it is judged only on runs with the paper's own epochs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from otpdag.records import read_records
from otpdag.report import published
from otpdag.report.groups import Group, epochs_text, group_records
from otpdag.report.table import Column, Panel, Row, Table

Means = Callable[[str, str], float]  # (method, metric) -> mean over seeds
_CORPORA = {"20news": "20 Newsgroups", "bbc": "BBC News", "dblp": "DBLP"}
_TRANSPORT = ("otp_paper", "otp_amortised", "otp")
_COLUMNS = [Column(key, key) for key in ("claim", "verdict", "published", *_TRANSPORT, "baselines", "reason")]


class _Evidence:
    """For each method, its runs of one cell: at the paper budget where there are any, and else at cpu."""

    def __init__(self, results: Path, experiment: str, data: str, timing: bool = False, **task: Any) -> None:
        """A run that was cut short counts only for `timing` its epochs."""
        self.groups: dict[str, Group] = {
            group.first.method: group
            for budget in ("cpu", "paper")
            for group in sorted(group_records(read_records(results, experiment, budget)), key=lambda g: len(g.complete))
            if (group.stands_for_method or (timing and group.complete and not group.first.outdated))
            and group.first.data == data
            and task.items() <= group.first.task.items()
        }

    def mean(self, method: str, metric: str) -> float:
        return float(np.mean(self.groups[method].values(metric)))

    def seconds_per_epoch(self, method: str) -> float:
        return self.mean(method, "seconds") / self.mean(method, "epochs")

    def text(self, method: str, metrics: Sequence[str]) -> str:
        if method not in self.groups:
            return "not run"
        if set(metrics) & set(self.groups[method].first.outdated_metrics):
            return "not run with the present metric"
        values = " / ".join(f"{self.mean(method, metric):.4g}" for metric in metrics)
        return f"{values} ({epochs_text(self.mean(method, 'epochs'))}, n={len(self.groups[method].complete)})"

    def row(
        self,
        claim: str,
        figure: str,
        metrics: Sequence[str],
        baselines: Sequence[str],
        rule: str,
        holds: Callable[[Means], Sequence[bool]],
    ) -> Row:
        ours = {method: self.text(method, metrics) for method in _TRANSPORT}
        row = {"claim": claim, "published": figure, **ours}
        row["baselines"] = "; ".join(f"{method}: {self.text(method, metrics)}" for method in baselines)
        current = {name for name, each in self.groups.items() if not set(metrics) & set(each.first.outdated_metrics)}
        if not {"otp_paper", *baselines} <= current or self.groups["otp_paper"].first.budget != "paper":
            return {
                **row,
                "verdict": "not tested here",
                "reason": "Needs otp_paper at the paper's epochs, and the baselines.",
            }
        return {**row, **_judged(rule, holds(self.mean))}


def _judged(rule: str, met: Sequence[bool], subject: str = "otp_paper") -> Row:
    verdict = "reproduced" if all(met) else "partly" if any(met) else "not reproduced"
    return {"verdict": verdict, "reason": f"Asked of {subject}: {rule}. Met: {sum(met)} of {len(met)}."}


def _theorem_1(results: Path, method: str) -> Row:
    groups = [each for each in group_records(read_records(results, "theorem", "cpu")) if each.first.method == method]
    row = {"claim": f"Theorem 1, with {method}", "published": "equality"}
    if not groups:
        return {**row, "verdict": "not tested here", "reason": "Needs `make theorem`."}
    gaps = "; ".join(f"{group.first.data}: {max(group.values('gap')):.3f}" for group in groups)
    rule = f"the least J equals the transport cost (largest gaps: {gaps})"
    return {**row, **_judged(rule, [gap < 1e-6 for group in groups for gap in group.values("gap")], "each graph")}


def _theorems(results: Path) -> list[Row]:
    coin = _Evidence(results, "networks", "coin")
    return [
        *(_theorem_1(results, method) for method in ("a joint map", "a map per node")),
        coin.row(
            "Theorem A.2: the true parameters are recovered (hidden coin; worst probability)",
            "no figure",
            ["probability_error"],
            ["batch_em"],
            "every probability within 0.03",
            lambda mean: [mean("otp_paper", "probability_error") <= 0.03],
        ),
    ]


def _topics(results: Path) -> list[Row]:
    rows, baselines = [], ["batch_em", "svi"]
    for data, values in published.TABLE1.items():
        figure = "; ".join(f"{name}: {scores[0][0]}" for name, scores in values.items()) + " (unmatched KL)"
        rows.append(
            _Evidence(results, "table1", data).row(
                f"Better topics than Batch EM and SVI (bars, K={data[4:]}; matched KL)",
                figure,
                ["kl"],
                baselines,
                "a lower matched KL than each baseline",
                lambda mean: [mean("otp_paper", "kl") < mean(each, "kl") for each in baselines],
            )
        )
    rows.append(
        _Evidence(results, "table1", "bars10").row(
            "α is recovered (bars, K=10; mean error per topic)",
            "mean α 0.10, which any softmax over 10 topics has",
            ["alpha_error"],
            [],
            "an error of at most 15% per topic, which a constant 1/K has too, and every topic recovered",
            lambda mean: [mean("otp_paper", "alpha_error") <= 0.15, mean("otp_paper", "recovered") == 10],
        )
    )
    for data, name in _CORPORA.items():
        scores, metrics = published.TABLE2[data]["OTP-DAG"], ["coherence", "diversity"]
        floors = {metric: value - 2 * sd for metric, (value, sd) in zip(metrics, scores, strict=True)}
        rows.append(
            _Evidence(results, "table2", data).row(
                f"Coherence / diversity on {name}",
                f"{scores[0][0]} / {scores[1][0]}",
                metrics,
                baselines,
                "each at most two published sd below the published mean",
                lambda mean, floors=floors: [mean("otp_paper", key) >= floor for key, floor in floors.items()],  # type: ignore[misc]
            )
        )
    return rows


def _chains(results: Path) -> list[Row]:
    rows = [
        _Evidence(results, "table3", "paper_counts", stay_probability=stay).row(
            f"Poisson rates comparable to MAP's (p={stay}; L1 / share of seeds that find all four)",
            "; ".join(f"{name}: {published.l1_error(rates):.2f}" for name, rates in values.items()),
            ["l1", "found"],
            ["map"],
            "a mean error at most 0.5 above MAP's, and all four rates in some seed",
            lambda mean: [mean("otp_paper", "l1") <= mean("map", "l1") + 0.5, mean("otp_paper", "found") > 0],
        )
        for stay, values in published.TABLE3.items()
    ]
    chorales = _Evidence(results, "figure5", "jsb", n_components=16)
    return [
        *rows,
        chorales.row(
            "Chorale likelihood close to MAP's (K=16; test nats per step)",
            "a figure only",
            ["test_nats"],
            ["map"],
            "within 0.5 nats of MAP",
            lambda mean: [mean("otp_paper", "test_nats") <= mean("map", "test_nats") + 0.5],
        ),
        chorales.row(
            "Shorter time than MAP (K=16; seconds)",
            "about 180 s on a GPU, at every K",
            ["seconds"],
            ["map"],
            "less time than MAP needs to stop, on the same device",
            lambda mean: [mean("otp_paper", "seconds") < mean("map", "seconds")],
        ),
        _constant_time(results),
    ]


def _constant_time(results: Path) -> Row:
    """The paper's epochs are the same at every K, so the time of one epoch decides this, at any budget."""
    few, many = (_Evidence(results, "figure5", "jsb", timing=True, n_components=size) for size in (4, 64))
    growth = {
        method: many.seconds_per_epoch(method) / few.seconds_per_epoch(method)
        for method in few.groups.keys() & many.groups.keys() & {*_TRANSPORT, "map"}
    }
    text = defaultdict(lambda: "not run", {method: f"{ratio:.2f}×" for method, ratio in growth.items()})
    row = {
        "claim": "Constant time in K (seconds per epoch, K=64 over K=4)",
        "published": "flat, on a GPU",
        **{method: text[method] for method in _TRANSPORT},
        "baselines": f"map: {text['map']}",
    }
    if "otp_paper" not in growth:
        return {**row, "verdict": "not tested here", "reason": "Needs otp_paper at K=4 and K=64."}
    met = [growth["otp_paper"] <= 1.25, growth["otp_paper"] < growth.get("map", 0)]
    device = many.groups["otp_paper"].first.environment.get("device")
    return {**row, **_judged(f"at most 1.25×, and less growth than MAP (device: {device})", met)}


def _images(results: Path) -> list[Row]:
    return [
        _Evidence(results, "table4", data).row(
            f"Better than VQ-VAE, with no codebook collapse ({data}; PSNR at 256 / perplexity)",
            "; ".join(f"{name}: {scores[1]} / {scores[4]}" for name, scores in values.items()),
            ["psnr_256", "perplexity"],
            ["vqvae", "vqvae_ema"],
            "a higher PSNR than vqvae, and a perplexity of at least 400",
            lambda mean: [
                mean("otp_paper", "psnr_256") > mean("vqvae", "psnr_256"),
                mean("otp_paper", "perplexity") >= 400,
            ],
        )
        for data, values in published.TABLE4.items()
    ]


def verdicts(results: Path) -> Table:
    rows = [row for part in (_theorems, _topics, _chains, _images) for row in part(results)]
    return Table("Verdicts", [Panel("", _COLUMNS, rows)], ["Each figure is a mean over n seeds, with its epochs."])
