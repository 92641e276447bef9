"""Lay out groups as a panel: either as a log with every row in full, or as a comparison like those in a paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from otpdag.report.groups import Group, Stat, at_best_budget, split
from otpdag.report.labels import distinguishing_settings, in_papers_words, spelled
from otpdag.report.published import METHOD_NAMES
from otpdag.report.table import Column, Entry, Panel, Row

# For the cell that a group is in, by the paper's name for a method: a number or (mean, sd) for each score's key.
Published = Callable[[Group], Mapping[str, Mapping[str, Any]]]
_OUR_NAMES = {name: key for key, name in METHOD_NAMES.items()}
DATA_TITLES = {
    **{"20news": "20 News", "bbc": "BBC News", "dblp": "DBLP"},
    **{"cifar10": "CIFAR-10", "mnist": "MNIST", "svhn": "SVHN"},
    **{"bars10": "10 bars", "bars20": "20 bars", "bars30": "30 bars"},
    **{"paper_counts": "Poisson series", "jsb": "chorales"},
}


def heading(key: str, title: str, of: Callable[[Group], Any], setting: str = "") -> Column:
    return Column(key, title, of=of, heading=True, setting=setting)


def setting_heading(key: str, title: str, setting: str) -> Column:
    """A heading that shows the value of one setting, such as "method.eta"."""
    return heading(key, title, lambda group: group.settings().get(setting), setting)


def plain(key: str, title: str, digits: int = 0) -> Column:
    """A metric's mean, without its spread."""
    return Column(key, title, digits, of=lambda group: Stat(group.mean(key)) if group.values(key) else None)


DATA = heading("data", "data", lambda group: group.data_label)
METHOD = heading("method", "method", lambda group: group.method)
SEEDS = Column("seeds", "seeds", of=Group.seeds)
EPOCHS = replace(plain("epochs", "epochs", 1), setting="method.epochs")
RUNS, REMARK = (SEEDS, EPOCHS, Column("seconds", "seconds", 1)), Column("remark", "note", of=Group.remark)
_SHORT_DATA = heading("data", "data", lambda group: DATA_TITLES.get(group.data, group.data))


def _variants(groups: Sequence[Group], by: Sequence[Column], shown: Sequence[Column] = ()) -> list[str]:
    cells = [[column.value(group) for column in by] for group in groups]
    return [*map(spelled, distinguishing_settings(groups, cells, [column.setting for column in (*by, *shown)]))]


def _stats(numbers: Mapping[str, Any]) -> dict[str, Stat]:
    return {key: Stat(*value) if isinstance(value, tuple) else Stat(value) for key, value in numbers.items()}


def log(
    groups: Sequence[Group],
    columns: Sequence[Column],
    title: str = "",
    note: str = "",
    published: Published = lambda group: {},
    missing: str = "not measured",
) -> Panel:
    """A row for each group, and the published rows under each cell's. Rows say how they differ."""
    headings, scores = ([column for column in columns if column.heading == wanted] for wanted in (True, False))
    by, rows = [column for column in headings if column not in (DATA, METHOD)], []
    named = zip(groups, _variants(groups, by), strict=True)
    for _, cell in groupby(named, lambda pair: [pair[0].data, *(column.value(pair[0]) for column in by)]):
        for group, variant in cell:
            row = {column.key: column.value(group) for column in (*columns, REMARK)}
            row |= {key: missing for key in group.first.metrics if row.get(key, "") is None}
            rows.append({**row, "variant": variant or None, "budget": group.budget})
        place = {column.key: column.value(group) for column in by} | {"data": f"{group.data}, as in the paper"}
        for method, numbers in published(group).items():
            rows.append({**place, "method": f"{method} (published)", **_stats(numbers)})
    return Panel(title, [*headings, Column("variant", "differs in", heading=True), *scores, REMARK], rows, note)


def comparison(
    groups: Sequence[Group],
    scores: Sequence[Column],
    note: str = "",
    by: Sequence[Column] = (),
    between: Column = METHOD,
    published: Published = lambda group: {},
    sideways: bool = True,
) -> Panel:
    """A block for each data set and value of `by`, with a column (or else a row) for each configuration."""
    groups = [group for group in groups if not group.untrained]
    labels = _labels(groups, by, between, scores)
    by = [_SHORT_DATA, *by] if len({group.data for group in groups}) > 1 else by
    rows, configurations = list[Row](), list[str]()
    length = [] if any(score.key == "epochs" for score in scores) else [EPOCHS]
    for cell in split(zip(labels, groups, strict=True), lambda pair: [column.value(pair[1]) for column in by]):
        runs, first = dict(cell), cell[0][1]
        theirs = {_OUR_NAMES[name]: _stats(numbers) for name, numbers in published(first).items()}
        shown = [*scores, *length] if any(group.shortened for group in runs.values()) else scores
        block = {score: _entries(score, runs, theirs) for score in shown}
        place, compared = {column.key: column.value(first) for column in by}, _ordered([*theirs, *runs], bool(theirs))
        configurations += compared
        if sideways:
            rows += [{**place, "metric": score.title, **entries} for score, entries in block.items() if entries]
        else:
            rows += [
                {**place, between.key: name, **{score.key: block[score].get(name) for score in block}}
                for name in compared
            ]
    columns = [between, *scores, *length]
    for score in () if sideways else scores:  # a score that only some blocks have is "not measured" in the others
        if any(row.get(score.key) for row in rows):
            rows = [row | {score.key: row.get(score.key) or Entry(None, None, score.digits)} for row in rows]
    if sideways:
        leading = any(map(published, groups))
        columns = [
            Column("metric", "metric", heading=True),
            *(Column(name, name) for name in _ordered(configurations, leading)),
        ]
    lengths = {
        f"{group.method} on {_SHORT_DATA.value(group)} at {group.length()}": 0 for group in groups if group.shortened
    }
    return Panel("", [*by, *columns], rows, f"*Cut short: {', '.join(lengths)}. " * bool(lengths) + note)


def papers_then_ours(
    groups: Sequence[Group],
    baselines: Sequence[str],
    papers_scores: Sequence[Column],
    our_scores: Sequence[Column],
    notes: tuple[str, str] = ("", ""),
    by: Sequence[Column] = (),
    published: Published = lambda group: {},
) -> list[Panel]:
    """The paper's method and its `baselines`, under the paper's names, and then a block of all other methods."""
    groups = at_best_budget(groups)
    theirs = [group for group in groups if group.first.method in ("otp_paper", *baselines)]
    first = comparison(theirs, papers_scores, notes[0], by, published=published, sideways=False)
    second = comparison([group for group in groups if group not in theirs], our_scores, notes[1], by)
    first.columns = [replace(column, title=in_papers_words(column.title)) for column in first.columns]
    first.rows = [row | {"method": in_papers_words(row["method"])} if "method" in row else row for row in first.rows]
    return [replace(first, title="The paper's methods"), replace(second, title="Methods that we added")]


def _labels(groups: Sequence[Group], by: Sequence[Column], between: Column, scores: Sequence[Column]) -> list[str]:
    methods = {between.value(side[0]): {group.method for group in side} for side in split(groups, between.value)}
    variants = _variants(groups, by if between is METHOD else [*by, between], scores)
    return [
        " ".join(filter(None, [name := between.value(group), f"({group.method})" * (len(methods[name]) > 1), variant]))
        for group, variant in zip(groups, variants, strict=True)
    ]


def _ordered(labels: Sequence[str], papers_first: bool) -> list[str]:
    leading = [*_OUR_NAMES.values()] * papers_first
    return sorted(dict.fromkeys(labels), key=lambda label: [*leading, label.split()[0]].index(label.split()[0]))


def _entries(score: Column, runs: Mapping[str, Group], theirs: Mapping[str, Mapping[str, Stat]]) -> Row:
    """One score of each configuration. Those that tie for the best, as printed, are all marked."""
    ours = {name: score.value(group) for name, group in runs.items()}
    means = {name: float(Stat(stat.mean).text(score.digits)) for name, stat in ours.items() if isinstance(stat, Stat)}
    best = score.best(means.values()) if score.best and len(means) > 1 else None
    printed = {name: numbers.get(score.key) for name, numbers in theirs.items()}
    entries: Row = {name: Entry(None, printed.get(name), score.digits) for name in (*theirs, *runs)}
    for name, group in runs.items():
        if name in means:
            entries[name] = Entry(ours[name], printed.get(name), score.digits, means[name] == best)
        elif ours[name] is not None or not (group.complete or printed.get(name)):
            entries[name] = group.first.status.replace("_", " ") if ours[name] is None else ours[name]
    return entries if any(value is not None for value in (*ours.values(), *printed.values())) else {}
