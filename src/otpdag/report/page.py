"""Render whatever records exist as one self-contained HTML page, laid out like a paper."""

import base64
import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from otpdag.canvas import write
from otpdag.report import contents, published
from otpdag.report.authors import authors_panel
from otpdag.report.catalogue import ITEMS, item_named, render
from otpdag.report.evidence import DIFFERS, FAILS, HIGHER, HOLDS, IN_PART, LOWER, MATCHES, NOT_FULL_SIZE, NOT_RUN
from otpdag.report.table import Report
from otpdag.report.verdicts import verdicts

_DRAWN_BY_SCRIPT = {"bench": ("bench", "growth")}
_COLOURS = {HOLDS: "yes", MATCHES: "yes", IN_PART: "partly"} | dict.fromkeys((FAILS, HIGHER, LOWER, DIFFERS), "no")
_SUMMARY = {
    HOLDS: "These claims hold",
    IN_PART: "These hold in part",
    FAILS: "These do not hold",
    NOT_FULL_SIZE: "These were not tested at the paper's size",
    NOT_RUN: "These have no runs yet",
}


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    about: str
    command: str
    table: Report | None
    pictures: dict[str, tuple[str, str]]  # by file name, a PNG in base64 and its caption


def _embedded(figure: Figure) -> tuple[str, str]:
    write(figure, content := io.BytesIO(), "png")
    return base64.b64encode(content.getvalue()).decode(), str(figure.get_label())


def _section(name: str, results: Path, budget: str | None, reference: Path | None) -> Section:
    item = item_named(name)
    table, figures = render(item, results, budget, reference)
    pictures = {title: _embedded(figure) for title, figure in figures.items()}
    for path in (results / "figures" / f"{title}.png" for title in _DRAWN_BY_SCRIPT.get(name, ())):
        if table and path.exists():
            caption = path.with_suffix(".txt")
            text = caption.read_text(encoding="utf-8") if caption.exists() else ""
            pictures[path.stem] = base64.b64encode(path.read_bytes()).decode(), text
    title, about = (contents.PAPER | contents.STUDIES).get(name, (table.title if table else name, ""))
    return Section(name, title, about, item.command, table, pictures)


def page(results: Path, budget: str | None, reference: Path | None = None) -> str:
    users_experiments = {folder.name for folder in results.glob("records/*")} - {
        item.experiment for item in ITEMS.values()
    }
    names = {
        "The paper's tables and figures": contents.PAPER,
        "Our own studies": contents.STUDIES,
        "Your runs": sorted(users_experiments),
    }
    chapters, missing = {}, list[Section]()
    for chapter, members in names.items():
        sections = [_section(name, results, budget, reference) for name in members]
        missing += [section for section in sections if not (section.table or section.pictures)]
        if shown := [section for section in sections if section.table or section.pictures]:
            chapters[chapter] = shown
    judged = verdicts(results)
    claims = judged.panels[0].rows
    template = files("otpdag.report").joinpath("page.html").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True)
        .from_string(template)
        .render(
            claims=claims,
            summary={heading: [row for row in claims if row["verdict"] == key] for key, heading in _SUMMARY.items()},
            numbers={key: sum(row["number"] == key for row in claims) for key in (MATCHES, HIGHER, LOWER, DIFFERS)},
            verdicts=judged.briefs[0],
            authors=authors_panel(results),
            colours=_COLOURS,
            chapters=chapters,
            in_full=contents.PAPER.keys() | users_experiments,
            missing=missing,
            published=published.FIGURES,
        )
    )
