"""Find a data set's files under `$OTPDAG_DATA`, and download those that are not there.

pooch would replace a user's unofficial copy, and takes no lock against parallel jobs. torchvision would refuse such a
copy, and opens CIFAR-10 with an unrestricted pickle.
"""

import gzip
import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from otpdag.errors import InputError
from otpdag.files import atomic_write, digest


@dataclass(frozen=True)
class Source:
    """Where a run's data came from.

    Parameters
    ----------
    label : str
        The name under which every table shows the data.
    checksum : str
        Text that changes whenever the data do. It is part of each record's key, so new data make a new run.

    Examples
    --------
    >>> Source.of_bytes("three counts", bytes([3, 30, 4])).label
    'three counts'
    """

    label: str
    checksum: str

    @classmethod
    def of_files(cls, label: str, *paths: Path) -> "Source":
        """A source whose checksum is that of these files' contents."""
        return cls.of_bytes(label, "".join(map(digest, paths)).encode())

    @classmethod
    def of_bytes(cls, label: str, content: bytes) -> "Source":
        """A source whose checksum is that of `content`, such as the bytes of an array."""
        return cls(label, hashlib.sha256(content).hexdigest())


def _roots() -> list[Path]:
    cache = user_cache_path("otpdag")
    return [Path(os.environ["OTPDAG_DATA"]).expanduser(), cache] if os.environ.get("OTPDAG_DATA") else [cache]


def find(relative: str) -> Path | None:
    return next((root / relative for root in _roots() if (root / relative).is_file()), None)


@dataclass(frozen=True)
class Download:
    """A file to fetch. `checksum` is "algorithm:hex", with an algorithm of hashlib or "git" (a blob's SHA-1)."""

    relative: str
    url: str
    checksum: str | None
    gzipped: bool = False  # whether to unpack the download before checking and storing it
    parse: Callable[[BytesIO], object] | None = None  # for a file with no checksum: raises ValueError for any other

    def matches(self, content: bytes) -> bool:
        if self.checksum is None:
            return True
        algorithm, expected = self.checksum.split(":")
        if algorithm == "git":
            algorithm, content = "sha1", b"blob %d\0" % len(content) + content
        return hashlib.new(algorithm, content).hexdigest() == expected

    def fetch(self) -> Path:
        """The local file. A read-only `$OTPDAG_DATA` is searched, and downloads go to the user's cache."""
        if local := find(self.relative):
            return local
        root = next((root for root in _roots() if not root.exists() or os.access(root, os.W_OK)), _roots()[-1])
        path = root / self.relative
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                content = self._download(path)
                with atomic_write(path) as stream:
                    stream.write(content)
        return path

    def _download(self, path: Path) -> bytes:
        by_hand = f"Fetch {self.url} yourself and save it as {path}, or point OTPDAG_DATA at your copy."
        try:
            with urlopen(self.url, timeout=30) as response, BytesIO() as buffer:
                with tqdm.wrapattr(response, "read", total=response.length, desc=self.relative) as counted:
                    shutil.copyfileobj(counted, buffer)
                content = gzip.decompress(buffer.getvalue()) if self.gzipped else buffer.getvalue()
        except (OSError, EOFError, HTTPException) as error:
            raise InputError(f"Cannot download {self.relative} ({error}). {by_hand}") from error
        if not self.matches(content):
            raise InputError(f"The download of {self.relative} has the wrong checksum. {by_hand}")
        try:
            if self.parse:
                self.parse(BytesIO(content))
        except ValueError as error:
            raise InputError(f"The download of {self.relative} is not that file ({error}). {by_hand}") from error
        return content


def fetch_all(label: str, *downloads: Download) -> tuple[list[Path], Source]:
    """Fetch a data set's files. A user's own copy is used even if it is not official, and the label then says so."""
    paths = [download.fetch() for download in downloads]
    official = all(download.matches(path.read_bytes()) for download, path in zip(downloads, paths, strict=True))
    return paths, Source.of_files(label if official else f"{label} (not the official file)", *paths)
