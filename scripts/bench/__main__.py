"""Run comparisons, and write a record for each side and seed. Finished ones are skipped. Then draw them."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import torch

from otpdag.app.environment import describe_environment
from otpdag.errors import InputError
from otpdag.records import Record, mark_last_run, read_record, read_records
from otpdag.report.cli import show
from otpdag.report.groups import group_records
from scripts.bench.figures import FIGURES
from scripts.bench.measure import Comparison, Scores, measure

# For each experiment: the modules with its `COMPARISONS`, and its seeds.
SUITES = {
    "bench": (("topics", "hmm", "networks", "images", "tables", "growth", "paper_step"), 5),
    "simulators": (("simulators",), 10),
    "settings": (("simulator_settings",), 4),
    "unseen": (("unseen",), 1),
    "curved": (("curved",), 6),
    "classics": (("classics",), 5),
}


def run(name: str, comparison: Comparison, seed: int, options: argparse.Namespace) -> None:
    results, earlier = options.results, dict[str, Scores]()
    for method, side in comparison.sides.items():
        if options.sides and method not in options.sides:
            continue
        config = {
            "task": {"name": options.suite, "cores": torch.get_num_threads()},
            "data": {"name": name},
            "method": {"name": method},
        }
        identity = comparison.label + comparison.note
        record = Record(options.suite, options.budget, seed, config, comparison.label, identity, "complete")
        if not record.path(results).exists():
            scores, curve = measure(side, earlier)
            record.metrics = {key: None if value is None else float(value) for key, value in scores.items()}
            note = f"{comparison.note} Cores for each side: {torch.get_num_threads()}."
            record.details = {"quality": comparison.quality, "curve": curve, "note": note}
            record.environment = describe_environment("cpu")
            record.write(results)
        mark_last_run(results, record)
        earlier[method] = read_record(record.path(results)).metrics
        print(f"{name}, seed {seed}, {method}: {earlier[method]}", flush=True)


def draw(options: argparse.Namespace) -> None:
    for suite, figures in FIGURES.items():
        if suite == options.suite or options.draw_only:
            groups = group_records(read_records(options.results, suite, options.budget))
            show(suite, None, figures([group for group in groups if group.complete]), options.results)


parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
parser.add_argument("names", nargs="*", help="comparisons of the suite (default: all; a wrong name lists them)")
parser.add_argument("--suite", default="bench", choices=SUITES)
parser.add_argument("--sides", nargs="+", help="default: all; a side may need the result of an earlier one")
parser.add_argument("--seeds", type=int, help="default: the suite's own number, or 1 at the smoke budget")
parser.add_argument("--budget", default="cpu", choices=["smoke", "cpu", "paper"])
parser.add_argument("--results", type=Path, default=Path("results"))
parser.add_argument("--draw-only", action="store_true", help="draw the benchmark's figures from its records, and stop")
options = parser.parse_args()
if options.draw_only:
    draw(options)
    sys.exit()
modules, n_seeds = SUITES[options.suite]
comparisons = {
    name: make for each in modules for name, make in import_module(f"scripts.bench.{each}").COMPARISONS.items()
}
if unknown := set(options.names) - set(comparisons):
    parser.error(f"unknown comparisons: {', '.join(unknown)}. Choose from: {', '.join(comparisons)}")

failed, smoke = False, options.budget == "smoke"
for seed in range(options.seeds or (1 if smoke else n_seeds)):
    for name in options.names or comparisons:
        try:
            run(name, comparisons[name](seed, smoke), seed, options)
        except InputError as error:  # such as a data set that is not there
            failed = True
            print(f"error: {name}: {error}", file=sys.stderr)
draw(options)
sys.exit(failed)
