"""Publish finished tables and figures to W&B, and build a workspace view for each experiment."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from otpdag.app.tracking import start_wandb
from otpdag.errors import import_extra
from otpdag.records import Record
from otpdag.report.catalogue import item_named, render

_LOGGED_BY_TASK = {
    "bars": ("training/perplexity", "recovery/kl", "pictures/topics"),
    "topics": ("training/perplexity", "pictures/top_words"),
    "poisson": ("training/nats", "recovery/l1", "pictures/segmentation"),
    "chorales": ("training/nats", "validation/nats", "pictures/note_probabilities"),
    "hmm": ("training/nats", "pictures/states"),
    "images": ("training/psnr", "pictures/reconstructions", "pictures/code_usage"),
    "network": ("training/log_likelihood", "pictures/graph"),
}
_TERMS = ("loss", "reconstruction", "information", "push_forward", "eta")
# These tables have their published values in a second panel.
_WITH_A_SECOND_PANEL = ("table1", "table4")
# More lines would show more runs in one panel, and make it slower to draw.
_MOST_LINES, _STEP = 200, "trainer/global_step"


def publish(name: str, results: Path, budget: str | None, logger: Mapping[str, Any]) -> None:
    """Log a report item as one run, which later calls update, in the group of the runs behind it."""
    wandb, item = import_extra("wandb", "wandb"), item_named(name)
    table, figures = render(item, results, budget)
    identity = {"name": name, "group": item.experiment, "job_type": "report"}
    if tracker := start_wandb(logger, results, f"report-{name}-{budget or 'last'}", **identity):
        with tracker.experiment as run:
            for index, panel in enumerate(table.panels if table else ()):
                header, *rows = panel.cells()
                run.log({f"{name}/table_{index}": wandb.Table(header, rows)})
            run.log(
                {
                    f"{name}/{title}": wandb.Image(figure, caption=figure.get_label())
                    for title, figure in figures.items()
                }
            )


def _swept_numbers(records: Sequence[Record]) -> dict[str, list[float]]:
    """For each overridden setting that took several numeric values, those values in order."""
    keys = {
        override.lstrip("+").split("=")[0] for record in records for override in record.environment.get("overrides", ())
    }
    swept = {}
    for key in sorted(keys):
        part, _, name = key.partition(".")
        values = (record.config[part].get(name) for record in records if name)
        if len(numbers := sorted({value for value in values if type(value) in (int, float)})) > 1:
            swept[key] = numbers
    return swept


def workspace(entity: str, project: str, records: Sequence[Record]) -> Any:
    """The view of one experiment's records or, given none, of all runs. It is built without the network.

    A line, a bar or a point is the mean over seeds of one method with one setting on one data set.
    """
    spaces, panels = (import_extra(f"wandb_workspaces.{module}", "wandb") for module in ("workspaces", "reports.v2"))
    averaged = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stddev", "max_runs_to_show": _MOST_LINES}
    names = [record.experiment for record in records[:1]]
    tasks = sorted({record.task["name"] for record in records}) or _LOGGED_BY_TASK
    logged = dict.fromkeys(key for task in tasks for key in _LOGGED_BY_TASK.get(task, ()))
    scores = dict.fromkeys(
        f"scores/{name}" for record in records for name in record.metrics if record.metrics[name] is not None
    )
    sections = {
        "tables": [
            panels.WeavePanelSummaryTable(table_name=f"{name}/table_{index}")
            for name in names
            for index in range(1 + (name in _WITH_A_SECOND_PANEL))
        ],
        **{
            f"scores against {key}": [
                panels.ScatterPlot(x=panels.Config(key), y=score, log_x=0 < 30 * values[0] <= values[-1])
                for score in scores
            ]
            for key, values in _swept_numbers(records).items()
        },
        "scores": [panels.BarPlot(metrics=[score], max_bars_to_show=_MOST_LINES, **averaged) for score in scores],
        "training": [
            panels.MediaBrowser(media_keys=[key])
            if key.startswith("pictures/")
            else panels.LinePlot(x=_STEP, y=[key], **averaged)
            for key in logged
        ],
        "objective": [panels.LinePlot(x=_STEP, y=[f"objective/{term}"], **averaged) for term in _TERMS],
    }
    return spaces.Workspace(
        name=": ".join(["otpdag", *names]),
        entity=entity,
        project=project,
        sections=[spaces.Section(name=name, panels=shown, is_open=True) for name, shown in sections.items() if shown],
        settings=spaces.WorkspaceSettings(x_axis=_STEP, max_runs=_MOST_LINES),
        runset_settings=spaces.RunsetSettings(
            filters=f"Metric('Group') == {names[0]!r}" if names else "",
            groupby=[spaces.Config(key) for key in ("data_name", "method_name", "variant", "cut_short")],
        ),
    )


def save_workspace(entity: str, project: str, records: Sequence[Record]) -> str:
    """Create the view, or update it, and give its address."""
    wanted = workspace(entity, project, records)
    # The library would make up a new name, and so a new view, each time.
    suffix = hashlib.sha256(wanted.name.encode()).hexdigest()[:8] if records else ""
    wanted._internal_name = f"nw-otpdag{suffix}-v"
    try:
        view = type(wanted).from_url(wanted.url)
    except ValueError:  # there is none yet
        view = wanted
    view.sections, view.settings, view.runset_settings = wanted.sections, wanted.settings, wanted.runset_settings
    return str(view.save().url)
