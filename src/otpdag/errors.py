"""Errors that a user can correct, and checks that raise them. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Data, a setting or a file that cannot be used as given."""


class InputTypeError(InputError, TypeError):
    """An input error for which scikit-learn's conventions require a TypeError."""


class NotApplicableError(InputError):
    """A method that cannot fit this model at all, such as exact EM with a continuous hidden node."""


class MissingExtraError(ImportError):
    """A feature whose optional dependency is not installed."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the likely spelling."""
    names = [str(choice) for choice in known]
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


def check_whole(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95; not {level!r}.")


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(f'This needs {module}. In a clone of otpdag, run: pip install ".[{extra}]"') from error
