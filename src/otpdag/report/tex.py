"""Format a report as LaTeX floats that fit a page of the paper, which has 5.5 inches of text, in small type."""

import re
from collections.abc import Iterator
from textwrap import wrap

import pandas as pd

from otpdag.escaping import latex
from otpdag.report.table import Entry, Panel, Report

# The widths of a page and of a cell in characters, and the lines that fit beside a caption. Larger values would split
# fewer tables, and risk running into the margins.
_PAGE_WIDTH, _CELL_WIDTH, _PAGE_LINES = 90, 36, 42
Typeset = tuple[list[str], bool]  # a cell's lines, and whether they are bold


def to_latex(report: Report, name: str) -> str:
    floats: list[str] = []
    for panel in report.briefs or report.panels:
        for page, tabulars in enumerate(_pages(panel)):
            title = ". ".join(filter(None, [report.title.removeprefix(f"Table {name[-1]}: "), panel.title]))
            caption = f"{title}, continued." if page else " ".join([f"{title}.", *report.notes, _legend(panel)])
            label = "".join(character if character.isascii() and character.isalnum() else "-" for character in name)
            label += f"-{len(floats) + 1}" if floats else ""
            floats.append(
                f"\\begin{{table}}[htbp]\n\\caption{{{latex(caption.strip())}}}\n\\label{{tab:{label}}}\n"
                "\\medskip\\centering\\small\\setlength{\\tabcolsep}{3pt}\n"
                + "\\par\\medskip\n".join(tabulars)
                + "\\end{table}\n"
            )
    return "\n".join([r"% Needs \usepackage{booktabs}.", *floats])


def _legend(panel: Panel) -> str:
    legend = "Mean ± sd over seeds" if panel.average == "Mean" else f"{panel.average} over seeds"
    legend += "; the best measured value is bold" * any(entry.best for entry in panel.entries)
    legend += "; rows marked published are the paper's" * any(entry.published for entry in panel.entries)
    return panel.explanation(legend)


def _rows(panel: Panel) -> Iterator[list[Typeset]]:
    """Each row, and under it the published one, if there is one."""
    for row, texts in zip(panel.rows, panel.cells()[1:], strict=True):
        ours, theirs = [(text, False) for text in texts], [("", False)] * len(texts)
        for index, column in enumerate(panel.columns):
            if isinstance(entry := row.get(column.key), Entry):
                ours[index] = entry.measured.text(entry.digits) if entry.measured else "–", entry.best
                theirs[index] = entry.published.text(entry.digits) if entry.published else "", False
        theirs[: panel.n_headings] = [*ours[: panel.n_headings - 1], ("\N{EM SPACE}published", False)]
        for line in (ours, theirs):
            yield [(wrap(re.sub(r"^-(?=\d)", "−", text).replace(" ± ", "±"), _CELL_WIDTH), bold) for text, bold in line]


def _pages(panel: Panel) -> list[list[str]]:
    """The tabulars of each float. A wide panel is cut into several, and a long one goes on in the next float."""
    rows, headings, head = list(_rows(panel)), panel.n_headings, list[Typeset]()
    pages: list[list[list[list[Typeset]]]] = []
    used = _PAGE_LINES
    for index, column in enumerate(panel.columns):
        longest = max(12, *map(len, [*column.title.split(), *(line for row in rows for line in row[index][0])]))
        head.append((wrap(column.title, min(longest, _CELL_WIDTH)), False))
    widths = [max(map(_width, cells)) for cells in zip(head, *rows, strict=True)]
    for piece in panel.pieces(widths, _PAGE_WIDTH):
        header, *body = ([row[index] for index in piece] for row in (head, *rows))
        for position, row in enumerate(line for line in body if any(lines for lines, _ in line[headings:])):
            height = max(len(lines) for lines, _ in row)
            if turn := used + height + (0 if position else min(len(panel.rows), _PAGE_LINES) + 2) > _PAGE_LINES:
                pages, used = [*pages, []], 0
            if turn or not position:
                pages[-1].append([header])
                used += 2
            pages[-1][-1].append(row)
            used += height
    return [[_tabular(tabular, headings) for tabular in page] for page in pages]


def _width(cell: Typeset) -> int:
    return round(max(map(len, cell[0]), default=0) * (1.15 if cell[1] else 1))


def _tabular(lines: list[list[Typeset]], n_headings: int) -> str:
    """Rows that share the first of several headings name it once, under a rule."""
    frame = pd.DataFrame([[_cell(*cell) for cell in line] for line in lines[1:]])
    if n_headings > 1 and (repeated := frame[0] == frame[0].shift()).any():
        frame[0] = (r"\midrule " + frame[0]).mask(frame.index == 0, frame[0]).mask(repeated, "")
    frame.columns = [_cell(*cell, anchor="b") for cell in lines[0]]
    alignment = "l" * n_headings + "c" * (frame.shape[1] - n_headings)
    return frame.style.hide(axis="index").to_latex(hrules=True, column_format=alignment)


def _cell(lines: list[str], bold: bool, anchor: str = "t") -> str:
    text = r" \\ ".join(map(latex, lines))
    text = rf"\begin{{tabular}}[{anchor}]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text
    return rf"\textbf{{{text}}}" if bold else text
