"""Try the GPUs before a long sweep: a few steps of every cell of the paper's tables, beside the CPU.

Run as `python -m scripts.gpu_check [OVERRIDE ...]`. It writes no records.
"""

import argparse
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from otpdag.app.config import CONF
from otpdag.app.preparation import PreparedRun, prepare_run
from otpdag.errors import InputError, NotApplicableError
from otpdag.fit.loop import device_options, torch_device, train
from otpdag.fit.replay import CAPTURE_FAILED
from otpdag.images import perceptual
from otpdag.images.metrics import mean_score
from otpdag.io.images import waves

_TABLES = ("table1", "table2", "table3", "figure5", "table4", "networks")
_STEPS = 12  # the first half warms up, and holds any capture; the second is timed
_TOLERANCE = 0.25  # between mean losses; each device draws its own noise
_REPLAY_TOLERANCE = 1e-3  # between each step's losses on one card, where only the order of sums may differ


@dataclass
class _Trial:
    losses: np.ndarray
    step_seconds: float
    total_seconds: float  # that all the steps of one seed would take
    replayed: bool
    obstacle: str | None  # to a replay


class _Stopwatch(pl.Callback):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]
        self.replayed, self.obstacle = False, None

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self.times.append(time.perf_counter())  # an early step reads its loss, and so has waited for the device
        if module._replay:
            self.replayed, self.obstacle = bool(module._replay.graphs), module._replay.obstacle


def _composed(table: str, overrides: Sequence[str]) -> Any:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("config", [f"experiment={table}", "budget=paper", *overrides], return_hydra_config=True)


def _cells(table: str, overrides: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    swept = _composed(table, []).hydra.sweeper.params
    axes = {key: swept[key] for key in swept if key != "seed"} | dict(each.split("=", 1) for each in overrides)
    for values in product(*(each.split(",") for each in axes.values())):
        chosen = [f"{key}={value}" for key, value in zip(axes, values, strict=True)]
        config = _composed(table, chosen)
        parts: Any = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
        yield " ".join(chosen), cast(dict[str, Any], OmegaConf.to_container(parts, resolve=True))


def _try(cell: PreparedRun, device: str, replay: bool = True) -> _Trial:
    estimator: Any = cell.estimator
    module, _ = estimator.prepare(*cell.task.training_data())
    module.replays &= replay
    train(module, callbacks=[watch := _Stopwatch()], max_steps=_STEPS, **device_options(device))
    racing = module.settings.race_steps
    steps = racing + (module.max_steps - racing) / len(module.starts)  # in units of a step with every start
    durations = np.diff(watch.times)
    seconds = float(np.median(durations[len(durations) // 2 :]))
    losses = np.array([row["loss"] for row in module.progress.history])
    return _Trial(losses, seconds, seconds * steps * len(cell.task.training_sets()), watch.replayed, watch.obstacle)


def _check_cell(cell: PreparedRun, device: str) -> tuple[bool, float, str]:
    """Whether all is well, the seconds of one seed, and what was seen."""
    expected, trial = _try(cell, "cpu").losses.mean(), _try(cell, device)
    ok = math.isclose(trial.losses.mean(), expected, rel_tol=_TOLERANCE)
    seen = f"loss {trial.losses.mean():.4g} on {device}, {expected:.4g} on the CPU; {1000 * trial.step_seconds:.3g} ms"
    if not trial.replayed:
        reason = f", since {trial.obstacle}" if trial.obstacle else ""
        return ok and CAPTURE_FAILED not in reason, trial.total_seconds, f"{seen} a step, eager{reason}"
    eager = _try(cell, device, replay=False)
    gap = np.abs(trial.losses - eager.losses).max() / np.abs(eager.losses).mean()
    seen += f" a step replayed, {1000 * eager.step_seconds:.3g} ms eager, and their losses differ by {gap:.1g}"
    advice = "; OTPDAG_REPLAY=0 would be quicker" * (eager.step_seconds < trial.step_seconds)
    return bool(ok and gap <= _REPLAY_TOLERANCE), trial.total_seconds, seen + advice


def check_cells(tables: Sequence[str], devices: Sequence[str], overrides: Sequence[str]) -> pd.DataFrame:
    rows, turns = [], cycle(devices)
    for table in tables:
        for label, config in _cells(table, overrides):
            seeds = config["budget"]["images"]["seeds"] if table == "table4" else config["budget"]["seeds"]
            row: dict[str, Any] = {"table": table, "hours": 0.0, "ok": True}
            try:
                ok, seconds, outcome = _check_cell(prepare_run(config), next(turns))
                row.update(ok=ok, hours=seconds * seeds / 3600)
            except Exception as error:  # the other cells are still worth trying
                row["ok"], outcome = isinstance(error, NotApplicableError), f"{type(error).__name__}: {error}"
            print(f"{'ok' if row['ok'] else 'FAILED'}: {table} {label}: {outcome}", flush=True)
            rows.append(row)
    return pd.DataFrame(rows)


def check_networks(device: torch.device, folder: Path | None) -> bool:
    """Whether the networks behind LPIPS and rFID load, and give finite numbers."""
    images, all_ok = waves(0).test[:4], True
    trials: dict[str, Callable[[], Any]] = {
        "LPIPS": lambda: mean_score(perceptual.load_lpips(folder, device), images, images // 2, device=device),
        "rFID": lambda: perceptual.features_of(perceptual.load_inception(folder, device), images, None, device).sum(),
    }
    for name, trial in trials.items():
        try:
            outcome = "ok" if math.isfinite(trial()) else "FAILED (not finite)"
        except Exception as error:
            outcome = f"FAILED ({error!r:.200})"
        print(f"{outcome}: the network of {name}")
        all_ok &= outcome == "ok"
    return all_ok


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as method=otp,otp_paper")
    parser.add_argument("--tables", nargs="+", default=_TABLES, choices=_TABLES)
    parser.add_argument("--devices", nargs="+", help="default: every GPU, taking turns")
    parser.add_argument("--weights", type=Path, help="a folder with the AlexNet and Inception files")
    options = parser.parse_intermixed_args(arguments)
    devices = options.devices or [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    try:
        first, *_ = map(torch_device, devices or ["cuda"])
    except InputError as error:
        sys.exit(f"error: {error} To try the CPU alone, pass --devices cpu.")
    with warnings.catch_warnings(action="ignore"):
        cells = check_cells(options.tables, devices, options.overrides)
        networks_ok = "table4" not in options.tables or check_networks(first, options.weights)
    print("\nTraining on one device, with every seed. Fits that stop early take less; failed cells are left out.")
    print(
        cells.groupby("table", sort=False).agg(cells=("ok", "size"), ok=("ok", "sum"), hours=("hours", "sum")).round(2)
    )
    if not (cells["ok"].all() and networks_ok):
        sys.exit("error: some checks failed.")


if __name__ == "__main__":
    main()
