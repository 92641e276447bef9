"""The `otpdag` command: run Hydra, print the result, and show a user's errors without a traceback."""

import argparse
import os
import re
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from otpdag.app.config import CONF
from otpdag.app.progress import comparison_after_sweep, note_record
from otpdag.app.user_code import read_module
from otpdag.errors import InputError, MissingExtraError
from otpdag.files import print_any_text

_USER_ERRORS = (
    InputError,
    MissingExtraError,
    OSError,
    MemoryError,
    FloatingPointError,
    HydraException,
    OmegaConfBaseException,
)
_FREE_TEXT_OVERRIDE = re.compile(
    r"(data\.(?:path|graph|\w*column|stop_words|columns|hidden)|model|results|experiment_name|task\.(?:weights|covariates|encoder))=([^'\"].*)"
)


def job(config: DictConfig) -> str | None:
    """How the run ended. Only the first of several ranks knows that, and the others return None."""
    from otpdag.app.runner import run  # seconds to import, which --help need not wait for

    print_any_text()  # a launcher's process has not been through `main`
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    # A user's code may lie beside the YAML files that name it, or where the command is run.
    sources = HydraConfig.get().runtime.config_sources
    folders = [*(source.path for source in sources if source.provider == "command-line"), os.getcwd()]
    sys.path += [folder for folder in folders if folder not in sys.path]
    if config.verbose is None:
        config.verbose = not in_sweep and sys.stdout.isatty()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
            outcome = run(config, in_sweep, HydraConfig.get().overrides.task)
    except Exception as error:
        if in_sweep:  # Hydra shows only a sweep's first error
            print(f"error: {error}", file=sys.stderr)
        raise
    if outcome is None:
        return None
    record, skipped = outcome
    if not in_sweep and record.status == "complete":
        for name, value in record.metrics.items():
            print(f"{name}: {'not measured' if value is None else format(value, '.6g')}")
        if solver := record.details.get("solver"):
            print(f"solver: {solver}")
        if "method.eta" in record.details.get("remarks", {}) and config.method.eta is not None:
            print(f"note: {record.details['remarks']['method.eta']}", file=sys.stderr)
        print(f"{'Already run. ' if skipped else ''}Files are in {Path(config.results) / record.folder}")
    if in_sweep:
        note_record(Path(HydraConfig.get().sweep.dir), record.path(Path(config.results)))
    return "skipped" if skipped else record.status


def _quoted(argument: str) -> str:
    """Quote a free-text value. Hydra's grammar refuses bare accents and brackets, and reads 2024.10 as a number."""
    if not (match := _FREE_TEXT_OVERRIDE.fullmatch(argument)):
        return argument
    key, value = match.groups()
    if key.endswith(("columns", "hidden", "covariates", "stop_words")) and value[0] + value[-1] == "[]":
        plain = not re.search(r"['\"]|\],", value)  # quotes of the user's, or a sweep over lists
        return f"{key}=[{','.join(_as_text(name.strip()) for name in value[1:-1].split(','))}]" if plain else argument
    return f"{key}={_as_text(value)}"


def _as_text(value: str) -> str:
    needs_quotes = re.search(r"[^\x00-\x7f]|[()\[\]=&'#!;]|^[\d.+_eE-]+$", value)
    return '"{}"'.format(value.replace('"', r"\"")) if needs_quotes else value


def _message(error: Exception) -> str:
    message = str(error).split("Config search path")[0].split("To append to your config")[0].strip()
    if setting := re.match(r"Could not override 'budget\.(?:tasks|every_run)\.(?:\w+\.)*(\w+)'", message):
        return f"{message} The budget does not set that; write method.{setting[1]}=VALUE."
    return message + "\nRun `otpdag --help` for the keys and their options." * isinstance(error, HydraException)


def main() -> None:
    print_any_text()
    read_module.cache_clear()
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors for us to print
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # on a busy machine, spinning threads starve each other
    folders = argparse.ArgumentParser(add_help=False, allow_abbrev=False)  # Hydra takes no option between overrides
    folders.add_argument("--config-dir", "-cd")
    given, rest = folders.parse_known_args(sys.argv[1:])
    sys.argv[1:] = [*([f"--config-dir={given.config_dir}"] if given.config_dir else []), *map(_quoted, rest)]
    try:
        # Python 3.14 checks that each option's help is text, and one of Hydra's is not.
        with (
            patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
            comparison_after_sweep(),
        ):
            hydra.main(str(CONF), "config", version_base="1.3")(job)()
    except _USER_ERRORS as error:
        if show_traceback:
            raise
        sys.exit(f"error: {_message(error)}")
    finally:
        if not show_traceback:
            del os.environ["HYDRA_FULL_ERROR"]
