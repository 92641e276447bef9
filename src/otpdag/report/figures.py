"""Draw the paper's figures and learning curves. Each function returns figures by file name, if it has records."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator

from otpdag.canvas import canvas
from otpdag.core.pictures import draw_graphs, with_noise
from otpdag.hmm.pictures import segmentations
from otpdag.images import pictures as images
from otpdag.records import Record
from otpdag.report import plots
from otpdag.report.groups import Group, at_best_budget, at_greatest_length, by_data, epochs_text, split
from otpdag.report.labels import LENGTH_SETTINGS, in_papers_words, names
from otpdag.report.plots import Figures, stamped
from otpdag.report.published import METHOD_NAMES
from otpdag.topics.pictures import topic_grids

_AMORTISED = ("otp_amortised", "otp_paper")  # whose backward map is a network, as the paper's is

_CURVE_TITLES = {"kl": "matched KL", "document_npmi": "coherence within documents", "psnr": "PSNR in dB"}


def _groups_to_draw(groups: Sequence[Group], detail: str, short_too: bool = False) -> list[Group]:
    """The groups that a figure draws, with the paper's methods first."""
    shown = [
        group
        for group in at_best_budget(groups)
        if group.stands_for_method or (short_too and group.shortened and not (group.parts or group.first.outdated))
        if not group.reference and any(detail in record.details for record in group.complete)
    ]
    return sorted(shown, key=lambda group: (group.data, [*METHOD_NAMES, group.method].index(group.method)))


def _names(groups: Sequence[Group], *arguments: Any) -> list[str]:
    return [*map(in_papers_words, names(groups, *arguments))]


def _first_with(group: Group, detail: str) -> Record:
    return next(record for record in group.complete if detail in record.details)


def _graphs(groups: Sequence[Group]) -> list[Record]:
    return [_first_with(group, "graph") for group in _groups_to_draw(groups, "graph")]


def _labelled(groups: Sequence[Group], detail: str) -> dict[str, Record]:
    """The first seed that has the detail, under the name of its configuration."""
    records = [_first_with(group, detail) for group in groups]
    return {
        "\n".join(
            [*re.split(r" (?=\S+=)", name), f"{epochs_text(record.metrics.get('epochs') or 0)}, seed {record.seed}"]
        ): record
        for name, record in zip(_names(groups, None, LENGTH_SETTINGS), records, strict=True)
    }


def figure1(groups: list[Group]) -> Figures:
    for record in _graphs(groups):
        if record.data == "figure1":
            nodes, backward = record.details["graph"], record.details["backward_arcs"]
            panels = {
                "(a) the graph": (nodes, ()),
                "(b) with its noise": (with_noise(nodes), ()),
                "(c) backward maps": (nodes, backward),
            }
            return {"figure1": draw_graphs(panels)}
    return {}


def figure2(groups: list[Group]) -> Figures:
    titles = {"bars": "(a) LDA", "poisson": "(b) HMM", "images": "(c) discrete representations"}
    details = {record.task["name"]: record.details for record in _graphs(groups)}
    panels = {
        title: (details[task]["graph"], details[task]["backward_arcs"])
        for task, title in titles.items()
        if task in details
    }
    return {"figure2": draw_graphs(panels)} if panels else {}


def figure3(groups: list[Group]) -> Figures:
    figures = {}
    for data, name in (("bars10", "figure3"), ("bars30", "supplement_figure2")):
        if shown := [group for group in _groups_to_draw(groups, "topics") if group.data == data]:
            rows = {label: record.details["topics"] for label, record in _labelled(shown, "topics").items()}
            figure = topic_grids({"truth": _first_with(shown[0], "truth").details["truth"], **rows})
            figures[name] = stamped(figure, shown, shown[0].data_label)
    return figures


def figure4(groups: list[Group]) -> Figures:
    shown = [group for group in _groups_to_draw(groups, "snapshots") if group.method in _AMORTISED]
    shown = [group for group in shown if group.data == shown[0].data]
    rows = {
        f"{label}\nat step {step}": topics
        for label, record in _labelled(shown, "snapshots").items()
        for step, topics in record.details["snapshots"].items()
    }
    return {"figure4": stamped(topic_grids(rows), shown, shown[0].data_label)} if rows else {}


def figure5a(groups: list[Group]) -> Figures:
    """Draw each configuration's median seed by L1 error. Of an even number, that is the worse of the middle two."""
    shown = [group for group in _groups_to_draw(groups, "backward") if group.first.task.get("stay_probability") == 0.95]
    shown = [group for group in shown if group.method in _AMORTISED and group.data == shown[0].data]
    panels, remarks = {}, []
    for name, group in zip(_names(shown), shown, strict=True):
        held = [record for record in group.complete if "backward" in record.details]
        record = sorted(held, key=lambda run: run.metrics.get("l1") or 0)[len(held) // 2]
        successes = f"{sum(group.values('found')):.0f} of {len(group.complete)} seeds find every rate"
        length = epochs_text(group.mean("epochs"))
        remarks.append(
            f"{name} ran {length}, and {successes}; seed {record.seed} is the median of {len(held)} by error."
        )
        panels[f"{name}: the backward map's most probable states"] = np.array(record.details["backward"])
        panels[f"{name}: the Viterbi path"] = np.array(record.details["viterbi"])
    if not panels:
        return {}
    figure = segmentations(np.array(record.details["counts"]), panels)
    return {"figure5a": stamped(figure, shown, "States at a stay probability of 0.95", remark=" ".join(remarks))}


def figure5b(groups: list[Group]) -> Figures:
    groups = [group for group in at_best_budget(groups) if group.stands_for_method and all(group.values("epochs"))]
    groups = [group for group in groups if group.data == groups[0].data]
    if not groups:
        return {}
    sizes = [group.first.task["n_components"] for group in groups]
    labels, (figure, panels) = _names(groups, sizes, ["task.n_components"]), plots.panels(3)
    scores = {
        "seconds per epoch": lambda group: np.divide(group.values("seconds"), group.values("epochs")),
        "seconds to converge or stop": lambda group: group.values("seconds"),
        "test nats per step": lambda group: group.values("test_nats"),
    }
    for axes, (title, values) in zip(panels, scores.items(), strict=True):
        for label, style in plots.styles(labels).items():
            runs = [(size, group) for size, group, name in zip(sizes, groups, labels, strict=True) if name == label]
            line = plots.summarised((size, value) for size, group in runs for value in values(group))
            axes.errorbar(line.index, line["mean"], line["sd"], fmt="o-", markersize=4, capsize=3, alpha=0.8, **style)
        axes.set(xscale="log", yscale="log" if "seconds" in title else "linear", xlabel="states K", ylabel=title)
        axes.set_xticks(sorted(set(sizes)), sorted(set(sizes)))
        axes.minorticks_off()
        if "seconds" in title:
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    plots.legend(figure)
    return {"figure5b": stamped(figure, groups, groups[0].data_label, "mean ± sd")}


def mixture(groups: list[Group]) -> Figures:
    cases = by_data(groups)
    figure, axes = canvas(1, len(cases), max(5.5, 2.6 * len(cases)), 3.6)
    for panel, case in zip(axes.flat, cases, strict=True):
        errors = [group.values("error") for group in case]
        for place, (values, style) in enumerate(zip(errors, plots.styles(names(case)).values(), strict=True)):
            panel.plot(place + np.linspace(-0.15, 0.15, len(values)), values, "o", markersize=4, color=style["color"])
            panel.hlines(np.mean(values), place - 0.3, place + 0.3, color="black")
        panel.set_xticks(range(len(case)), names(case), fontsize=8)
        panel.set_title(case[0].data, fontsize=10)
        panel.set_ylim(0, 1.05 * max(max(group.values("error")) for group in groups))
    axes.flat[0].set_ylabel("mean absolute error of the means")
    return {"mixture": stamped(figure, groups, groups[0].data_label, "each data set, and their mean")}


def image_figures(groups: list[Group]) -> Figures:
    """Reconstructions and code usage.

    Each method's longest run is drawn even if it was cut short, since below the paper's budget all of them are.
    """
    shown, strips, usage = at_greatest_length(_groups_to_draw(groups, "copies", short_too=True)), {}, {}
    for block in split(shown, lambda group: group.data_label):
        data, records = block[0].data_label, _labelled(block, "copies")
        strips[data.replace(" (", "\n(")] = images.from_text(_first_with(block[0], "originals").details["originals"])
        strips |= {
            f"{record.data}: {name}": images.from_text(record.details["copies"]) for name, record in records.items()
        }
        named = zip(names(block, None, LENGTH_SETTINGS), records.values(), strict=True)
        usage[data] = [
            images.Usage(name, np.array(record.details["usage"]), f", {record.metrics['steps']:,.0f} steps")
            for name, record in named
        ]
    if not shown:
        return {}
    return {
        "supplement_figure3": stamped(images.sheet(strips), shown, "Originals and reconstructions"),
        "code_usage": stamped(images.code_usage(usage), shown, "Code usage on the test images, in the first seed"),
    }


def image_curves(groups: list[Group]) -> Figures:
    return learning_curves("psnr", at_greatest_length(groups))


def learning_curves(score: str, groups: list[Group]) -> Figures:
    """A panel for each data set. Runs that were cut short belong here, since the axis shows where they stopped."""
    shown = [group for group in at_best_budget(groups) if any(_curve(record, score) for record in group.complete)]
    if not shown:
        return {}
    labels = _names(shown, None, LENGTH_SETTINGS)
    blocks = split(zip(labels, shown, strict=True), lambda pair: pair[1].data)
    styles, (figure, panels) = plots.styles(labels), plots.panels(len(blocks))
    for axes, block in zip(panels, blocks, strict=True):
        curves = {
            label: sorted(point for record in group.complete for point in _curve(record, score))
            for label, group in block
        }
        plots.scale(axes, (step for points in curves.values() for step, _ in points))
        for label, points in curves.items():
            plots.band(axes, points, marker=".", markersize=3, **styles[label])
        axes.set(xlabel="step", ylabel=_CURVE_TITLES[score], yscale="log" if score == "kl" else "linear")
        axes.set_title(plots.wrapped(block[0][1].data_label, 44), fontsize=10)
    plots.legend(figure)
    return {f"{shown[0].first.experiment}_curves": stamped(figure, shown, "Learning curves", "mean ± sd")}


def _curve(record: Record, score: str) -> list[tuple[int, float]]:
    points = record.details.get("learning_curve") or ()
    return [(point["step"], point[score]) for point in points if point.get(score) is not None]
