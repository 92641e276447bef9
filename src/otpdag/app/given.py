"""Check that every key on the command line has an effect, and refuse by name any that has none."""

import inspect
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pytorch_lightning as pl
from hydra.core.override_parser.overrides_parser import OverridesParser

from otpdag.app import hardware
from otpdag.app.config import Node, TrackedNode, built_in, top_level_keys
from otpdag.app.preparation import PreparedRun
from otpdag.errors import InputError, unknown

# Keys of the built-in tasks that apply to one kind of run only. The keys of `data=file` need no such list, since
# `TrackedNode` shows which of them were read.
_FOR_A_FILE = ("summary", "forecast")
_FOR_BUILT_IN_DATA = ("n_rows", "perplexity", "perceptual", "dino_seeds", "weights")
_FOR_TRAINING = ("n_components", "stay_probability", "binarised", "stability", "perplexity")


def given_keys(overrides: Sequence[str], unresolved: str) -> list[tuple[str, str]]:
    """The overridden keys as (group, key), where the top level's group is "".

    Keys that are null, or that another key refers to, are left out.
    """
    paths = []
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        path, value = override.key_or_group.replace("/", "."), override.value()
        if value is not None and not override.is_delete() and not re.search(rf"\$\{{{re.escape(path)}\b", unresolved):
            paths += [f"{path}.{key}" for key in value] if isinstance(value, dict) and "." not in path else [path]
    return [(group, rest) if rest else ("", group) for group, _, rest in (path.partition(".") for path in paths)]


def check_known(keys: Sequence[tuple[str, str]], config: Node) -> None:
    """Refuse unknown keys, which Hydra accepts in the form `+key=value`. A user's own task may take any key."""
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


def check_used(keys: Sequence[tuple[str, str]], prepared: PreparedRun, config: Node, in_sweep: bool) -> None:
    """Refuse keys that have no effect on this run.

    In a sweep this only warns, since the key may be meant for other runs. It also only warns beside `model=`, since the
    key may be left over from the command that trained the model.
    """
    for group, key in keys:
        name = f"{group}.{key}".lstrip(".")
        reasons = _unused_by_saved_model(group, key, prepared, config) if prepared.task.saved else iter(())
        if reason := next(reasons, None) or next(_unused(group, key, prepared, config, in_sweep), None):
            if not (in_sweep or prepared.task.saved):
                raise InputError(f"{name} has no effect {reason}. Leave it out.")
            warnings.warn(f"{name} has no effect {reason}.", stacklevel=1)


def _shipped_keys(group: str) -> list[str]:
    return sorted({key for option in built_in(group).values() for key in option})


def _unused(group: str, path: str, prepared: PreparedRun, config: Node, in_sweep: bool) -> Iterator[str]:
    """The reasons why a key is unused. Each completes the phrase "has no effect"."""
    key, task, trainer = path.partition(".")[0], config["task"]["name"], config["trainer"]
    shipped, data = built_in("task").get(task), prepared.task.data
    if group == "task" and shipped:
        if key not in shipped:
            yield f"under task={task}"
        if config["task"][key] and key in (_FOR_BUILT_IN_DATA if prepared.task.own_data else _FOR_A_FILE):
            yield f"{'with' if prepared.task.own_data else 'without'} data=file"
    if group == "data" and shipped and isinstance(data, TrackedNode) and key not in data.read:
        yield "on a saved model" if prepared.task.saved else f"on this file under task={task}"
    if group == "budget" and key == "tasks":
        method = getattr(prepared.estimator.method, "built_in", None)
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


def _unused_by_saved_model(group: str, path: str, prepared: PreparedRun, config: Node) -> Iterator[str]:
    """As `_unused`, under a saved model. A value that contradicts the model's own is always an error."""
    key, parameters = path.partition(".")[0], prepared.estimator.get_params(deep=False)
    if (group, key) == ("", "method"):
        name, value, trained = key, config["method"]["name"], str(prepared.estimator.method)
    elif group == "method" or (group == "task" and (key in _FOR_TRAINING or key in parameters)):
        name, value, trained = f"{group}.{key}", config[group][key], parameters.get(key)
    else:
        return
    if not (isinstance(value, int | float | str) and isinstance(trained, int | float | str)):
        yield "on a saved model"
    elif value != trained:
        raise InputError(f"{name}={value}, but {config['model']} was trained with {trained}. Leave one of them out.")
