"""From a config to one cell of a table: its task, its estimator, and the record that identifies it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from otpdag.errors import InputError, check_whole, unknown
from otpdag.estimators.base import Estimator
from otpdag.estimators.loading import load
from otpdag.experiments.hardware import n_processes
from otpdag.experiments.tasks.bars import Bars
from otpdag.experiments.tasks.base import Task
from otpdag.experiments.tasks.hmm import Chorales, PoissonSeries
from otpdag.experiments.tasks.images import Images
from otpdag.experiments.tasks.network import Network
from otpdag.experiments.tasks.topics import Topics
from otpdag.files import digest
from otpdag.models.settings import TUNABLE
from otpdag.records import Record

TASKS: dict[str, type[Task]] = {
    "bars": Bars,
    "topics": Topics,
    "poisson": PoissonSeries,
    "chorales": Chorales,
    "images": Images,
    "network": Network,
}


@dataclass(frozen=True)
class Cell:
    task: Task
    estimator: Estimator  # already fitted, if the config names a saved model
    record: Record


def unresolved_record(config: dict[str, Any]) -> Record:
    """Stands for a run that failed before its data and defaults were known."""
    given = {name: value for name, value in config["method"].items() if value is not None}
    parts = {"task": config["task"], "data": config["data"], "method": given}
    return Record(
        config["experiment_name"], config["budget"]["name"], config["seed"], parts, config["data"]["name"], ""
    )


def build_cell(config: dict[str, Any]) -> Cell:
    check_whole("seed", config["seed"], least=0)
    kind, record = TASKS[config["task"]["name"]], unresolved_record(config)
    saved = None if config["model"] is None else load(Path(config["model"]).expanduser())
    if saved is not None and type(saved) is not kind.estimator:
        raise InputError(
            f"{config['model']} holds a {type(saved).__name__}, which task={record.task['name']} cannot use."
        )
    task = kind(config["task"], config["data"], config["seed"], saved)
    own = {name: value for name, value in task.parameters().items() if value is not None}
    estimator = saved or kind.estimator(method=record.method, random_state=config["seed"], **own, **_tuning(config))
    parameters, trainer = estimator.get_params(deep=False), config["trainer"]
    record.config = {
        "task": {name: parameters.get(name, value) for name, value in config["task"].items()},
        "data": config["data"],
        "method": {"name": estimator.method, **asdict(estimator._settings())},
        "trainer": {"precision": trainer["precision"], "processes": n_processes(trainer)},
        "model": saved and digest(Path(config["model"]).expanduser()),
        "ablation": config["ablation"],
    }
    record.data_label, record.data_checksum = task.source.label, task.source.checksum
    return Cell(task, estimator, record)


def _tuning(config: dict[str, Any]) -> dict[str, Any]:
    """What the user set, over what the budget sets for this task and method. The rest are Python's defaults."""
    method = dict(config["method"])
    by_method = config["budget"]["tasks"].get(config["task"]["name"], {})
    budget = {**config["budget"]["every_run"], **by_method.get(method.pop("name"), {})}
    for name in method.keys() - set(TUNABLE):
        raise unknown("setting", f"method.{name}", TUNABLE)
    if method["epochs"] is not None:
        budget.pop("max_steps", None)
    return {**budget, **{name: value for name, value in method.items() if value is not None}}
