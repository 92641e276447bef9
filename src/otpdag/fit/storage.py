"""The model file: a NumPy `.npz` archive of plain arrays and one JSON header. It holds no code."""

import json
import zipfile
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.files import atomic_write
from otpdag.memory import check_memory

FORMAT_VERSION = 4
MAX_BYTES = 8 * 2**30

_TAG = "__label__"
# For each type of label that JSON lacks: its class, its plain parts, and how it is made from those.
_LABELS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "timestamp": (
        datetime,
        lambda stamp: [stamp.isoformat(), getattr(stamp.tzinfo, "key", None), pd.Timestamp(stamp).unit],
        lambda text, zone, unit: pd.Timestamp(text, tz=zone).as_unit(unit),
    ),
    "date": (date, lambda day: [day.isoformat()], date.fromisoformat),
    "time": (time, lambda clock: [clock.isoformat()], time.fromisoformat),
    "duration": (
        timedelta,
        lambda span: [str(pd.Timedelta(span)), pd.Timedelta(span).unit],
        lambda text, unit: pd.Timedelta(text).as_unit(unit),
    ),
    "period": (pd.Period, lambda period: [str(period), period.freqstr], pd.Period),
    "interval": (pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "decimal": (Decimal, lambda number: [str(number)], Decimal),
    "bytes": (bytes, lambda raw: [raw.hex()], bytes.fromhex),
}


def write_model(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header}, default=_plain)
    content: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, **content)


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GiB")
        check_memory("Opening it", 2 * size)
        with np.load(path, allow_pickle=False) as content:
            arrays = dict(content)
        header = json.loads(arrays.pop("header").tobytes(), object_hook=_typed)
        version = int(header["format_version"])
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # a damaged archive or array can make zipfile and NumPy raise almost anything
        raise InputError(f"{path} is not an otpdag model, or is damaged: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade otpdag to open it.")
    return header, arrays


def _plain(value: Any) -> Any:
    """What JSON has no form for. A container becomes a list, and a label keeps its type under a tag."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return pd.Index(value.ravel()).to_numpy(object).reshape(value.shape).tolist()
    if isinstance(value, pd.DataFrame):
        return value.to_numpy()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return dict(value) if isinstance(value, Mapping) else list(value)
    for name, (kind, parts, _) in _LABELS.items():
        if isinstance(value, kind):
            return {_TAG: name, "parts": parts(value)}
    return str(value)


def _typed(entry: dict[str, Any]) -> Any:
    return _LABELS[entry[_TAG]][2](*entry["parts"]) if _TAG in entry else entry
