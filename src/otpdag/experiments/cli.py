"""The `otpdag` command."""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from otpdag.errors import InputError, MissingExtraError

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"  # a wheel, or a clone

_MENDABLE = (
    InputError,
    MissingExtraError,
    OSError,
    FloatingPointError,
    HydraException,
    OmegaConfBaseException,
)
_USERS_TEXT = re.compile(r"(data\.(?:path|graph|\w*column)|model|results|task\.weights)=([^'\"].*)")


def job(config: DictConfig) -> str:
    from otpdag.experiments.runner import run, run_folder  # seconds to import, which --help need not wait for

    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    if plain["verbose"] is None:
        plain["verbose"] = not in_sweep and sys.stdout.isatty()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
            record, skipped = run(plain, in_sweep)
    except Exception as error:
        if in_sweep:  # Hydra shows only a sweep's first error
            print(f"error: {error}", file=sys.stderr)
        raise
    if not in_sweep and record.status == "complete":
        for name, value in record.metrics.items():
            print(f"{name}: {'not measured' if value is None else format(value, '.6g')}")
        print(f"{'Already run. ' if skipped else ''}Files are in {run_folder(record, Path(plain['results']))}")
    return "skipped" if skipped else record.status


def _quoted(argument: str) -> str:
    """Hydra's grammar refuses accents and brackets in a bare value, and file names have both."""
    match = _USERS_TEXT.fullmatch(argument)
    if match and re.search(r"[^\x00-\x7f]|[()\[\]=&'#!;]", match[2]):
        return '{}="{}"'.format(match[1], match[2].replace('"', r"\""))
    return argument


def main() -> None:
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors for us to print
    sys.argv[1:] = map(_quoted, sys.argv[1:])
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(job)()
    except _MENDABLE as error:
        if show_traceback:
            raise
        message = str(error).split("Config search path")[0].split("To append to your config")[0].strip()
        hint = "\nRun `otpdag --help` for the keys and their options." if isinstance(error, HydraException) else ""
        sys.exit(f"error: {message}{hint}")
    finally:
        if not show_traceback:
            del os.environ["HYDRA_FULL_ERROR"]
