"""Give a verdict on each of the paper's claims, by applying fixed rules to the records of `otp_paper`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from otpdag.records import read_records
from otpdag.report import published
from otpdag.report.authors import authors_panel
from otpdag.report.evidence import (
    NO_NUMBER,
    NOT_FULL_SIZE,
    NOT_RUN,
    Evidence,
    agreement,
    holding,
    median_and_sd,
)
from otpdag.report.groups import Stat, group_records, mean_and_sd
from otpdag.report.layouts import DATA_TITLES
from otpdag.report.table import Column, Panel, Report, Row
from otpdag.report.versus import SCORES, tally

_TOPIC_BASELINES = ("batch_em", "svi")
_CHORALE_SIZES = (4, 8, 16, 32, 64)
# The paper says "recovers", "comparable", "close" and "constant". These are our readings of those words.
_NEAR_PROBABILITY, _NEAR_ALPHA, _NEAR_RATE, _NEAR_NATS, _CONSTANT_TIME = 0.03, 0.15, 0.5, 0.5, 1.25
_CODES_IN_USE = 400  # of 512, by perplexity; the paper has 463 to 499
_NO_NUMBER, _NOT_RUN = (NO_NUMBER, ""), (NOT_RUN, "")  # answers with no remark
_LIKELIHOOD = "Figure 5b: likelihood near MAP's", "OTP-DAG models Bach's chorales nearly as well as MAP (Figure 5b)."
_SPEED = "Figure 5b: quicker, and flat in K", "OTP-DAG is quicker than MAP, at any number of states (Figure 5b)."


@dataclass(frozen=True)
class Verdict:
    """One claim and our result. `number` and `claim` each hold an answer and a remark on it."""

    title: str
    finding: str  # the claim and our result, in plain words
    published: str
    measured: str
    number: tuple[str, str]
    claim: tuple[str, str]
    rule: str  # completes "The claim holds if ..."
    scores: str

    def row(self) -> Row:
        repeated = self.number[1].removesuffix(".") in self.claim[1]
        remarks = self.claim[1] if repeated else f"{self.number[1]} {self.claim[1]}".strip()
        answers = {"number": self.number[0], "verdict": self.claim[0], "remarks": remarks}
        figures = {"published": self.published, "measured": self.measured, "scores": self.scores}
        return {"claim": self.title, "finding": self.finding.strip(), "rule": self.rule, **answers, **figures}


def _rate(successes: Sequence[float], unit: str) -> str:
    return f"{sum(successes):.0f} of {len(successes)} {unit}" if len(successes) else NOT_RUN


def _theorem1(results: Path) -> Iterator[Verdict]:
    groups = group_records(read_records(results, "theorem", "cpu"))
    per_node, joint = (
        [gap < 1e-6 for group in groups if group.first.method == maps for gap in group.values("gap")]
        for maps in ("a map per node", "a joint map")
    )
    yield Verdict(
        "Theorem 1: J is the transport cost",
        "The paper's objective equals the transport cost (Theorem 1)."
        + f" It did on {_rate(per_node, 'graphs')}, and on {sum(joint)} with one backward map for all nodes."
        * bool(joint),
        "always",
        _rate(per_node, "graphs"),
        _NO_NUMBER,
        (holding(per_node), "") if per_node else _NOT_RUN,
        "the least objective J equals the transport cost on every small graph",
        f"With a backward map for each node, as in the paper: {_rate(per_node, 'graphs')}. With one joint map: "
        f"{_rate(joint, 'graphs')}",
    )


def _theorem_a2(results: Path) -> Iterator[Verdict]:
    coin = Evidence(results, "networks", "coin")
    near = [error <= _NEAR_PROBABILITY for error in coin.values("otp_paper", "probability_error")]
    yield Verdict(
        "Theorem A.2: true parameters",
        "The true parameters are recovered (Theorem A.2)."
        + f" On a small graph, they were in {_rate(near, 'seeds')}." * bool(near),
        "always",
        _rate(near, "seeds"),
        _NO_NUMBER,
        coin.claim("probability_error", [], near),
        f"each seed is within {_NEAR_PROBABILITY} of every probability of a hidden coin (the settings are ours)",
        coin.account("is off by {:.3f}", ["probability_error"], ["batch_em"]),
    )


def _bars(results: Path) -> Iterator[Verdict]:
    for data, methods in published.TABLE1.items():
        runs, theirs = Evidence(results, "table1", data), methods["OTP-DAG"]
        truer = [runs.excess("kl", baseline) < 0 for baseline in _TOPIC_BASELINES]
        yield Verdict(
            f"Table 1: truest topics, {DATA_TITLES[data]}",
            f"OTP-DAG finds truer topics than Batch EM and SVI, on {DATA_TITLES[data]} (Table 1)."
            + runs.contrast("Its KL to the truth is {:.2g}, and Batch EM's is {:.2g}.", "kl", "batch_em"),
            f"KL {theirs[0][0]:.2f}",
            runs.text("KL {:.2f}", "released_kl"),
            runs.number({name: Stat(*pair) for name, pair in zip(published.TABLE1_METRICS, theirs, strict=True)}),
            runs.claim("kl", _TOPIC_BASELINES, truer),
            "the KL to the true topics, once they are matched, is below both baselines'. Table 1's own KL cannot "
            "decide this, since a uniform guess scores 0 on it",
            runs.account("has matched KL {:.2g} and Table 1's KL {:.2f}", ["kl", "released_kl"], _TOPIC_BASELINES),
        )


def _patterns(results: Path) -> Iterator[Verdict]:
    runs = Evidence(results, "table1", "bars10")
    yield Verdict(
        "Figure 3: all ten patterns",
        "OTP-DAG shows the pattern of all ten bars (Figure 3)."
        + runs.contrast("It shows {:.1f} on average.", "patterns")
        + runs.contrast("It gives a bar {:.0%} of its topic's weight, and Batch EM {:.0%}.", "sharpness", "batch_em"),
        "10 of 10",
        runs.text("{:.1f} of 10", "patterns"),
        runs.number({"patterns": Stat(10)}),
        runs.claim("patterns", [], [count == 10 for count in runs.values("otp_paper", "patterns")]),
        "in every seed, each bar's five words are the top five of some topic",
        runs.account("finds {:.1f}, with sharpness {:.2f}", ["patterns", "sharpness"], _TOPIC_BASELINES),
    )
    yield Verdict(
        "α is recovered, 10 bars",
        "OTP-DAG learns α, the prior weight of each topic."
        + runs.contrast(
            "It is {:.1%} off. The test is easy, since the code fixes α's sum at the true one.", "alpha_error"
        ),
        "mean 0.10",
        runs.text("{:.1%} off", "alpha_error"),
        (NO_NUMBER, "Any softmax over ten topics has a mean of 0.10, and so has the true α."),
        runs.claim("alpha_error", [], [runs.mean("otp_paper", "alpha_error") <= _NEAR_ALPHA]),
        f"each α is within {_NEAR_ALPHA:.0%} of the truth, on average",
        runs.account("is {:.1%} off", ["alpha_error"], []),
    )


def _corpora(results: Path) -> Iterator[Verdict]:
    for data, methods in published.TABLE2.items():
        runs, (coherence, diversity) = Evidence(results, "table2", data), methods["OTP-DAG"]
        beaten = [key for key in _TOPIC_BASELINES if methods[published.METHOD_NAMES[key]][0][0] < coherence[0]]
        rivals = " and ".join(published.METHOD_NAMES[key] for key in beaten)
        ahead = [runs.excess("coherence", baseline) > 0 for baseline in beaten]
        yield Verdict(
            f"Table 2: more coherent, {DATA_TITLES[data]}",
            f"OTP-DAG's topics on {DATA_TITLES[data]} are more coherent than those of {rivals} (Table 2)."
            + runs.contrast("It scores {:.1f}, Batch EM {:.1f} and SVI {:.1f}.", "coherence", *_TOPIC_BASELINES),
            f"{coherence[0]:.2f} / {diversity[0]:.0f}",
            runs.text("{:.2f} / {:.0f}", "coherence", "diversity"),
            runs.number({"coherence": Stat(*coherence), "diversity": Stat(*diversity)}),
            runs.claim("coherence", beaten, ahead),
            f"coherence is above that of {rivals}, as in the paper",
            runs.account("has coherence {:.2f} and diversity {:.0f}", ["coherence", "diversity"], _TOPIC_BASELINES),
        )


def _rates(results: Path) -> Iterator[Verdict]:
    """The verdict on Table 3, pooled over stay probabilities. Failed seeds count in the median and the success rate."""
    cells = [Evidence(results, "table3", "paper_counts", stay_probability=stay) for stay in published.TABLE3]
    cells = [runs for runs in cells if runs.has("l1", "otp_paper", "map")]
    theirs = mean_and_sd([published.l1_error(methods["OTP-DAG"]) for methods in published.TABLE3.values()])
    number, claim, measured, scores = _NOT_RUN, _NOT_RUN, NOT_RUN, []
    if cells:
        errors, successes = (
            {name: [value for runs in cells for value in runs.values(name, metric)] for name in ("otp_paper", "map")}
            for metric in ("l1", "found")
        )
        ours = median_and_sd(errors["otp_paper"])
        met = [
            np.median(runs.values("otp_paper", "l1")) <= np.median(runs.values("map", "l1")) + _NEAR_RATE
            and runs.excess("found", "map") >= 0
            for runs in cells
        ]
        smallest = max(cells, key=lambda runs: len(runs.shortfalls("otp_paper")))
        claim = smallest.claim("l1", ["map"], [*map(bool, met)])
        number = (NOT_FULL_SIZE, "") if claim[0] == NOT_FULL_SIZE else agreement({"median L1": (ours, theirs)})
        measured = f"{ours.mean:.2f}; {sum(successes['otp_paper']):.0f} of {len(errors['otp_paper'])}"
        scores = [
            f"{published.METHOD_NAMES[name]} has a median error of {np.median(values):.2f} and a mean of "
            f"{np.mean(values):.2f}, and finds every rate in {_rate(successes[name], 'runs')}"
            for name, values in errors.items()
        ]
        scores.append(f"OTP-DAG does as well as MAP at {_rate([*map(float, met)], 'stay probabilities')}")
    rule = (
        f"at every stay probability, the median error is at most {_NEAR_RATE} above MAP's, and all four rates are "
        "found as often"
    )
    finding = " ".join(["OTP-DAG estimates Poisson rates as well as MAP (Table 3).", *(f"{text}." for text in scores)])
    title = "Table 3: rates as good as MAP's"
    yield Verdict(title, finding, f"L1 {theirs.mean:.2f}", measured, number, claim, rule, "; ".join(scores))


def _chorales(results: Path) -> Iterator[Verdict]:
    sizes = {size: Evidence(results, "figure5", "jsb", n_components=size) for size in _CHORALE_SIZES}
    sizes = {size: runs for size, runs in sizes.items() if runs.has("test_nats", "otp_paper", "map")}
    if not sizes:
        for title, finding in (_LIKELIHOOD, _SPEED):
            yield Verdict(title, finding, "a figure", NOT_RUN, _NO_NUMBER, _NOT_RUN, "", "")
        return
    smallest = max(sizes.values(), key=lambda runs: len(runs.shortfalls("otp_paper")))
    gaps = [runs.excess("test_nats", "map") for runs in sizes.values()]
    yield Verdict(
        _LIKELIHOOD[0],
        f"{_LIKELIHOOD[1]} Its test loss differs from MAP's by {np.mean(gaps):+.1f} nats a step.",
        "a figure",
        f"{np.mean(gaps):+.2f} nats",
        _NO_NUMBER,
        smallest.claim("test_nats", ["map"], [gap <= _NEAR_NATS for gap in gaps]),
        f"the test loss is within {_NEAR_NATS} nats a step of MAP's, at every number of states K",
        ". ".join(f"K={size}: {runs.account('{:.2f}', ['test_nats'], ['map'])}" for size, runs in sizes.items()),
    )
    seconds = {name: [runs.mean(name, "seconds") for runs in sizes.values()] for name in ("otp_paper", "map")}
    growth = seconds["otp_paper"][-1] / seconds["otp_paper"][0]
    met = [bool(np.less(seconds["otp_paper"], seconds["map"]).all()), growth <= _CONSTANT_TIME]
    verdict, remark = smallest.claim("seconds", ["map"], met) if len(sizes) > 1 else _NOT_RUN
    device = smallest.groups["otp_paper"].first.environment.get("device")
    yield Verdict(
        _SPEED[0],
        f"{_SPEED[1]} It takes {np.mean(seconds['otp_paper']):.0f} s, and our MAP {np.mean(seconds['map']):.0f} s "
        f"(device: {device}).",
        "180 s (GPU)",
        f"{np.mean(seconds['otp_paper']):.0f} s",
        (NO_NUMBER, f"The paper's times are of another device, and of another MAP. Ours are of this one: {device}."),
        (verdict, remark),
        f"it takes less time than MAP at every K, and at most {_CONSTANT_TIME} times as long at the most states as at "
        "the fewest",
        "; ".join(
            f"{published.METHOD_NAMES[name]} takes {times[0]:.0f} s at K={min(sizes)} and {times[-1]:.0f} s at "
            f"K={max(sizes)}"
            for name, times in seconds.items()
        ),
    )


def _images(results: Path) -> Iterator[Verdict]:
    for data, methods in published.TABLE4.items():
        runs = Evidence(results, "table4", data)
        theirs = dict(zip(published.TABLE4_METRICS, methods["OTP-DAG"], strict=True))
        met = [
            runs.excess("psnr_256", "vqvae") > 0,
            runs.mean("otp_paper", "perplexity") >= _CODES_IN_USE,
        ]
        yield Verdict(
            f"Table 4: above VQ-VAE, {DATA_TITLES[data]}",
            f"OTP-DAG rebuilds {DATA_TITLES[data]} images better than VQ-VAE, and uses its whole codebook (Table 4)."
            + runs.contrast("Our runs give it {:.1f} dB, and VQ-VAE {:.1f} dB.", "psnr_256", "vqvae"),
            f"{theirs['psnr_256']:.1f} dB",
            runs.text("{:.1f} dB", "psnr_256"),
            runs.number({name: Stat(theirs[name]) for name in ("psnr_256", "ssim_256", "perplexity")}),
            runs.claim("psnr_256", ["vqvae"], met),
            f"PSNR is above VQ-VAE's, and the codebook's perplexity is at least {_CODES_IN_USE} of 512",
            runs.account("has {:.1f} dB and perplexity {:.0f}", ["psnr_256", "perplexity"], ["vqvae"]),
        )


def _mixtures(results: Path) -> Iterator[Verdict]:
    cases = {case: Evidence(results, "mixture", case) for case in ("wrong variances", "wrong weights", "both wrong")}
    cases = {case: runs for case, runs in cases.items() if runs.has("error", "otp_paper", "batch_em")}
    truer = [runs.excess("error", "batch_em") < 0 for runs in cases.values()]
    yield Verdict(
        "A wrong mixture: truer than EM",
        "Under a wrong model of a mixture, OTP-DAG finds truer means than EM."
        + f" It does in {_rate(truer, 'cases')}." * bool(cases),
        "a figure",
        _rate(truer, "cases"),
        _NO_NUMBER,
        (holding(truer), "This experiment is in the paper's final version only.") if cases else _NOT_RUN,
        "the means are nearer the truth than EM's under wrong variances, wrong weights and both",
        ". ".join(f"With {case}: {runs.account('{:.2f}', ['error'], ['batch_em'])}" for case, runs in cases.items()),
    )


def _against_the_elbo(results: Path) -> Iterator[Verdict]:
    """The paper argues this, but has no test in which only the objective differs. The test is ours."""
    groups = [group for group in group_records(read_records(results, "versus", "cpu")) if group.complete]
    outcomes = tally(groups)
    errors = outcomes["error"]
    truer = [outcome == "win" for outcome in errors.elements()]
    counts = "{0[win]} wins, {0[tie]} ties and {0[loss]} losses"
    steps = [group.mean("steps") for group in groups]
    remark = f"The fits are short: {min(steps):,.0f} to {max(steps):,.0f} steps, in equal time." if truer else ""
    yield Verdict(
        "Truer than the ELBO, in equal time",
        "The paper's objective finds truer parameters than variational inference."
        + f" In short fits of Pyro programs, it has {counts.format(errors)}." * bool(truer),
        "an argument",
        _rate(truer, "models"),
        _NO_NUMBER,
        (holding(truer), remark) if truer else _NOT_RUN,
        "on every program, J at ε = 0 has a significantly smaller error than the ELBO with the same map and start",
        "; ".join(f"{column.title}: {counts.format(outcomes[column.key])}" for column in SCORES if truer).capitalize(),
    )


def verdicts(results: Path) -> Report:
    parts = _theorem1, _theorem_a2, _bars, _patterns, _corpora, _rates, _chorales, _images, _mixtures, _against_the_elbo
    rows = [verdict.row() for part in parts for verdict in part(results)]
    claim = Column("claim", "claim")
    answers = [Column("number", "does the number match?"), Column("verdict", "does the claim hold?")]
    brief = [claim, Column("published", "published"), Column("measured", "ours"), *answers]
    detail = [
        claim,
        *answers,
        Column("rule", "the claim holds if"),
        Column("scores", "scores"),
        Column("remarks", "remarks"),
    ]
    note = (
        "Ours is otp_paper, the authors' recipe as released. A number matches if it is within two standard deviations "
        "of the published one, counting their spread and ours. A claim is judged against the paper's baselines, run by "
        "us for the paper's epochs or until they stop changing. A run that is shorter than the paper's, on a subset or "
        "with a smaller network decides neither. Table 2 gives coherence / diversity. Table 3 gives the median error, "
        "and the runs that find every rate."
    )
    panels = [Panel("In detail", detail, rows, "Scores are means over seeds. otp_amortised is the recipe, repaired.")]
    return Report("Verdicts", [*panels, authors_panel(results)], brief=Panel("", brief, rows, note))
