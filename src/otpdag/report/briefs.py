"""One screen of each table. The paper's tables keep its layout, with its values in brackets beside ours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from otpdag.report import published
from otpdag.report.groups import Group, varied
from otpdag.report.own_tables import MAIN_SCORES, rung
from otpdag.report.table import Column, Panel

Cell = tuple[tuple[str, ...], str, str]  # the row's labels, the column's title, and the text
_PAPERS_NAMES = {"otp_paper": "OTP-DAG", "batch_em": "Batch EM", "svi": "SVI", "map": "MAP", "vqvae": "VQ-VAE"}
_EXTRA_BASELINES = ("batch_em_kmeans", "svi_kmeans")
_BRACKETS = "Means over seeds; [published]; –: not measured."
_STARTS = "From our starts the baselines do better: the files have those, with the controls and spreads."


def _grid(labels: Sequence[str], cells: Iterable[Cell], note: str) -> Panel:
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for row, column, text in cells:
        rows.setdefault(row, dict(zip(labels, row, strict=True)))[column] = text
    titles = dict.fromkeys([*labels, *(title for row in rows.values() for title in row)])
    return Panel("", [Column(title, title) for title in titles], list(rows.values()), note)


def _usable(groups: Iterable[Group]) -> list[Group]:
    return [group for group in groups if group.whole and group.first.method not in _EXTRA_BASELINES]


def _by_method(groups: Iterable[Group], papers: Sequence[str] = ()) -> dict[str, Group | None]:
    """The runs of one cell, told apart by their settings. The paper's own methods come first, run or not."""
    usable, named = _usable(groups), dict[str, Group | None].fromkeys(papers)
    for group in usable:
        twins, settings = [each for each in usable if each.first.method == group.first.method], group.settings()
        keys = group.parts or ([] if group is twins[0] else varied([each for each in twins if not each.parts]))
        named[" ".join([group.first.method, *(f"{key}={settings.get(key)}" for key in keys)])] = group
    return named


def _blocks(groups: Iterable[Group], key: Callable[[Group], Any] = lambda each: each.first.data) -> Any:
    return ((value, list(block)) for value, block in groupby(groups, key))


def _mean(group: Group | None, metric: str, form: str) -> str:
    stat = group and group.stat(metric)
    return f"{stat.mean:{form}}{'†' * stat.outdated}" if stat else "–"


def _beside(group: Group | None, metric: str, form: str, theirs: Any) -> str:
    return _mean(group, metric, form) + ("" if theirs is None else f" [{np.ravel(theirs)[0]:{form}}]")


def _published(table: Mapping[Any, Any], key: Any, method: str, index: int) -> Any:
    values = table.get(key, {}).get(_PAPERS_NAMES.get(method), ())
    return values[index] if index < len(values) else None


def _topics(groups: list[Group], scores: Mapping[str, tuple[str, str]], theirs: Mapping[Any, Any], note: str) -> Panel:
    cells = [
        ((data, title), method, _beside(group, metric, form, _published(theirs, data, method, index)))
        for data, block in _blocks(groups)
        for index, (title, (metric, form)) in enumerate(scores.items())
        for method, group in _by_method(block, ["otp_paper", "batch_em", "svi"]).items()
    ]
    return _grid(["data", "metric"], cells, f"{_BRACKETS} {note} {_STARTS}")


def _sources(groups: list[Group]) -> str:
    return f"Data: {'; '.join(dict.fromkeys(group.first.data_label for group in groups))}."


def table1(groups: list[Group]) -> Panel:
    scores = {name: (f"released_{key}", ".2f") for name, key in (("KL", "kl"), ("JS", "js"), ("HL", "hellinger"))}
    note = "KL, JS and HL are the released code's, which reward blur; matched KL measures recovery."
    return _topics(groups, scores | {"matched KL": ("kl", ".4f")}, published.TABLE1, note)


def table2(groups: list[Group]) -> Panel:
    scores = {"coherence %": ("coherence", ".2f"), "diversity %": ("diversity", ".1f")}
    return _topics(groups, scores, published.TABLE2, _sources(groups))


def table3(groups: list[Group]) -> Panel:
    """The paper's cells give their rates. Other methods, and a learned chain, give only how often they succeed."""
    shown, cells, found = ["otp_paper", "otp_amortised", "map"], [], defaultdict[str, list[float]](list)
    several = len({group.first.data for group in groups}) > 1
    for (data, stay), block in _blocks(groups, lambda each: (each.first.data, each.first.task["stay_probability"])):
        values = published.TABLE3.get(stay, {}) if data == "paper_counts" else {}
        for method, group in _by_method(block, shown).items():
            successes = group.values("found") if group else []
            if method not in shown or stay is None:
                found[method if stay is not None else "a learned chain"] += successes
                continue
            if group and any(successes):
                group = Group([record for record in group.complete if record.metrics["found"]])
            rates, row = values.get(_PAPERS_NAMES.get(method, "")), (method, f"{f'{data}: ' * several}{stay}")
            for index, rate in enumerate(rates or [None] * 4, 1):
                cells.append((row, f"λ{index}", _beside(group, f"rate_{index}", ".2f", rate)))
            cells.append((row, "L1", _beside(group, "l1", ".2f", rates and published.l1_error(rates))))
            cells.append((row, "found", f"{sum(successes):.0f} of {len(successes)}" if successes else "–"))
    others = ", ".join(f"{name} {sum(each):.0f} of {len(each)}" for name, each in found.items() if each)
    note = f"{_BRACKETS} Where some seeds found every rate to 10%, the means are theirs."
    cells.sort(key=lambda cell: shown.index(cell[0][0]))
    return _grid(["method", "p"], cells, f"{note} Also found: {others}." if others else note)


def earthquakes(groups: list[Group]) -> Panel:
    cells = [
        ((f"λ{index}",), title, text)
        for method, group in _by_method(groups).items()
        for index, rate in enumerate(group.first.details.get("true_rates") or () if group else (), 1)
        for title, text in (("published", f"{rate:.2f}"), (method, _mean(group, f"rate_{index}", ".2f")))
    ]
    return _grid(["rate"], cells, "Means over seeds.")


def table4(groups: list[Group]) -> Panel:
    scores = {"SSIM": "ssim_256", "PSNR": "psnr_256", "LPIPS": "lpips_256", "rFID": "rfid", "perplexity": "perplexity"}
    cells = [
        ((data, method), title, _beside(group, metric, form, _published(published.TABLE4, data, method, index)))
        for data, block in _blocks(groups)
        for method, group in _by_method(block, ["vqvae", "otp_paper"]).items()
        for index, ((title, metric), form) in enumerate(zip(scores.items(), [".2f"] * 3 + [".1f"] * 2, strict=True))
    ]
    return _grid(["data", "method"], cells, f"{_BRACKETS} At 256×256, as in the released code. {_sources(groups)}")


def figure5(groups: list[Group]) -> Panel:
    cells = [
        ((str(size),), method, f"{_mean(group, 'test_nats', '.2f')} in {_mean(group, 'seconds', '.0f')} s")
        for size, block in _blocks(groups, lambda each: each.first.task["n_components"])
        for method, group in _by_method(block).items()
    ]
    return _grid(["K"], cells, "Test nats a step, and the time of a fit. The paper prints a figure, and no values.")


def by_method(**forms: str) -> Callable[[list[Group]], Panel]:
    """A row for each data set and each of these metrics, and a column for each method."""

    def brief(groups: list[Group]) -> Panel:
        cells = [
            ((data, metric), method, _mean(group, metric, form))
            for data, block in _blocks(groups)
            for metric, form in forms.items()
            for method, group in _by_method(block).items()
        ]
        return _grid(["data", "metric"], cells, "Means over seeds.")

    return brief


def _main_score(group: Group) -> str:
    return MAIN_SCORES[group.first.task["name"]][0]


def ablation(groups: list[Group]) -> Panel:
    cells = [
        ((group.first.data, _main_score(group)), name, _mean(group, _main_score(group), ".4g"))
        for group in _usable(groups)
        if ", " not in (name := str(group.first.config.get("ablation")))  # two changes at once
    ]
    return _grid(["data", "metric"], sorted(cells, key=lambda cell: cell[1] != "the full method"), "Means over seeds.")


def ladder(groups: list[Group]) -> Panel:
    cells = [
        ((group.first.data, rung(group), _main_score(group)), title, text)
        for group in groups
        if "divergence=" not in rung(group)
        for title, text in (("mean", _mean(group, _main_score(group), ".4g")), ("seeds", group.seeds()))
    ]
    return _grid(["data", "rung", "metric"], sorted(cells), "The files add the other divergences.")


def transport(groups: list[Group]) -> Panel:
    cells = [
        (
            (each.first.data, str(each.first.task.get("stay_probability") or ""), metric),
            "default" if each.first.config["method"]["eta"] else "η = 0",
            _mean(each, metric, ".4g") if each.complete else "failed",
        )
        for each in groups
        for metric in MAIN_SCORES[each.first.task["name"]]
        if metric not in ("recovered", "found")
    ]
    return _grid(["data", "p", "metric"], cells, "Means over seeds.")


def comparisons(groups: list[Group]) -> Panel:
    cells = []
    for name, block in _blocks(group for group in groups if group.first.details.get("quality") not in (None, "size")):
        quality = block[0].first.details["quality"]
        clock = "cpu_seconds" if block[0].values("cpu_seconds") else "seconds"
        sides = (f"{each.first.method} {_mean(each, quality, '.4g')} ({_mean(each, clock, '.1f')})" for each in block)
        cells.append(((name, quality), "each side's score (seconds)", "; ".join(sides)))
    return _grid(["comparison", "score"], cells, "Means over seeds.")
