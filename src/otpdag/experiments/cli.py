"""The `otpdag` command."""

import argparse
import os
import re
import sys
import warnings
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from otpdag.errors import InputError, MissingExtraError
from otpdag.experiments.config import CONF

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
    # A user's code may lie beside the YAML files that name it, or where the command is run.
    sources = HydraConfig.get().runtime.config_sources
    folders = [*(each.path for each in sources if each.provider == "command-line"), os.getcwd()]
    sys.path += [each for each in folders if each not in sys.path]
    if config.verbose is None:
        config.verbose = not in_sweep and sys.stdout.isatty()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
            record, skipped = run(config, in_sweep, HydraConfig.get().overrides.task)
    except Exception as error:
        if in_sweep:  # Hydra shows only a sweep's first error
            print(f"error: {error}", file=sys.stderr)
        raise
    if not in_sweep and record.status == "complete":
        for name, value in record.metrics.items():
            print(f"{name}: {'not measured' if value is None else format(value, '.6g')}")
        if "method.eta" in record.details.get("remarks", {}) and config.method.eta is not None:
            print(f"note: {record.details['remarks']['method.eta']}", file=sys.stderr)
        print(f"{'Already run. ' if skipped else ''}Files are in {run_folder(record, Path(config.results))}")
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
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # on a busy machine, spinning threads starve each other
    folders = argparse.ArgumentParser(add_help=False, allow_abbrev=False)  # Hydra takes no option between overrides
    folders.add_argument("--config-dir", "-cd")
    given, rest = folders.parse_known_args(sys.argv[1:])
    sys.argv[1:] = [*([f"--config-dir={given.config_dir}"] if given.config_dir else []), *map(_quoted, rest)]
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
