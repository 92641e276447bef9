"""Build the paper's four tables, the numbers behind Figure 5b, and our checks that share their columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from otpdag.report import published
from otpdag.report.groups import STEPS_SETTING, Group, Stat, at_greatest_length, split
from otpdag.report.layouts import (
    DATA,
    EPOCHS,
    METHOD,
    RUNS,
    SEEDS,
    Published,
    comparison,
    heading,
    log,
    papers_then_ours,
    plain,
    setting_heading,
)
from otpdag.report.table import Column, Panel, Report

_KL, _ALPHA = Column("kl", "matched KL ↓", 4, min), Column("alpha_error", "error of α ↓", 3, min)
_RECOVERED = Column("recovered", "sharp topics ↑", 1, max)
_PATTERNS, _SHARPNESS = Column("patterns", "patterns ↑", 1, max), Column("sharpness", "sharpness ↑", 2, max)
_LENGTH = replace(EPOCHS, digits=0), SEEDS
_RELEASED_TITLES = {"kl": "KL", "js": "JS", "hellinger": "HL"}
_RELEASED = [Column(f"released_{key}", f"{title} ↓", 2, min) for key, title in _RELEASED_TITLES.items()]
_TOPIC_SCORES = Column("coherence", "coherence ↑", 2, max), Column("diversity", "diversity ↑", 1, max)
_RATES = [Column(f"rate_{index}", f"λ{index}") for index in range(1, 5)]
_L1 = Column("l1", "L1 ↓", 2, min)
_FOUND = Column("found", "found", of=lambda group: f"{sum(group.values('found')):.0f} of {len(group.complete)}")
_STATES = setting_heading("states", "K", "task.n_components")
_STARTS = "batch_em and svi have one random start, and their _kmeans forms take the better of the two starts of otp."


def _published_rows(table: dict[str, Any], metrics: Sequence[str]) -> Published:
    return lambda group: {
        method: dict(zip(metrics, values, strict=True)) for method, values in table.get(group.data, {}).items()
    }


def recovery(groups: list[Group]) -> Report:
    note = (
        "Means over topics after Hungarian matching. KL is of the truth from the estimate. A bar's pattern is found if "
        "its words are the top ones of a topic, and sharpness is the probability that the topic gives them. A topic is "
        "sharp within a Hellinger distance of 0.15 of the truth. The error of α is the mean relative error per topic; "
        f"the baselines do not learn α but fix it at 1/K, which is the truth for bars. {_STARTS}"
    )
    scores = _KL, Column("js", "JS", 4), Column("hellinger", "Hellinger", 3), _PATTERNS, _SHARPNESS, _RECOVERED, _ALPHA
    matched = log(groups, (DATA, METHOD, *scores, *RUNS), "Matched topics", note)
    return Report("Recovery of planted topics", [matched], brief=comparison(groups, (_KL, _RECOVERED, _ALPHA), _STARTS))


def table1(groups: list[Group]) -> Report:
    theirs = _published_rows(published.TABLE1, published.TABLE1_METRICS)
    note = (
        "This metric does not match estimated topics to true ones, and takes a softmax of what are already "
        "probabilities. A uniform guess therefore scores better than the shuffled truth, so it cannot rank methods."
    )
    released = log(groups, (DATA, METHOD, *_RELEASED, SEEDS, EPOCHS), "The released code's metric", note, theirs)
    for block in split(groups, lambda group: group.data_label):
        scored = max(block, key=lambda group: len(group.complete)).complete
        for name in scored[0].details.get("controls", ()) if scored else ():
            means = {
                column.key: Stat(np.mean([record.details["controls"][name][column.key] for record in scored]))
                for column in _RELEASED
            }
            released.rows.append({"data": scored[0].data_label, "method": f"control: {name}", **means})
    note = (
        "KL, JS and HL are the paper's scores, which reward blur. Matched KL measures recovery. A pattern is found if "
        "a bar's words are the top ones of a topic, and sharpness is their probability."
    )
    scores = *_RELEASED, _KL, _PATTERNS, _SHARPNESS, *_LENGTH
    brief = papers_then_ours(groups, ["batch_em", "svi"], scores, [_KL], (note, _STARTS), published=theirs)
    return Report("Table 1: Recovery of bars", [*recovery(groups).panels, released], brief=brief)


def table2(groups: list[Group]) -> Report:
    theirs = _published_rows(published.TABLE2, ("coherence", "diversity"))
    note = (
        "Coherence (NPMI) and diversity of the top ten words come from a fit on the whole corpus, as do epochs and "
        "seconds. Perplexity comes from a fit on the training split, by document completion on the test split."
    )
    columns = DATA, METHOD, *_TOPIC_SCORES, Column("held_out_perplexity", "perplexity", 0), *RUNS
    ours = [group for group in groups if group.first.method.startswith("otp") and group.complete]
    words = log(ours, (DATA, METHOD, Column("words", "words", of=lambda group: group.first.details["top_words"])))
    rows = [
        {**row, "topic": index, "words": ", ".join(topic)}
        for row in words.rows
        for index, topic in enumerate(row["words"], 1)
    ]
    listed = [*words.columns[: words.n_headings], Column("topic", "topic"), *words.columns[words.n_headings :]]
    panels = [log(groups, columns, "Scores", note, theirs), Panel("Top words, first seed", listed, rows)]
    note = "Coherence (NPMI) and diversity are in percent."
    scores = *_TOPIC_SCORES, *_LENGTH
    brief = papers_then_ours(groups, ["batch_em", "svi"], scores, _TOPIC_SCORES, (note, _STARTS), published=theirs)
    return Report("Table 2: Topics of real corpora", panels, brief=brief)


def presence(groups: list[Group]) -> Report:
    def binarised(group: Group) -> str:
        return "yes" if group.first.task.get("binarised") or group.first.method == "otp_paper" else "no"

    settings = (
        setting_heading("eta", "η", "method.eta"),
        heading("binarised", "binarised", binarised, "task.binarised"),
        setting_heading("background", "background", "method.background"),
        heading("budget", "budget", lambda group: group.budget, "budget"),
    )
    note = (
        "Controls for Table 2: otp_paper without its push-forward term, other methods on its binarised corpus, and "
        "otp_amortised with a share of the tokens left to a background, as otp_paper leaves them to one large topic."
    )
    panel = log(groups, (DATA, METHOD, *settings, *_TOPIC_SCORES, SEEDS, EPOCHS), note=note)
    return Report("Topics from the presence of words", [panel])


def _stay(group: Group) -> Any:
    return group.first.task.get("stay_probability")


def _published_rates(group: Group) -> dict[str, dict[str, float]]:
    values = published.TABLE3.get(_stay(group), {}) if group.data == "paper_counts" else {}
    keys = [column.key for column in (*_RATES, _L1)]
    return {name: dict(zip(keys, (*rates, published.l1_error(rates)), strict=True)) for name, rates in values.items()}


def _median(key: str, group: Group) -> Stat | None:
    """The median over seeds. A failed seed is off by tens, so a mean would describe no actual run."""
    stat = group.stat(key)
    return stat and Stat(float(np.median(group.values(key))), mark=stat.mark)


def _with_successes(group: Group) -> Stat | None:
    stat = _median("l1", group)
    return stat and replace(stat, mark=f"{stat.mark} ({_FOUND.value(group)})")


def table3(groups: list[Group]) -> Report:
    """Table 3, with the rates of the paper's two methods, and the errors and successes of the others."""
    stay = heading("p", "p", lambda group: "learned" if _stay(group) is None else _stay(group), "task.stay_probability")
    truths = {
        group.data_label: group.first.details["true_rates"] for group in groups if group.first.details.get("true_rates")
    }
    notes = [f"Reference rates for {name}: {', '.join(f'{x:.5g}' for x in rates)}." for name, rates in truths.items()]
    notes.append("L1 is the mean absolute error of the matched rates. A seed finds them if all are within 10%.")
    whole = log(groups, (DATA, stay, METHOD, *_RATES, _L1, _FOUND, *RUNS), published=_published_rates)
    medians = [replace(column, of=partial(_median, column.key)) for column in (*_RATES, _L1)]
    successes = replace(_L1, of=_with_successes)
    blocks = papers_then_ours(groups, ["map"], [*medians, _FOUND], [successes], by=[stay], published=_published_rates)
    return Report("Table 3: Poisson rates", [whole], notes, [replace(block, average="Median") for block in blocks])


def earthquakes(groups: list[Group]) -> Report:
    source = "The reference rates are published in Zucchini & MacDonald (2009), for a stationary chain."
    report = table3(groups)
    return Report("Earthquake counts", report.panels, [*report.notes, source], comparison(groups, (*_RATES, _L1)))


def figure5(groups: list[Group]) -> Report:
    def pace(group: Group) -> Stat | None:
        return Stat(group.mean("seconds") / group.mean("epochs")) if any(group.values("epochs")) else None

    nats = Column("test_nats", "test nats per step ↓", 3, min)
    note = (
        "One exact forward pass scores every method. Seconds include the choice among starts. otp and batch_em stop "
        "when their loss settles, and map on the validation split; otp_amortised and otp_paper run the epochs "
        "shown. "
    ) + " ".join(sorted({record.details.get("note", "") for group in groups for record in group.complete}))
    columns = DATA, _STATES, METHOD, nats, *RUNS, Column("seconds_per_epoch", "seconds per epoch", 3, of=pace)
    scores = replace(nats, title="test nats ↓", digits=2), Column("seconds", "seconds ↓", 1, min)
    about = "Nats are per step. The paper prints a figure, and no values."
    brief = papers_then_ours(groups, ["map"], (*scores, SEEDS), scores, (about, ""), by=[_STATES])
    return Report("Figure 5b: chorales", [log(groups, columns, note=note)], brief=brief)


def table4(groups: list[Group]) -> Report:
    def scores(suffix: str, digits: int = 3) -> tuple[Column, ...]:
        return (
            Column(f"ssim{suffix}", "SSIM ↑", digits, max),
            Column(f"psnr{suffix}", "PSNR ↑", 2, max),
            Column(f"lpips{suffix}", "LPIPS ↓", digits, min),
            Column("rfid", "rFID ↓", 1, min),
            Column("perplexity", "perplexity ↑", 1, max),
        )

    theirs = _published_rows(published.TABLE4, published.TABLE4_METRICS)
    size = next((record.details["dino_size"] for group in groups for record in group.complete), "")
    stand_ins = Column("lpips_vgg", "LPIPS (VGG) ↓", 3, min), Column("fd_dinov2", "FD-DINOv2 ↓", 1, min)
    steps = replace(plain("steps", "steps"), setting=STEPS_SETTING)
    extra = *stand_ins, plain("test_images", "test images"), steps
    note = (
        f"FD-DINOv2 is the Fréchet distance between facebook/dinov2-small features at {size}×{size} of the test "
        "images and their reconstructions; below the paper budget, only the first seed has it. LPIPS and rFID are "
        "not measured where their standard weights did not load. Seconds are for training."
    )
    resized = "After resizing to 256×256, as in the released code"
    panels = [
        log(groups, (DATA, METHOD, *scores(""), *extra, *RUNS), "At native size", note),
        log(groups, (DATA, METHOD, *scores("_256"), SEEDS, EPOCHS), resized, published=theirs),
    ]
    ssim, psnr, *perceptual, perplexity = scores("_256", 2)
    # A stand-in has a column of its own, so that it never shares a cell with the published value of another score.
    perceptual = [
        column if any(group.values(column.key) for group in groups) else stand_in
        for column, stand_in in zip(perceptual, stand_ins, strict=True)
    ]
    note = "SSIM and PSNR are taken after resizing to 256×256, as in the released code."
    if set(stand_ins) & set(perceptual):
        note += " LPIPS (VGG) and FD-DINOv2 stand in for the paper's LPIPS and rFID, and are on other scales."
    longest = at_greatest_length(groups)
    note += " Each method's longest run is shown." * (len(longest) < len(groups))
    main, ours = (ssim, psnr, *perceptual, perplexity, steps, *_LENGTH), (psnr, perplexity, steps)
    brief = papers_then_ours(longest, ["vqvae"], main, ours, (note, ""), published=theirs)
    return Report("Table 4: Image reconstructions", panels, brief=brief)
