"""Run comparisons, and write a record for each side and seed. Finished ones are skipped."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from otpdag.errors import InputError
from otpdag.experiments.environment import describe_environment
from otpdag.records import Record, mark_last_run, read_record
from scripts.bench import growth, hmm, images, networks, topics
from scripts.bench.measure import Comparison, Scores, measure

COMPARISONS: dict[str, Callable[[int, bool], Comparison]] = {
    "bars": topics.bars,
    **{f"{name}_{k}": partial(topics.real_corpus, name, k) for name in ("20news", "bbc", "dblp") for k in (10, 50)},
    "hmm_hard": hmm.hard_problems,
    "hmm_low": hmm.low_rates,
    "hmm_long": hmm.long_series,
    "alarm": networks.alarm,
    "factor": networks.factor,
    "cifar10": images.cifar,
    "growth": growth.growth,
}


def run(name: str, seed: int, budget: str, results: Path) -> None:
    comparison, earlier = COMPARISONS[name](seed, budget == "smoke"), dict[str, Scores]()
    for method, side in comparison.sides.items():
        config = {
            "task": {"name": "bench", "cores": torch.get_num_threads()},
            "data": {"name": name},
            "method": {"name": method},
        }
        record = Record("bench", budget, seed, config, comparison.label, comparison.label + comparison.note, "complete")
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


parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(COMPARISONS)} (default: all)")
parser.add_argument("--seeds", type=int, help="default: 5, or 1 at the smoke budget")
parser.add_argument("--budget", default="cpu", choices=["smoke", "cpu", "paper"])
parser.add_argument("--results", type=Path, default=Path("results"))
options = parser.parse_args()
if unknown := set(options.names) - set(COMPARISONS):
    parser.error(f"unknown comparisons: {', '.join(unknown)}")

failed = False
for seed in range(options.seeds or (1 if options.budget == "smoke" else 5)):
    for name in options.names or COMPARISONS:
        try:
            run(name, seed, options.budget, options.results)
        except InputError as error:  # such as a data set that is not there
            failed = True
            print(f"error: {name}: {error}", file=sys.stderr)
sys.exit(failed)
