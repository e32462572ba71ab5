"""Images and labels in array files: idx (MNIST), npz and HDF5 (USPS)."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rootshift.data.classes import listed
from rootshift.errors import RootshiftError

MAX_ARRAY_BYTES = 8 * 10**9

_HDF5_SUFFIXES = frozenset({".h5", ".hdf5"})
_IDX_IMAGES = re.compile(r"images([-.])idx3")
_IDX_BYTES = b"\0\0\x08"
_IMAGE_KEY = re.compile(r"(?i)(?:(.+)[/_])?(?:x|images?|data)(?:_(.+))?")
_LABEL_KEY = re.compile(r"(?i)(?:(.+)[/_])?(?:y|labels?|targets?)(?:_(.+))?")
_DEFAULT_PART = "train"

Array = NDArray[Any]


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in {".npz", *_HDF5_SUFFIXES} or "-ubyte" in path.name


def read_arrays(path: Path, part: str | None) -> tuple[Array, Array | None, list[str]]:
    """Images, labels if there are any, and notes. `part` picks one of several splits."""
    try:
        if path.suffix.lower() == ".npz":
            images, labels, notes = _read_npz(path, part)
        elif path.suffix.lower() in _HDF5_SUFFIXES:
            images, labels, notes = _read_hdf5(path, part)
        else:
            images, labels, notes = _read_idx(path), _idx_labels(path), []
    except RootshiftError:
        raise
    except Exception as error:  # Each of the libraries has its own kinds for a damaged file.
        raise RootshiftError(f"{path}: cannot be read as arrays: {error}") from error
    if images.ndim == 2:
        side = math.isqrt(images.shape[1])
        if side * side != images.shape[1]:
            raise RootshiftError(f"{path}: rows of {images.shape[1]} values are not square images")
        images = images.reshape(len(images), side, side)
    return images, labels, notes


def _read_idx(path: Path) -> Array:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if magic[:3] != _IDX_BYTES:
            raise RootshiftError(f"{path}: is not an idx file of bytes")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        _check_size(path, math.prod(shape))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _idx_labels(path: Path) -> Array | None:
    sibling = path.with_name(_IDX_IMAGES.sub(r"labels\1idx1", path.name))
    return _read_idx(sibling) if sibling != path and sibling.exists() else None


def _read_npz(path: Path, part: str | None) -> tuple[Array, Array | None, list[str]]:
    with zipfile.ZipFile(path) as archive:
        sizes = {info.filename.removesuffix(".npy"): info.file_size for info in archive.infolist()}
    with np.load(path) as arrays:
        return _pick(path, part, sizes, arrays.__getitem__)


def _read_hdf5(path: Path, part: str | None) -> tuple[Array, Array | None, list[str]]:
    import h5py

    with h5py.File(path) as file:
        keys: list[str] = []
        file.visit(keys.append)
        sizes = {key: file[key].nbytes for key in keys if isinstance(file[key], h5py.Dataset)}
        return _pick(path, part, sizes, lambda key: file[key][()])


def _pick(
    path: Path, part: str | None, sizes: Mapping[str, int], load: Callable[[str], Array]
) -> tuple[Array, Array | None, list[str]]:
    images, labels = _by_part(sizes, _IMAGE_KEY), _by_part(sizes, _LABEL_KEY)
    if not images and len(sizes) == 1:
        images = {"": next(iter(sizes))}
    if not images:
        raise RootshiftError(f"{path}: no array is named x, images or data: {listed([*sizes])}")
    notes = []
    if part is None:
        part = next(iter(images)) if len(images) == 1 else _DEFAULT_PART
        if len(images) > 1:
            notes.append(f"Read the {part} part of {path}; name another as {path.name}:PART.")
    if part not in images:
        raise RootshiftError(f"{path}: name one of its parts as {path.name}:PART: {[*images]}")
    keys = [images[part], *([labels[part]] if part in labels else [])]
    _check_size(path, sum(sizes[key] for key in keys))
    return load(images[part]), load(labels[part]) if part in labels else None, notes


def _by_part(sizes: Mapping[str, int], pattern: re.Pattern[str]) -> dict[str, str]:
    matches = filter(None, map(pattern.fullmatch, sizes))
    return {match[1] or match[2] or "": match[0] for match in matches}


def _check_size(path: Path, size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise RootshiftError(
            f"{path}: unpacks to {size / 1e9:.1f} GB, over the limit of {MAX_ARRAY_BYTES / 1e9:g}"
        )
