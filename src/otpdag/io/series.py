"""Load the paper's series of counts, the yearly earthquake counts, and piano rolls such as Bach's chorales."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otpdag.errors import InputError
from otpdag.files import read_text
from otpdag.io.downloads import Download, Source, fetch_all, find
from otpdag.io.tables import MAX_BYTES, read_table
from otpdag.memory import check_memory

PAPER_RATES, PAPER_SEGMENTS = (12.0, 87.0, 60.0, 33.0), (40, 60, 55, 45)
EARTHQUAKE_RATES = (13.146, 19.721, 29.714)  # published: Zucchini & MacDonald (2009)

_PAPER_COUNTS = Download(
    "poisson/cp.npy",
    "https://raw.githubusercontent.com/isVy08/OTP/3eff49c880e2a4bccc8391a3b640e78de58ddff2/data/cp.npy",
    "sha256:0a9bdf1a2cfba7d8ad70641873e1ef631a4de4be295773803707959d6474da6b",
)
_EARTHQUAKES = Download(
    "poisson/earthquakes.txt",
    "http://www.hmms-for-time-series.de/second/data/earthquakes.txt",
    None,
    parse=lambda file: np.loadtxt(file).reshape(107, -1),  # a row a year
)
_CHORALES = Download(
    "jsb/jsb-chorales-quarter.json",
    "https://raw.githubusercontent.com/czhuang/JSB-Chorales-dataset/"
    "9a7f733ddb4ed91f48da64ac7f0f621c34aadd4d/jsb-chorales-quarter.json",
    "sha256:2db9329f1881a1d3f49703ec556bf1d6f84b4f6c1d702c156536e93cf31e1c91",
)

Split = tuple[np.ndarray, np.ndarray]  # values (steps, features) and lengths


@dataclass(frozen=True)
class Series:
    splits: dict[str, Split]  # "train", and perhaps "valid" and "test"
    features: list[Any]
    source: Source
    true_rates: tuple[float, ...] | None = None
    steps: pd.DataFrame = field(default_factory=pd.DataFrame)  # names each training step in the user's terms
    note: str = ""


def _single(counts: np.ndarray, source: Source, rates: tuple[float, ...]) -> Series:
    return Series({"train": (counts.reshape(-1, 1).astype(float), np.array([counts.size]))}, ["count"], source, rates)


def generated_counts(seed: int) -> Series:
    """A series like the paper's. Its true rates are its segments' means, since 200 counts can show no more."""
    rng = np.random.default_rng(seed)
    segments = [rng.poisson(rate, size) for rate, size in zip(PAPER_RATES, PAPER_SEGMENTS, strict=True)]
    counts = np.concatenate(segments)
    source = Source.of_bytes("generated series (scored against its segment means)", counts.tobytes())
    return _single(counts, source, tuple(float(segment.mean()) for segment in segments))


def paper_counts() -> Series:
    if path := find("poisson/paper_counts.csv"):
        counts = _count_column(path)
    else:
        path = _PAPER_COUNTS.fetch()
        counts = np.load(path).ravel()
    return _single(counts, _known_by_mean("the paper's series", path, counts, 200, 52.4), PAPER_RATES)


def earthquakes() -> Series:
    if path := find("poisson/earthquakes.csv"):
        counts = _count_column(path)
    else:
        path = _EARTHQUAKES.fetch()
        try:
            counts = np.loadtxt(path, ndmin=2)[:, -1]
        except ValueError as error:
            raise InputError(f"{path} is no table of counts. Delete it, and it will be downloaded again.") from error
    return _single(counts, _known_by_mean("earthquakes 1900-2006", path, counts, 107, 19.364), EARTHQUAKE_RATES)


def _count_column(path: Path) -> np.ndarray:
    return read_table(path, ["count"]).numbers("count", "counts")


def _known_by_mean(label: str, path: Path, counts: np.ndarray, size: int, mean: float) -> Source:
    """Label a series by its length and mean. It circulates in several file formats, so no checksum would do."""
    known = counts.size == size and abs(counts.mean() - mean) < 1e-3
    return Source.of_files(label if known else f"{label} (not the official values)", path)


def chorales() -> Series:
    (path,), source = fetch_all("JSB chorales", _CHORALES)
    return read_piano_rolls(path, source)


def read_piano_rolls(
    path: Path, source: Source, known_notes: list[int] | None = None, encoding: str | None = None
) -> Series:
    """JSON: a list of pieces, or such lists under "train", "valid" and "test". A step lists its notes.

    The notes are those of the training split. Others are left out, and `note` names them.
    """
    text = read_text(path, MAX_BYTES, encoding)
    check_memory(f"Reading {path}", 40 * len(text))
    try:
        content = json.loads(text)
        content = (
            {"train": content} if isinstance(content, list) else {key.lower(): split for key, split in content.items()}
        )
        pieces = {
            "valid" if key.startswith("val") else key: [[_notes(step) for step in piece] for piece in split if piece]
            for key, split in content.items()
            if split
        }
        notes = known_notes or sorted({note for piece in pieces["train"] for step in piece for note in step})
    except (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} must hold JSON pieces such as [[[60, 64], [62]], [[55]]], alone or under the key 'train': {error}"
        ) from error
    if known_notes:  # a saved model labels every piece
        pieces = {"train": [piece for split in pieces.values() for piece in split]}
    splits = {
        key: (
            np.array([np.isin(notes, step) for piece in split for step in piece], float),
            np.array(list(map(len, split))),
        )
        for key, split in pieces.items()
    }
    new = sorted({note for split in pieces.values() for piece in split for step in piece for note in step} - set(notes))
    lengths = splits["train"][1]
    steps = pd.DataFrame(
        {
            "piece": np.arange(len(lengths)).repeat(lengths),
            "step": np.concatenate(list(map(np.arange, lengths))),
        }
    )
    note = f"Notes that training lacks are left out of every score: MIDI {', '.join(map(str, new))}." if new else ""
    return Series(splits, notes, source, steps=steps, note=note)


def _notes(step: list[Any]) -> list[int]:
    if not isinstance(step, list) or any(note != int(note) or not 0 <= note < 128 for note in step):
        raise ValueError(f"the step {str(step)[:60]} is not a list of MIDI notes from 0 to 127")
    if len(step) > 2 and set(step) <= {0, 1}:
        raise ValueError("its steps look like rows of 0 and 1; list the notes that sound, or save a CSV")
    return [int(note) for note in step]
