"""The `otpdag-report` command, which prints reports and writes their files."""

import argparse
import sys
from pathlib import Path

from otpdag.canvas import save
from otpdag.errors import InputError
from otpdag.escaping import write_csv
from otpdag.files import print_any_text, write_text
from otpdag.records import Record, read_record
from otpdag.report.catalogue import ITEMS, item_named, render
from otpdag.report.groups import group_records
from otpdag.report.page import page
from otpdag.report.plots import Figures
from otpdag.report.reference import find_reference
from otpdag.report.selection import selection, selection_figures
from otpdag.report.table import Report
from otpdag.report.tex import to_latex
from otpdag.report.verdicts import verdicts
from otpdag.report.verify import verify


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="otpdag-report", description="Render tables and figures from run records.")
    parser.add_argument(
        "names",
        nargs="*",
        default=["sweep"],
        metavar="NAME",
        help=f"{', '.join(ITEMS)}; verdicts, html, verify; for your own runs, sweep (default) or their name",
    )
    parser.add_argument(
        "--results", type=Path, default=Path("results"), help="the folder of records (default: results)"
    )
    parser.add_argument("--budget", help="smoke, cpu or paper (default: the one last run)")
    parser.add_argument("--metrics", default="", metavar="A,B", help="the scores to show and draw for your own runs")
    parser.add_argument("--with-reference", action="store_true", help="add the shipped runs of equal data and budget")
    parser.add_argument("--reference", type=Path, help="their folder, also for verify (default: results/reference)")
    parser.add_argument("--clear-failed", action="store_true", help="first delete the records of NAME's failed runs")
    options = parser.parse_args(arguments)
    print_any_text()
    try:
        reference = find_reference(options.reference) if options.with_reference else None
        for name in options.names:
            if name == "verify":
                _verify(options.results, find_reference(options.reference))
            elif name == "html":
                write_text(options.results / "report.html", page(options.results, options.budget, reference))
                print(f"Wrote {options.results / 'report.html'}")
            else:
                _write(name, options, reference)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")


def _write(name: str, options: argparse.Namespace, reference: Path | None) -> None:
    results, budget = options.results, options.budget
    item = item_named(name, [metric.strip() for metric in options.metrics.split(",") if metric.strip()])
    cleared = _clear_failed(results / "records" / item.experiment, budget) if options.clear_failed else 0
    table, figures = (verdicts(results), {}) if name == "verdicts" else render(item, results, budget, reference)
    if not (table or figures or cleared):
        scope = f" at budget {budget}" if budget else ""
        raise InputError(f"{results} has no records for {name!r}{scope}. Run `{item.command}`, or see --help.")
    show(name, table, figures, results)


def _clear_failed(folder: Path, budget: str | None) -> int:
    records = {path: read_record(path) for path in folder.glob("*.json")}
    failed = [path for path, record in records.items() if record.status == "failed" and budget in (None, record.budget)]
    for path in failed:
        path.unlink()
    print(f"Failed runs cleared from {folder}: {len(failed)}.")
    return len(failed)


def write_selection(records: list[Record], results: Path) -> None:
    groups = group_records(records)
    if (table := selection(groups)).panels:
        show("selection", table, selection_figures(groups), results)


def show(name: str, table: Report | None, figures: Figures, results: Path) -> None:
    for title, figure in figures.items():
        for suffix in ("png", "pdf"):
            save(figure, results / "figures" / f"{title}.{suffix}")
        if caption := figure.get_label():
            write_text(results / "figures" / f"{title}.txt", f"{caption}\n")
        print(f"Wrote {results / 'figures' / title}.png and .pdf{', with the caption in .txt' * bool(caption)}")
    if table:
        write_text(results / "tables" / f"{name}.md", table.to_markdown())
        write_text(results / "tables" / f"{name}.tex", to_latex(table, name))
        write_csv(results / "tables" / f"{name}.csv", table.to_frame())
        print(f"{table.to_screen()}\nWrote {results / 'tables' / name}.md, .csv and .tex")


def _verify(results: Path, reference: Path) -> None:
    n_compared, n_unmatched, differences = verify(results, reference)
    print(*differences, f"Compared {n_compared} cells; {n_unmatched} more have no reference.", sep="\n")
    if differences:
        sys.exit(f"error: {len(differences)} scores differ from the reference.")
