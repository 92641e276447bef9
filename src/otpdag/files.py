"""Read files within size limits, and write them atomically, so that a kill or a full disk never leaves half a file."""

import hashlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from otpdag.errors import InputError
from otpdag.memory import check_memory


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` only once it is whole and on disk."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def print_any_text() -> None:
    """Make stdout escape the characters that its encoding lacks, as stderr does. A pipe on Windows has no λ."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_file(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20:,} MiB.")


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    check_file(path, max_bytes)
    check_memory(f"Reading {path}", 3 * path.stat().st_size)
    advice = "Save it as UTF-8 or, for data, name its encoding: data.encoding=cp1252 or utf-16, say."
    try:
        text = path.read_text(encoding=str(encoding or "utf-8"))
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as text: {error}. {advice}") from error
    if "\0" in text:
        raise InputError(f"{path} holds null bytes, so it is not {encoding or 'UTF-8'} text. {advice}")
    return text.removeprefix("\ufeff")


def visible_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
