"""Build what a run needs from its config: the task, the estimator, and the record that identifies the run."""

import inspect
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from otpdag.app import hardware
from otpdag.app.config import Node, TrackedNode, arguments, built, built_in, factory, recorded, without
from otpdag.app.tasks.base import Task
from otpdag.app.user_code import code_digest
from otpdag.errors import InputError, check_whole
from otpdag.files import digest
from otpdag.fit.estimator import TUNABLE, Estimator
from otpdag.fit.method import Method
from otpdag.fit.settings import Settings
from otpdag.loading import load
from otpdag.records import Record, as_stored, without_nulls
from otpdag.revisions import METRIC_REVISIONS


@dataclass(frozen=True)
class PreparedRun:
    task: Task
    estimator: Estimator  # already fitted, if the config names a saved model
    record: Record
    lacking: list[str]  # settings of a sweep that this method does not have, and runs without


def unresolved_record(config: dict[str, Any]) -> Record:
    """A record for a run that failed before its data and defaults were known."""
    given = without_nulls(config["method"])
    parts = {"task": arguments(config["task"]), "data": arguments(config["data"]), "method": arguments(given)}
    return Record(*_experiment_budget_seed(config), parts, config["data"]["name"], "")


def prepare_run(config: dict[str, Any], in_sweep: bool = False) -> PreparedRun:
    check_whole("seed", config["seed"], least=0)
    named = {group: recorded(group, config[group]) for group in ("task", "data", "method")}
    saved = None if config["model"] is None else load(Path(config["model"]).expanduser())
    task = _task(config, saved)
    given = without_nulls(config["method"])
    lacking = _lacking(task, given, config) if in_sweep and not saved else []
    estimator = saved or _estimator(task, without(given, lacking), config)
    revisions = METRIC_REVISIONS.get(config["task"]["name"], {})
    parameters, trainer = estimator.get_params(deep=False), config["trainer"]
    if isinstance(method := estimator.method, Method):
        target = {key: value for key, value in named["method"].items() if key == "_target_"}
        summary = method.summary(estimator._recipe(), estimator._settings()) | target
        revision = method.revision_for(config["task"]["name"], config["data"]["name"])
        revisions = revisions | ({"method": revision} if revision > 1 else {})
    else:
        summary = {"name": method} | {name: parameters[name] for name in TUNABLE if parameters[name] is not None}
    parts = {
        "task": _with_sizes(named["task"], parameters),
        "data": named["data"],
        "method": summary,
        "trainer": {
            "precision": trainer["precision"],
            "processes": hardware.n_processes(trainer),
            **hardware.added(trainer),
        },
        "model": saved and digest(Path(config["model"]).expanduser()),
        "ablation": config["ablation"],
    }
    if code := code_digest([named, hardware.added(trainer)]):
        parts["code"] = code
    source = task.source
    record = Record(*_experiment_budget_seed(config), parts, source.label, source.checksum, revisions=revisions)
    return PreparedRun(task, estimator, as_stored(record, parts, Path(config["results"])), lacking)


def _experiment_budget_seed(config: dict[str, Any]) -> tuple[str, str, int]:
    return str(config["experiment_name"]), config["budget"]["name"], config["seed"]


def _with_sizes(task: Node, parameters: dict[str, Any]) -> Node:
    """The task's options, with each size as the estimator has it, so that a default and its value are one run.

    The exception is bars, where a null size means the true number of topics, and differs from any guess.
    """
    sizes = () if task["name"] == "bars" else ("n_components", "n_codes", "width")
    stated = {name for name, value in task.items() if value is not None or name in sizes}
    return task | {name: parameters[name] for name in stated if isinstance(parameters.get(name), int | float)}


def budgeted(config: dict[str, Any], method: Method) -> dict[str, Any]:
    """What the budget sets for this task and method, where the user has not."""
    by_method = (config["budget"]["tasks"] or {}).get(config["task"]["name"], {})
    budget = {**config["budget"]["every_run"], **by_method.get(method.built_in, {})}
    if config["method"]["epochs"] is not None:
        budget.pop("max_steps", None)
    return {name: value for name, value in budget.items() if config["method"].get(name) is None}


def _task(config: dict[str, Any], saved: Any) -> Task:
    node, data = config["task"], config["data"]
    make = factory(node)
    if saved is not None and type(saved) is not make.func.estimator:
        raise InputError(f"{config['model']} holds a {type(saved).__name__}, which task={node['name']} cannot use.")
    if data["name"] in built_in("data") and data["name"] not in make.func.data_sets:
        raise InputError(f"task={node['name']} takes data={', '.join(make.func.data_sets)}; not {data['name']}.")
    if loader := factory(data, "name"):
        try:
            inspect.signature(loader.func).bind_partial(*loader.args, **loader.keywords)
        except TypeError as error:
            raise InputError(f"data={data['name']} {error}. data=file has the keys for reading a file.") from error
    return make(data if loader else TrackedNode(data), loader, config["seed"], saved)


def _lacking(task: Task, given: Node, config: dict[str, Any]) -> list[str]:
    """The given settings that the method does not have."""
    settings = [field.name for field in fields(Settings) if field.name in given]
    recipe = _estimator(task, without(given, settings), config)._recipe()
    defaults, always = recipe.under(given.get("reading")), ("max_steps", "epochs", *recipe.automatic)
    return [name for name in settings if getattr(defaults, name) is None and name not in always]


def _estimator(task: Task, given: Node, config: dict[str, Any]) -> Estimator:
    """Build the estimator. It takes the settings for which it has arguments, and the method takes the rest."""
    method = factory(given, *TUNABLE)()
    if not isinstance(method, Method):
        raise InputError(f"method={given['name']} must make a method. Wrap a function in otpdag.methods.Baseline.")
    tuning = budgeted(config, method) | {name: built(given[name]) for name in TUNABLE if name in given}
    task_arguments = without_nulls(task.parameters())
    return task.estimator(method=method, random_state=config["seed"], **task_arguments, **tuning)
