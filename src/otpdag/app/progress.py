"""Print a sweep's progress and the time left. Jobs may run in other processes, so they are counted in a file."""

import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from otpdag.records import read_record

_RECORDS = "records.log"
_started: list[DictConfig] = []  # the sweep of this command, if it is one


class SweepProgress(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        _started.append(config)
        preset = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
        overrides = OverridesParser.create().parse_overrides([*preset, *config.hydra.overrides.task])
        sizes = {
            override.get_key_element(): len(list(override.sweep_string_iterator()))
            if override.is_sweep_override()
            else 1
            for override in overrides
        }
        log = _log(config)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(json.dumps({"total": math.prod(sizes.values()), "began": time.time()}) + "\n")

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        if config.hydra.mode.name != "MULTIRUN":
            return
        outcome = job_return.return_value if job_return.status == JobStatus.COMPLETED else "FAILED"
        if outcome is None:  # the first rank reports it
            return
        with _log(config).open("a") as stream:
            stream.write(f"{outcome}\n")
        head, *outcomes = _log(config).read_text().splitlines()
        sweep, worked = json.loads(head), sum(result != "skipped" for result in outcomes)
        left = (time.time() - sweep["began"]) / max(1, worked) * (sweep["total"] - len(outcomes))
        estimate = f", about {timedelta(seconds=round(left))} left" if worked else ""
        print(
            f"[{len(outcomes)}/{sweep['total']}{estimate}] {outcome}: {' '.join(job_return.overrides or ())}",
            flush=True,
        )


@contextmanager
def comparison_after_sweep() -> Iterator[None]:
    """Print the comparison of sizes even if a run has failed, in which case Hydra calls no callback."""
    _started.clear()
    try:
        yield
    except Exception:
        _compare_sizes()
        raise
    _compare_sizes()


def _compare_sizes() -> None:
    """After a user's sweep over the number of states, classes or topics, print which number to choose."""
    for config in _started:
        noted = Path(config.hydra.sweep.dir) / _RECORDS
        keys = {override.partition("=")[0] for override in config.hydra.overrides.task}
        if noted.exists() and "task.n_components" in keys and "experiment" not in keys:
            from otpdag.report.cli import write_selection

            paths = noted.read_text(encoding="utf-8").splitlines()
            write_selection([read_record(Path(path)) for path in paths], Path(config.results))
            sys.stdout.flush()  # before any error


def note_record(sweep: Path, record: Path) -> None:
    with (sweep / _RECORDS).open("a", encoding="utf-8") as stream:
        stream.write(f"{record}\n")


def _log(config: DictConfig) -> Path:
    return Path(config.hydra.sweep.dir) / "progress.log"
