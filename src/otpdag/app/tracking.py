"""Start and finish a job's Lightning logger. A failure of W&B gives a warning, and never loses a result."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from otpdag.app.config import factory
from otpdag.errors import import_extra
from otpdag.files import write_text
from otpdag.records import Record

# How long a run waits for its upload. After that W&B gives up, and shows the run as crashed.
_UPLOAD_SECONDS = 3600


@contextmanager
def harmless(action: str) -> Iterator[None]:
    """Turn any error in the block into a warning."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"Could not {action}: {error}", stacklevel=1)


def _make_logger(node: Mapping[str, Any], **arguments: Any) -> Any:
    # Only the first rank gets here. Lightning would guess its rank from Slurm's variables, and log nothing.
    rank_zero_only.rank = 0  # type: ignore[attr-defined]
    make = factory(dict(node), "name", "timeout")
    return make(**arguments) if make else None


def _mode(node: Mapping[str, Any]) -> str:
    return str(node["mode"] or import_extra("wandb", "wandb").setup().settings.mode)


def _state_file(kind: str, node: Mapping[str, Any], key: str, results: Path) -> Path:
    """A file about one run in one project. Under "ids" it holds the W&B id, and under "logged" the W&B address."""
    return results / "wandb" / kind / quote(f"{node['entity']} {node['project']} {key}", safe="")


def start_wandb(node: Mapping[str, Any], results: Path, key: str, **identity: Any) -> WandbLogger | None:
    """Start a W&B run, or continue the one with this `key`.

    The run goes offline if the server cannot be reached. Returns None if W&B is disabled.
    """
    wandb, mode, id_file = import_extra("wandb", "wandb"), _mode(node), _state_file("ids", node, key, results)
    if mode == "disabled":
        return None
    results.mkdir(parents=True, exist_ok=True)
    known, fresh = id_file.read_text() if id_file.exists() else None, uuid4().hex[:16]
    limits = {"init_timeout": node["timeout"], "finish_timeout": _UPLOAD_SECONDS, "finish_timeout_raises": True}

    def start(mode: str, run_id: str, resume: str | None = None) -> WandbLogger:
        settings = wandb.Settings(**limits, console="off")
        logger = _make_logger(
            node, save_dir=results, mode=mode, settings=settings, id=run_id, resume=resume, **identity
        )
        write_text(id_file, logger.experiment.id)  # asking for the run starts it
        return logger

    if mode == "online":
        with harmless("start a W&B run, so it goes offline"):
            try:
                return start(mode, known, "must") if known else start(mode, fresh)
            except wandb.errors.UsageError:  # the run was deleted, and W&B never reuses an id
                return start(mode, fresh)
        wandb.teardown()  # or the attempt would hold on to its id
    with harmless("start an offline W&B run"):
        return start("offline", known or fresh)
    return None


@contextmanager
def tracked(node: dict[str, Any], record: Record, results: Path) -> Iterator[Logger | None]:
    """The job's logger, or None. It starts with the record's config, and ends with its metrics and status."""
    kind, task = getattr(factory(node), "func", object), record.task["name"]
    variant = " ".join([*record.environment.get("overrides", ()), f"budget={record.budget}"])
    config = {**record.config, "seed": record.seed, "budget": record.budget, "record": record.key}
    config.update(data_name=record.data, method_name=record.method, variant=variant)  # what the workspace groups by
    if kind is TensorBoardLogger:
        import_extra("tensorboard", "tensorboard")
    if issubclass(kind, WandbLogger):
        name = f"{record.data}-{record.method}-{record.seed} {variant}"
        tags = [task, record.method, f"seed={record.seed}", record.budget]
        identity = {"name": name, "group": record.experiment, "job_type": task, "tags": tags}
        logger = start_wandb(node, results, record.key, config=config, **identity)
    elif logger := _make_logger(node):
        logger.log_hyperparams(config)
    try:
        yield logger
    finally:
        if logger:
            with harmless("log the result"):
                _finish(logger, node, record, results)


def _finish(logger: Logger, node: Mapping[str, Any], record: Record, results: Path) -> None:
    run, cut_short = isinstance(logger, WandbLogger) and logger.experiment, bool(record.details.get("cut_short"))
    try:
        scores = {f"scores/{name}": value for name, value in record.metrics.items() if value is not None}
        logger.log_metrics(scores, int(record.metrics.get("steps") or 0))
        logger.finalize("failed" if record.status == "failed" else "success")
        if run:
            run.config.update({"cut_short": cut_short}, allow_val_change=True)
            if cut_short:
                run.name, run.tags = f"{run.name.removesuffix(' (cut short)')} (cut short)", {*run.tags, "cut short"}
    finally:
        if run:  # or the next job of the sweep would log into this run
            address = "" if run.offline else run.path
            run.finish(exit_code=int(record.status == "failed"))
    if run and record.status == "complete":
        write_text(_state_file("logged", node, record.key, results), address)


def _is_logged(node: Mapping[str, Any], mark: Path) -> bool:
    """Whether W&B has this run. An uploaded run must still be on the server; an offline one awaits `wandb sync`."""
    if mark.exists() and (address := mark.read_text(encoding="utf-8")) and _mode(node) == "online":
        wandb = import_extra("wandb", "wandb")
        with harmless("ask W&B whether it still has a run"):
            try:
                return bool(wandb.Api(timeout=node["timeout"]).run(address).state == "finished")
            except wandb.errors.CommError as error:
                if isinstance(error.exc, wandb.apis.public.runs.RunNotFoundError):
                    return False
                raise
    return mark.exists()


def upload(node: dict[str, Any], record: Record, results: Path, rescored: bool = False) -> None:
    """Give W&B the config and scores of a finished run, unless it has them."""
    wanted = node["name"] == "wandb" and record.status == "complete"
    if wanted and (rescored or not _is_logged(node, _state_file("logged", node, record.key, results))):
        with tracked(node, record, results):
            pass
