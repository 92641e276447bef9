"""The list of everything that `otpdag-report` can render, with the records that each item reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from otpdag.errors import InputError
from otpdag.records import read_records
from otpdag.report import figures, labels, own_tables, paper_tables
from otpdag.report.evidence import is_too_short
from otpdag.report.groups import Group, group_records, order, split
from otpdag.report.plots import Figures
from otpdag.report.published import METHOD_NAMES
from otpdag.report.reference import comparable
from otpdag.report.sweep import sweep, sweep_figures
from otpdag.report.table import Report
from otpdag.report.versus import versus


@dataclass(frozen=True)
class Item:
    command: str
    experiment: str
    table: Callable[[list[Group]], Report] | None = None
    figures: Sequence[tuple[str, Callable[[list[Group]], Figures]]] = ()  # each with the experiment that it draws


_TABLES = {
    "table1": paper_tables.table1,
    "table2": paper_tables.table2,
    "table3": paper_tables.table3,
    "table4": paper_tables.table4,
    **dict.fromkeys(["figure1", "figure2", "figure3", "figure4"]),
    "figure5": paper_tables.figure5,
    "versus": versus,
    "presence": paper_tables.presence,
    "uneven": paper_tables.recovery,
    "earthquakes": paper_tables.earthquakes,
    "networks": own_tables.networks,
    "ablation": own_tables.ablation,
    "ladder": own_tables.ladder,
    "transport": own_tables.transport,
    "mixture": own_tables.mixture,
    "theorem": own_tables.theorem,
    "simulators": own_tables.simulators,
    "settings": own_tables.settings,
    "unseen": own_tables.unseen,
    "curved": own_tables.curved,
    "classics": own_tables.classics,
    "bench": own_tables.bench,
}
_FIGURES: dict[str, Sequence[tuple[str, Callable[[list[Group]], Figures]]]] = {
    "table1": [("table1", partial(figures.learning_curves, "kl"))],
    "table2": [("table2", partial(figures.learning_curves, "document_npmi"))],
    "table4": [("table4", figures.image_figures), ("table4", figures.image_curves)],
    "mixture": [("mixture", figures.mixture)],
    "figure1": [("graphs", figures.figure1)],
    "figure2": [("graphs", figures.figure2)],
    "figure3": [("table1", figures.figure3)],
    "figure4": [("table1", figures.figure4)],
    "figure5": [("table3", figures.figure5a), ("figure5", figures.figure5b)],
}
ITEMS = {
    name: Item(f"make {name}", name if table else _FIGURES[name][0][0], table, _FIGURES.get(name, ()))
    for name, table in _TABLES.items()
}
# Experiments whose default tables also show runs at the paper's budget.
_WITH_PAPER = ("table1", "table2", "table3", "table4", "figure5", "networks", "earthquakes")
# The baselines for which the paper states a number of epochs.
_PAPERS_BASELINES = {"table1": ("batch_em", "svi"), "table2": ("batch_em", "svi"), "table4": ("vqvae",)}
# These have many data sets, which their rows name, so the notes do not list them.
_SELF_DESCRIBED = (
    "bench",
    "simulators",
    "settings",
    "unseen",
    "curved",
    "classics",
    "theorem",
    "versus",
)


def item_named(name: str, metrics: Sequence[str] = ()) -> Item:
    """The item of this name. Any other name is a user's own experiment, and the default one is "sweep"."""
    if name in ITEMS and metrics:
        raise InputError(f"--metrics chooses the scores of your own experiments; those of {name} are fixed.")
    command = "otpdag -m ..." if name == "sweep" else f"otpdag -m experiment_name={name} ..."
    users_item = Item(command, name, partial(sweep, metrics=metrics), [(name, partial(sweep_figures, metrics=metrics))])
    return ITEMS.get(name, users_item)


def _groups(results: Path, experiment: str, budget: str, reference: Path | None) -> list[Group]:
    """The experiment's groups at one budget. At the default budget, the paper's methods at the paper's budget join."""
    records = read_records(results, experiment, budget)
    if budget == "cpu" and experiment in _WITH_PAPER:
        records += [record for record in read_records(results, experiment, "paper") if record.method in METHOD_NAMES]
    elif budget in ("cpu", "paper") and experiment == "presence":
        records = [record for name in ("cpu", "paper") for record in read_records(results, experiment, name)]
    groups, sources = group_records(records), [experiment] if experiment in ITEMS else [*_WITH_PAPER, "uneven"]
    return sorted(groups + comparable(groups, reference, sources), key=order) if reference else groups


def render(
    item: Item, results: Path, budget: str | None, reference: Path | None = None
) -> tuple[Report | None, Figures]:
    budget = budget or next((record.budget for record in read_records(results, item.experiment)), "cpu")
    names = {item.experiment, *(name for name, _ in item.figures)}
    experiments = {name: _groups(results, name, budget, reference) for name in names}
    if not (groups := experiments[item.experiment]):
        return None, {}
    if table := item.table and item.table(groups):
        table.notes[:0] = _notes(groups)
        table.advice += _advice(item, groups, budget)
        if reference and not any(group.reference for group in groups):
            table.advice.append(f"No run in {reference} has the same data, task settings and budget as these.")
    return table, {title: figure for name, draw in item.figures for title, figure in draw(experiments[name]).items()}


def _notes(groups: list[Group]) -> Iterator[str]:
    yield f"Budget: {labels.budgets(groups)}. Seeds in a cell: {labels.seeds(groups)}."
    if groups[0].budget == "smoke":
        yield "These runs took a few steps each, to show that they work. Their scores mean nothing."
    if groups[0].task_name not in _SELF_DESCRIBED:
        yield f"Data: {'; '.join(dict.fromkeys(group.data_label for group in groups))}."
    if common := labels.common_overrides(groups):
        yield f"Every run has {labels.spelled(common)}."
    if any(group.first.outdated_metrics for group in groups):
        yield "†: by an earlier revision of the metric."


def _left_out(experiment: str, groups: list[Group]) -> list[str]:
    """The data sets on which the paper's method, or one of its baselines, lacks a run of full length."""

    def fills(group: Group) -> bool:
        at_length = group.ran_in_full and not is_too_short(group)
        return at_length or group.first.status == "not_applicable"

    wanted = {"otp_paper", *_PAPERS_BASELINES.get(experiment, ())}
    lacking = (cell for cell in split(groups, Group.cell) if wanted - {group.method for group in cell if fills(group)})
    return [*dict.fromkeys(cell[0].data for cell in lacking)]


def _advice(item: Item, groups: list[Group], budget: str) -> Iterator[str]:
    if item.experiment in _WITH_PAPER and budget != "smoke" and (left_out := _left_out(item.experiment, groups)):
        methods = ",".join(("otp_paper", *_PAPERS_BASELINES.get(item.experiment, ())))
        yield f"The paper's methods lack runs of the paper's size on {', '.join(left_out)}."
        yield f"To add them: {item.command} BUDGET=paper ARGS=method={methods}"
    if any(group.first.outdated_metrics for group in groups):
        yield f"To measure those marked † again: {item.command}"
    failed = [record for group in groups for record in group.records if record.status == "failed"]
    yield from (f"Failed: {record.data}, {record.method}, seed {record.seed}: {record.error}" for record in failed)
    if failed:
        yield f"To forget the failed runs: otpdag-report {item.experiment} --clear-failed"
