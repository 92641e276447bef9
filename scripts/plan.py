"""Say what a make target will run, and about how long that takes, by the times of the reference records.

python -m scripts.plan --jobs 2 budget=cpu experiment=table1 + budget=paper experiment=table1 data=bars10
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from pathlib import Path
from statistics import mean
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from otpdag.app.config import CONF
from otpdag.records import Record, read_records

_REFERENCE = Path(__file__).parents[1] / "results" / "reference"
_SIZES = ("n_components", "stay_probability")  # the task's settings that tell the cells of the paper's tables apart

Fit = dict[str, Any]  # its experiment, budget, data, method and seed, and any of `_SIZES`


def fits_of(overrides: Sequence[str]) -> Iterator[Fit]:
    """Each job of one sweep. As in Hydra, the last value given for a key counts."""
    parser = OverridesParser.create()
    fixed = [
        str(override.input_line)
        for override in parser.parse_overrides([*overrides])
        if not override.is_sweep_override()
    ]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", fixed, return_hydra_config=True)
    preset = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
    values = {
        override.key_or_group.removeprefix("task."): [*override.sweep_iterator()]
        if override.is_sweep_override()
        else [override.value()]
        for override in parser.parse_overrides([*preset, *overrides])
    }
    defaults = {"seed": config.seed, **{group: config[group].name for group in ("budget", "data", "method")}}
    for chosen in product(*values.values()):
        yield defaults | dict(zip(values, chosen, strict=True)) | {"experiment": config.experiment_name}


def _records_of(fit: Fit, records: Sequence[Record]) -> list[Record]:
    """The present method's whole runs of this cell, from any seed."""
    return [
        record
        for record in records
        if (record.data, record.method) == (fit["data"], fit["method"]) and record.status != "failed"
        if all(record.task[key] == fit[key] for key in _SIZES if fit.get(key) is not None)
        if not (record.outdated or (record.budget == "paper" and record.details.get("cut_short")))
    ]


def _seconds(record: Record) -> float:
    """A busy machine stretches the clock, and not the CPU time."""
    total, fit = record.environment.get("total_seconds", 0), record.metrics.get("seconds")
    return total * min(1, record.details["cpu_seconds"] / fit) if fit and record.details.get("cpu_seconds") else total


def plan(sweeps: Sequence[Sequence[str]], results: Path, jobs: int) -> str:
    lines, minutes, n_unknown = [], 0.0, 0
    for overrides in sweeps:
        fits, times = [*fits_of(overrides)], list[float]()
        experiment, budget = fits[0]["experiment"], fits[0]["budget"]
        done, reference = (read_records(folder, experiment, budget) for folder in (results, _REFERENCE))
        left = [fit for fit in fits if fit["seed"] not in {record.seed for record in _records_of(fit, done)}]
        for fit in left:
            if known := _records_of(fit, reference):
                times.append(mean(map(_seconds, known)))
        n_unknown += len(left) - len(times)
        minutes += max([sum(times) / jobs, *times]) / 60
        names: dict[str, dict[Any, None]] = defaultdict(dict)
        for fit, key in product(fits, ("method", "data", "seed")):
            names[key][fit[key]] = None
        seeds = f"{len(names['seed'])} seed" + "s" * (len(names["seed"]) > 1)
        lines.append(
            f"  {', '.join(names['method'])} on {', '.join(names['data'])}, with {seeds} at budget {budget}: "
            f"{len(fits)} fits, {len(fits) - len(left)} of them done"
        )
    estimate = f"About {math.ceil(minutes)} min, {jobs} at a time, going by the reference runs on one CPU core each."
    unknown = f" That leaves out {n_unknown} fits that have no reference run." * bool(n_unknown)
    return "\n".join(
        ["This runs:", *lines, estimate + unknown if minutes or not n_unknown else "Their time is not known."]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="+", help="those of each sweep, with a + between sweeps")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--jobs", type=int, default=1)
    options, _ = parser.parse_known_args()
    sweeps = [[*words] for is_plus, words in groupby(options.overrides, "+".__eq__) if not is_plus]
    try:
        print(plan(sweeps, options.results, options.jobs), flush=True)
    except HydraException:
        return  # the sweep itself explains a bad setting, and takes text that needs quotes here


if __name__ == "__main__":
    main()
