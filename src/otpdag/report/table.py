"""Hold a report of several panels, and format it for the screen, as Markdown and as CSV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any

import pandas as pd

from otpdag.escaping import markdown
from otpdag.report.groups import SOME_SEEDS, Group, Stat

Row = dict[str, Any]  # by column key: text, a `Stat`, an `Entry`, or nothing
# In characters. Wider panels are split, so a larger value splits fewer and needs a wider terminal.
SCREEN_WIDTH = 120


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    digits: int | None = 2
    best: Callable[..., float] | None = None  # `min` or `max`
    of: Callable[[Group], Any] | None = None  # by default, the metric called `key`
    heading: bool = False  # whether it says what the row is
    setting: str = ""  # the one that a heading shows

    def value(self, group: Group) -> Any:
        return self.of(group) if self.of else group.stat(self.key)

    def text(self, value: Any) -> str:
        return value.text(self.digits) if isinstance(value, Stat) else "" if value is None else str(value)


@dataclass(frozen=True)
class Entry:
    """A score in a comparison, beside the published one."""

    measured: Stat | None
    published: Stat | None
    digits: int | None
    best: bool = False

    def __str__(self) -> str:
        ours, theirs = (stat and replace(stat, sd=None).text(self.digits) for stat in (self.measured, self.published))
        return (ours or "–") + (f" [{theirs}]" if theirs else "")


@dataclass
class Panel:
    title: str
    columns: Sequence[Column]
    rows: list[Row]
    note: str = ""
    average: str = "Mean"  # what an entry is, over seeds

    def __post_init__(self) -> None:
        self.columns = [column for column in self.columns if any(row.get(column.key) is not None for row in self.rows)]

    @property
    def entries(self) -> list[Entry]:
        return [value for row in self.rows for value in row.values() if isinstance(value, Entry)]

    @property
    def stats(self) -> list[Stat]:
        values = (value.measured if isinstance(value, Entry) else value for row in self.rows for value in row.values())
        return [value for value in values if isinstance(value, Stat)]

    @property
    def footnote(self) -> str:
        published = any(entry.published for entry in self.entries)
        return self.explanation(f"{self.average}s over seeds" + "; [published]" * published)

    def explanation(self, legend: str) -> str:
        """The `legend` of one format's entries, then the signs that all formats share, and then the note."""
        legend += "; –: not measured" * any(not entry.measured for entry in self.entries)
        partial = f"{SOME_SEEDS}: from only some of the seeds." * any(SOME_SEEDS in stat.mark for stat in self.stats)
        return " ".join(filter(None, [f"{legend}." * bool(self.entries), partial, self.note]))

    @property
    def n_headings(self) -> int:
        return max(1, sum(column.heading for column in self.columns))

    def cells(self) -> list[list[str]]:
        """The header, and then each row."""
        body = [[column.text(row.get(column.key)) for column in self.columns] for row in self.rows]
        return [[column.title for column in self.columns], *body]

    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.cells(), strict=True)]

    def pieces(self, widths: Sequence[int], most: int, gap: int = 2) -> list[list[int]]:
        """Split the columns into sets that fit within `most` characters. Every set repeats the headings."""
        headings = list(range(self.n_headings))
        pieces = [[*headings]]
        for index in range(self.n_headings, len(widths)):
            if pieces[-1] != headings and sum(widths[place] + gap for place in pieces[-1]) + widths[index] > most:
                pieces.append([*headings])
            pieces[-1].append(index)
        return pieces

    def to_markdown(self) -> str:
        head, *body = ([markdown(cell) for cell in line] for line in self.cells())
        grid = pd.DataFrame(body, columns=head).to_markdown(index=False, disable_numparse=True)
        return "\n\n".join(filter(None, [self.title and f"## {markdown(self.title)}", grid, markdown(self.footnote)]))

    def to_screen(self) -> str:
        widths, (head, *body) = self.widths(), self.cells()
        lines = [head, ["-" * min(width, SCREEN_WIDTH * 2 // 3) for width in widths], *body]
        gap = min(("  ", " "), key=lambda spaces: len(self.pieces(widths, SCREEN_WIDTH, len(spaces))))
        grids = (
            "\n".join(_folded(gap.join(line[index].ljust(widths[index]) for index in piece), 4) for line in lines)
            for piece in self.pieces(widths, SCREEN_WIDTH, len(gap))
        )
        return "\n".join(filter(None, [self.title, "\n\n".join(grids), _folded(self.footnote)]))


def _folded(text: str, indent: int = 0) -> str:
    return fill(text.rstrip(), SCREEN_WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)


@dataclass
class Report:
    title: str
    panels: list[Panel]  # every row in full
    notes: list[str] = field(default_factory=list)
    brief: Panel | list[Panel] | None = None  # one screen, which is printed and typeset in place of the panels
    advice: list[str] = field(default_factory=list)  # for whoever ran it, and so not in a caption

    def __post_init__(self) -> None:
        self.panels = [panel for panel in self.panels if panel.rows]

    @property
    def briefs(self) -> list[Panel]:
        return [panel for panel in ([self.brief] if isinstance(self.brief, Panel) else self.brief or ()) if panel.rows]

    def to_markdown(self) -> str:
        panels = map(Panel.to_markdown, self.briefs + self.panels)
        return "\n\n".join([f"# {markdown(self.title)}", *map(markdown, self.notes + self.advice), *panels]) + "\n"

    def to_screen(self) -> str:
        heading = "\n".join([self.title, *filter(None, map(_folded, [" ".join(self.notes), *self.advice]))])
        return "\n\n".join([heading, *map(Panel.to_screen, self.briefs or self.panels)])

    def to_frame(self) -> pd.DataFrame:
        """Numbers in full, with each standard deviation in a column of its own."""
        lines = []
        for panel in self.panels:
            for row in panel.rows:
                lines.append({"panel": panel.title, "budget": row.get("budget")})
                for key in (column.key for column in panel.columns):
                    value = row.get(key)
                    lines[-1] |= {key: value.mean, f"{key}_sd": value.sd} if isinstance(value, Stat) else {key: value}
        return pd.DataFrame(lines).dropna(axis=1, how="all")
