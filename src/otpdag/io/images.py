"""Load the paper's image data sets at 32×32, and generate one that needs no download."""

import gzip
import pickle
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.io import loadmat

from otpdag.io.downloads import Download, Source, fetch_all, find

_CIFAR = Download(
    "cifar10/cifar-10-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "md5:c58f30108f718f92721af3b95e74349a",
)
_MNIST = [
    Download(f"MNIST/raw/{name}", f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}", f"md5:{checksum}")
    for name, checksum in (
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    )
]
_SVHN = [
    Download(f"svhn/{name}", f"http://ufldl.stanford.edu/housenumbers/{name}", f"md5:{checksum}")
    for name, checksum in (
        ("train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
        ("test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
    )
]


@dataclass(frozen=True)
class Images:
    """The training and test images, as uint8 arrays of shape (N, H, W, C)."""

    train: np.ndarray
    test: np.ndarray
    source: Source
    names: Sequence[object] = ()


def cifar10() -> Images:
    if subset := _subset("CIFAR-10", "cifar10", _CIFAR):
        return subset
    (path,), source = fetch_all("CIFAR-10", _CIFAR)
    with tarfile.open(path) as archive:
        batches = {
            Path(member.name).name: _ArraysOnly(stream, encoding="bytes").load()[b"data"]
            for member in archive
            if "_batch" in Path(member.name).name and (stream := archive.extractfile(member))
        }
    test = batches.pop("test_batch")
    train = np.concatenate([batches[name] for name in sorted(batches)])
    train, test = (split.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy() for split in (train, test))
    return Images(train, test, source)


def mnist() -> Images:
    paths, source = fetch_all("MNIST", *_MNIST)
    digits = (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28) for path in paths
    )
    train, test = (
        np.stack([np.asarray(Image.fromarray(digit).resize((32, 32), Image.Resampling.BILINEAR)) for digit in split])
        for split in digits
    )
    return Images(train[..., None], test[..., None], source)


def svhn() -> Images:
    if subset := _subset("SVHN", "svhn", _SVHN[0]):
        return subset
    paths, source = fetch_all("SVHN", *_SVHN)
    train, test = (loadmat(path)["X"].transpose(3, 0, 1, 2).copy() for path in paths)
    return Images(train, test, source)


def waves(seed: int) -> Images:
    """Coloured plane waves."""
    frequency = np.random.default_rng(seed).normal(0, 0.25, (2, 320, 1, 1, 3))
    phase = np.random.default_rng([seed, 1])
    rows, columns = np.mgrid[:32, :32][..., None]
    angle = frequency[0] * rows + frequency[1] * columns + phase.uniform(0, 7, (320, 1, 1, 3))
    images = (127.5 + 127 * np.sin(angle)).astype(np.uint8)
    return Images(images[:256], images[256:], Source("generated waves", f"waves {seed}"))


def _subset(label: str, folder: str, official: Download) -> Images | None:
    """`train.npz` and `test.npz` stand in where the official file is absent."""
    train_path, test_path = find(f"{folder}/train.npz"), find(f"{folder}/test.npz")
    if find(official.relative) or not (train_path and test_path):
        return None
    with np.load(train_path) as train_file, np.load(test_path) as test_file:
        train, test = train_file["images"], test_file["images"]
        if "lossless" in test_file and not test_file["lossless"].all():
            test = test[: test_file["lossless"].argmin()]  # later lossless rows cover only some classes
    return Images(train, test, Source.of_files(f"{label} (subset of {len(train):,})", train_path, test_path))


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"A CIFAR-10 batch has no use for {module}.{name}.")
