"""A key on the command line is used, or else refused by name."""

import inspect
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pytorch_lightning as pl
from hydra.core.override_parser.overrides_parser import OverridesParser

from otpdag.app import hardware
from otpdag.app.cell import Cell
from otpdag.app.config import Node, TrackedNode, built_in, top_level_keys
from otpdag.errors import InputError, unknown

# Keys of the built-in tasks that need one kind of run. Those of a file need no list: its reader shows which it takes.
_FOR_A_FILE = ("summary", "forecast")
_FOR_BUILT_IN_DATA = ("n_rows", "perplexity", "perceptual", "dino_seeds", "weights")
_FOR_TRAINING = ("n_components", "stay_probability", "binarised", "stability", "perplexity")


def given_keys(overrides: Sequence[str], unresolved: str) -> list[tuple[str, str]]:
    """As (group, key), with "" for the top level. Those that are null, or that another key refers to, are left out."""
    paths = []
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        path, value = override.key_or_group.replace("/", "."), override.value()
        if value is not None and not override.is_delete() and not re.search(rf"\$\{{{re.escape(path)}\b", unresolved):
            paths += [f"{path}.{key}" for key in value] if isinstance(value, dict) and "." not in path else [path]
    return [(group, rest) if rest else ("", group) for group, _, rest in (path.partition(".") for path in paths)]


def check_known(keys: Sequence[tuple[str, str]], config: Node) -> None:
    """Hydra lets `+key=value` add any key at all. A task of the user's own takes what it likes."""
    known: dict[str, Any] = {"budget": _shipped_keys("budget")}
    if config["task"]["name"] in built_in("task"):
        known["task"] = _shipped_keys("task")
        known |= {"data": list(built_in("data")["file"])} if config["data"]["name"] == "file" else {}
    if config["trainer"]["_target_"] == "pytorch_lightning.Trainer":
        known["trainer"] = [*sorted(hardware.OWN_KEYS), *inspect.signature(pl.Trainer).parameters]
    if "_target_" not in config["logger"]:
        known["logger"] = list(built_in("logger")["console"])
    for group, key in keys:
        if (top := group or key) in config and top not in top_level_keys():  # a group of the user's may add no key
            raise unknown("key", top, top_level_keys())
        if group in known and (name := key.partition(".")[0]) not in known[group]:
            raise unknown(f"{group} key", name, known[group])


def check_used(keys: Sequence[tuple[str, str]], cell: Cell, config: Node, in_sweep: bool) -> None:
    """A key of a sweep may be for its other runs, and one beside `model=` may be left from the command that made it."""
    for group, key in keys:
        name = f"{group}.{key}".lstrip(".")
        reasons = _unused_by_saved_model(group, key, cell, config) if cell.task.saved else iter(())
        if reason := next(reasons, None) or next(_unused(group, key, cell, config, in_sweep), None):
            if not (in_sweep or cell.task.saved):
                raise InputError(f"{name} has no effect {reason}. Leave it out.")
            warnings.warn(f"{name} has no effect {reason}.", stacklevel=1)


def _shipped_keys(group: str) -> list[str]:
    return sorted({key for option in built_in(group).values() for key in option})


def _unused(group: str, path: str, cell: Cell, config: Node, in_sweep: bool) -> Iterator[str]:
    """The reasons, each to follow "has no effect"."""
    key, task, trainer = path.partition(".")[0], config["task"]["name"], config["trainer"]
    shipped, data = built_in("task").get(task), cell.task.data
    if group == "task" and shipped:
        if key not in shipped:
            yield f"under task={task}"
        if config["task"][key] and key in (_FOR_BUILT_IN_DATA if cell.task.own_data else _FOR_A_FILE):
            yield f"{'with' if cell.task.own_data else 'without'} data=file"
    if group == "data" and shipped and isinstance(data, TrackedNode) and key not in data.read:
        yield "on a saved model" if cell.task.saved else f"on this file under task={task}"
    if group == "budget" and key == "tasks":
        method = getattr(cell.estimator.method, "built_in", None)
        if not f"tasks.{task}.{method}.".startswith(".".join(path.split(".")[:3]) + "."):
            yield f"on {method} under task={task}"
    if group == "budget" and key not in ("name", "every_run", "tasks") and not in_sweep:  # a sweep's axes refer to them
        yield f"on a single run of task={task}"
    if group == "trainer":
        if key in ("runs_per_gpu", "max_gpus") and (
            trainer["accelerator"] == "cpu" or hardware.n_processes(trainer) > 1
        ):
            yield "without trainer=gpu"
        if key == "log_every_n_steps" and "_target_" not in config["logger"]:
            yield "without a logger"
        if key == "precision" and trainer[key] != "32-true" and shipped and task != "images":
            yield f"under task={task}"


def _unused_by_saved_model(group: str, path: str, cell: Cell, config: Node) -> Iterator[str]:
    """A setting that the model was trained with needs no remark, and one that contradicts it is always refused."""
    key, parameters = path.partition(".")[0], cell.estimator.get_params(deep=False)
    if (group, key) == ("", "method"):
        name, value, trained = key, config["method"]["name"], str(cell.estimator.method)
    elif group == "method" or (group == "task" and (key in _FOR_TRAINING or key in parameters)):
        name, value, trained = f"{group}.{key}", config[group][key], parameters.get(key)
    else:
        return
    if not (isinstance(value, int | float | str) and isinstance(trained, int | float | str)):
        yield "on a saved model"
    elif value != trained:
        raise InputError(f"{name}={value}, but {config['model']} was trained with {trained}. Leave one of them out.")
