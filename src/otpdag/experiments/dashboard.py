"""Finished tables and figures in W&B, and a workspace that shows them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otpdag.errors import import_extra
from otpdag.experiments.tracking import start_wandb
from otpdag.report.catalogue import item_named, render

# For each section of the workspace: the score to compare runs on, and the pictures that they log.
SECTIONS = {
    "table1": ("kl", ["topics"]),
    "table2": ("coherence", ["top_words"]),
    "table3": ("l1", ["segmentation"]),
    "figure5": ("test_nats", ["note_probabilities"]),
    "table4": ("psnr", ["reconstructions", "code_usage"]),
    "networks": ("gap", ["graph"]),
}


def publish(name: str, results: Path, budget: str | None, logger: Mapping[str, Any]) -> None:
    """Log a report item as one run, in the group of the runs behind it."""
    wandb, item = import_extra("wandb", "wandb"), item_named(name)
    table, figures = render(item, results, budget)
    if tracker := start_wandb(logger, results, name=name, group=item.experiment, job_type="report"):
        with tracker.experiment as run:
            for index, panel in enumerate(table.panels if table else ()):
                header, *rows = panel.cells()
                run.log({f"{name}/table_{index}": wandb.Table(header, rows)})
            run.log({f"{name}/{title}": wandb.Image(figure) for title, figure in figures.items()})


def workspace(entity: str, project: str) -> Any:
    """Built without the network; its `save()` needs the server."""
    spaces, panels = (import_extra(f"wandb_workspaces.{each}", "wandb") for each in ("workspaces", "reports.v2"))
    terms = [
        panels.LinePlot(x="trainer/global_step", y=[f"objective/{term}"])
        for term in ("loss", "reconstruction", "information", "push_forward", "eta")
    ]
    sections = [
        spaces.Section(
            name=name,
            panels=[
                panels.WeavePanelSummaryTable(table_name=f"{name}/table_0"),
                panels.BarPlot(metrics=[f"{name}/{score}"]),
                panels.BarPlot(metrics=[f"{name}/seconds"]),
                *(panels.MediaBrowser(media_keys=[f"pictures/{picture}"]) for picture in pictures),
            ],
        )
        for name, (score, pictures) in SECTIONS.items()
    ]
    return spaces.Workspace(
        name="otpdag",
        entity=entity,
        project=project,
        sections=[*sections, spaces.Section(name="objective", panels=terms)],
    )
