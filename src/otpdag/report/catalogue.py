"""Everything that `otpdag-report` can render, and the records that each item reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from otpdag.records import read_records
from otpdag.report import figures, own_tables, paper_tables
from otpdag.report.bench_figures import bench_figures
from otpdag.report.figures import Figures
from otpdag.report.groups import Group, group_records
from otpdag.report.selection import selection_figures
from otpdag.report.table import Table


@dataclass(frozen=True)
class Item:
    command: str
    experiment: str
    table: Callable[[list[Group]], Table] | None = None
    figures: Mapping[str, Callable[[list[Group]], Figures]] = field(default_factory=dict)  # by experiment


ITEMS = {
    "table1": Item("make table1", "table1", paper_tables.table1),
    "table2": Item("make table2", "table2", paper_tables.table2),
    "table3": Item("make table3", "table3", paper_tables.table3),
    "table4": Item("make table4", "table4", paper_tables.table4, {"table4": figures.image_figures}),
    "figure1": Item("make figure1", "graphs", figures={"graphs": figures.figure1}),
    "figure2": Item("make figure2", "graphs", figures={"graphs": figures.figure2}),
    "figure3": Item("make figure3", "table1", figures={"table1": figures.figure3}),
    "figure4": Item("make figure4", "table1", figures={"table1": figures.figure4}),
    "figure5": Item(
        "make figure5",
        "figure5",
        paper_tables.figure5,
        {"table3": figures.figure5a, "figure5": figures.figure5b},
    ),
    "uneven": Item("make uneven", "uneven", paper_tables.recovery),
    "earthquakes": Item("make earthquakes", "earthquakes", paper_tables.earthquakes),
    "networks": Item("make networks", "networks", own_tables.networks),
    "ablation": Item("make ablation", "ablation", own_tables.ablation),
    "ladder": Item("make ladder", "ladder", own_tables.ladder),
    "transport": Item("make transport", "transport", own_tables.transport),
    "theorem": Item("make theorem", "theorem", own_tables.theorem),
    "simulators": Item("make simulators", "simulators", own_tables.simulators),
    "classics": Item("make classics", "classics", own_tables.classics),
    "bench": Item("make bench", "bench", own_tables.bench, {"bench": bench_figures}),
}


def item_named(name: str) -> Item:
    """Any other name is a user's own experiment; runs that name none belong to "sweep"."""
    option = "" if name == "sweep" else f" experiment_name={name}"
    return ITEMS.get(name, Item(f"otpdag -m{option} ...", name, own_tables.sweep, {name: selection_figures}))


def render(item: Item, results: Path, budget: str | None) -> tuple[Table | None, Figures]:
    groups = group_records(read_records(results, item.experiment, budget))
    if not groups:
        return None, {}
    budget, drawn = groups[0].first.budget, {}
    for experiment, draw in item.figures.items():
        found = group_records(read_records(results, experiment, budget))
        drawn.update(draw([group for group in found if group.stands_for_method]))
    table = item.table and item.table(groups)
    if table:
        table.notes.insert(0, f"Budget: {budget}. Mean ± sd over the seeds of each row.")
        if budget == "smoke":
            table.notes.insert(
                1, "These runs took a few steps each, to show that they work. Their scores mean nothing."
            )
        if any(group.first.outdated_metrics for group in groups):
            table.notes.append(f"† From an earlier revision of the metric; `{item.command}` measures it again.")
        failed = [record for group in groups for record in group.records if record.status == "failed"]
        table.notes += [f"Failed: {r.data}, {r.method}, seed {r.seed}: {r.error}" for r in failed]
    return table, drawn
