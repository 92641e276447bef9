"""One self-contained HTML page of whatever records exist."""

import base64
import io
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from otpdag.report import published
from otpdag.report.catalogue import ITEMS, item_named, render
from otpdag.report.verdicts import verdicts


def _embedded(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def page(results: Path, budget: str | None) -> str:
    sections = [{"name": "verdicts", "command": "otpdag-report verdicts", "table": verdicts(results), "figures": {}}]
    missing = {}
    own = {folder.name for folder in results.glob("records/*")} - {item.experiment for item in ITEMS.values()}
    for name in (*ITEMS, *sorted(own)):
        item = item_named(name)
        table, figures = render(item, results, budget)
        if table or figures:
            embedded = {title: _embedded(figure) for title, figure in figures.items()}
            sections.append({"name": name, "command": item.command, "table": table, "figures": embedded})
        else:
            missing[name] = item.command
    template = files("otpdag.report").joinpath("page.html").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True)
        .from_string(template)
        .render(sections=sections, missing=missing, captions=published.FIGURES)
    )
