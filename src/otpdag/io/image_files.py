"""Read a user's images from a folder or an `.npz` file."""

import math
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from otpdag.errors import InputError, check_whole
from otpdag.files import check_file, visible_files
from otpdag.io.downloads import Source
from otpdag.io.images import Images
from otpdag.memory import check_memory

# The limit for one file. It admits large photographs, and bounds the memory that decoding one can take.
MAX_PIXELS = 150_000_000
# The limit for all the images once they are read.
MAX_BYTES = 8 * 2**30
# The default side of a folder's images, which is that of the paper's data sets.
_FOLDER_SIZE = 32
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_images(path: Path, size: int | list[int] | None, channels: int | None = None) -> Images:
    """Read images. Each is turned upright, put on white, cropped at its centre to the wanted shape, and resized.

    `size` is a side or (height, width). By default a folder becomes 32×32 RGB, and an array stays as it is.
    """
    shape = (size, size) if size is not None and not isinstance(size, list) else size and tuple(size)
    if shape and len(shape) != 2:
        raise InputError(f"data.size must be a side or [height,width], not {size}.")
    for side in shape or ():
        check_whole("data.size", side)
    names: list[object]
    if path.is_dir():
        files = _image_files(path)
        shape, names = shape or (_FOLDER_SIZE, _FOLDER_SIZE), [file.relative_to(path).as_posix() for file in files]
        _check_total(path, len(files) * 3, shape)
        images = np.stack([_read_file(file, shape, channels or 3) for file in files])
    else:
        images = _read_array(path)
        shape, channels, names = (
            shape or images.shape[1:3],
            channels or images.shape[3],
            list(range(len(images))),
        )
        if (*shape, channels) != images.shape[1:]:
            _check_total(path, len(images) * channels, shape)
            pictures = (Image.fromarray(image.squeeze(-1) if image.shape[-1] == 1 else image) for image in images)
            images = np.stack([_fitted(picture, shape, channels) for picture in pictures])
    return Images(
        images, images[:0], Source.of_bytes(path.name, repr((names, images.shape)).encode() + images.tobytes()), names
    )


def _check_total(path: Path, n_planes: int, shape: Sequence[int] = ()) -> None:
    what, n_bytes = f"Reading {path}" + f" at data.size={list(shape)}" * bool(shape), n_planes * math.prod(shape)
    if n_bytes > MAX_BYTES:
        raise InputError(f"{what} would take {n_bytes >> 30} GiB; the limit is {MAX_BYTES >> 30}.")
    check_memory(what, 4 * n_bytes)


def _image_files(folder: Path) -> list[Path]:
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = visible_files(folder)
    images = [file for file in files if file.suffix.lower() in readable]
    if not images:
        raise InputError(f"The folder {folder} holds no image files.")
    if others := [file.name for file in files if file.suffix.lower() not in readable]:
        warnings.warn(f"Skipped {len(others)} files that are not images: {', '.join(others[:10])}", stacklevel=1)
    return images


def _read_file(file: Path, shape: tuple[int, ...], channels: int) -> np.ndarray:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            return _fitted(ImageOps.exif_transpose(image), shape, channels)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file}: {error}. Mend or remove it.") from error


def _fitted(image: Image.Image, shape: tuple[int, ...], channels: int) -> np.ndarray:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if channels in (1, 3):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert(_MODES[channels]), (shape[1], shape[0]))).reshape(*shape, channels)


def _read_array(path: Path) -> np.ndarray:
    check_file(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            _check_total(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path) as content:
            arrays = (
                [content["images"]] if "images" in content else [array for array in content.values() if array.ndim > 2]
            )
    except (zipfile.BadZipFile, ValueError, MemoryError) as error:
        raise InputError(f"{path} must be a folder of images or an .npz of plain arrays: {error}") from error
    if len(arrays) != 1:
        raise InputError(f"{path} must hold one array of images, or one called 'images'; it holds {len(arrays)}.")
    images = arrays[0][..., None] if arrays[0].ndim == 3 else arrays[0]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] > 4 or not images.size:
        raise InputError(f"The images in {path} must be uint8 (N, H, W, C), not {images.dtype} {images.shape}.")
    return images
