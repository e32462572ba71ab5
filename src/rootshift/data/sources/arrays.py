"""Images or features, with their labels, in array files: idx (MNIST), npy, npz and HDF5 (USPS)."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rootshift.data.classes import listed
from rootshift.data.collection import Collection, check_count
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.memory import Features, from_array, from_features, labelled
from rootshift.errors import RootshiftError

MAX_ARRAY_BYTES = 8 * 10**9

_HDF5_SUFFIXES = frozenset({".h5", ".hdf5"})
_IDX_IMAGES = re.compile(r"images([-.])idx3")
_IDX_BYTES = b"\0\0\x08"
_FEATURE_WORDS = "feat(?:ure)?s?|emb(?:edding)?s?|vectors"
_IMAGE_KEY = re.compile(rf"(?i)(?:(.+)[/_])?(?:x|images?|data|{_FEATURE_WORDS})(?:_(.+))?")
_LABEL_KEY = re.compile(r"(?i)(?:(.+)[/_])?(?:y|labels?|targets?)(?:_(.+))?")
_DEFAULT_PART = "train"
_ROWS_JUDGED = 200
# Between neighbouring pixels. It is 0.3 in digits of 8 x 8, and 0 in embeddings.
_LEAST_CORRELATION = 0.15

Array = NDArray[Any]


class Arrays(NamedTuple):
    values: Array
    labels: Array | None = None
    key: str = ""
    notes: tuple[str, ...] = ()


class _Header(NamedTuple):
    shape: tuple[int, ...]
    size_bytes: int


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in {".npy", ".npz", *_HDF5_SUFFIXES} or "-ubyte" in path.name


def from_array_file(path: Path, part: str | None, name: str, options: OpenOptions) -> Collection:
    values, labels, key, notes = read_arrays(path, part)
    if values.ndim == 2 and not _are_pixels(values, key):
        note = f"The rows of {name} are taken as features, not as images."
        return from_features(Features(values, labels), name).noting(*notes, note)
    if values.ndim == 2:
        side = math.isqrt(values.shape[1])
        if side * side != values.shape[1]:
            raise RootshiftError(f"{path}: rows of {values.shape[1]} values are not square images")
        values = values.reshape(len(values), side, side)
    return labelled(from_array(values, name, options), labels).noting(*notes)


def read_arrays(path: Path, part: str | None) -> Arrays:
    """`part` picks one of several splits."""
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                _check_size(path, _npy_header(file))
            return Arrays(np.load(path))
        if path.suffix.lower() == ".npz":
            return _read_npz(path, part)
        if path.suffix.lower() in _HDF5_SUFFIXES:
            return _read_hdf5(path, part)
        return Arrays(_read_idx(path), _idx_labels(path))
    except RootshiftError:
        raise
    except Exception as error:  # Each of the libraries has its own kinds for a damaged file.
        raise RootshiftError(f"{path}: cannot be read as arrays: {error}") from error


def _are_pixels(rows: Array, key: str) -> bool:
    """Whether flat rows are images. Many embeddings have a square width, such as 256 or 1,024."""
    if re.search(f"(?i){_FEATURE_WORDS}", key) or rows.dtype.kind not in "uif" or not rows.size:
        return False
    if "image" in key.lower() or rows.dtype == np.uint8:
        return True
    side, sample = math.isqrt(rows.shape[1]), rows[:: len(rows) // _ROWS_JUDGED + 1].astype(float)
    if side * side != rows.shape[1] or side < 4:
        return False
    if sample.min() >= 0 and sample.max() <= 1 and _has_grey_levels(sample):
        return True
    images = (sample - sample.mean(axis=1, keepdims=True)).reshape(-1, side, side)
    across, down = images[:, :, 1:] * images[:, :, :-1], images[:, 1:] * images[:, :-1]
    return bool(min(across.mean(), down.mean()) > _LEAST_CORRELATION * np.square(images).mean())


def _has_grey_levels(values: Array) -> bool:
    levels = 255 * values
    return np.allclose(levels, levels.round(), atol=1e-3) and len(np.unique(levels.round())) > 16


def _read_idx(path: Path) -> Array:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if magic[:3] != _IDX_BYTES:
            raise RootshiftError(f"{path}: is not an idx file of bytes")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        _check_size(path, _Header(shape, math.prod(shape)))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _idx_labels(path: Path) -> Array | None:
    sibling = path.with_name(_IDX_IMAGES.sub(r"labels\1idx1", path.name))
    return _read_idx(sibling) if sibling != path and sibling.exists() else None


def _npy_header(file: IO[bytes]) -> _Header:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    return _Header(shape, math.prod(shape) * dtype.itemsize)


def _read_npz(path: Path, part: str | None) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        headers = {name.removesuffix(".npy"): _npy_header(archive.open(name)) for name in names}
    with np.load(path) as arrays:
        return _pick(path, part, headers, arrays.__getitem__)


def _read_hdf5(path: Path, part: str | None) -> Arrays:
    import h5py

    with h5py.File(path) as file:
        keys: list[str] = []
        file.visit(keys.append)
        arrays = {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}
        headers = {key: _Header(array.shape, array.nbytes) for key, array in arrays.items()}
        return _pick(path, part, headers, lambda key: arrays[key][()])


def _pick(
    path: Path, part: str | None, headers: Mapping[str, _Header], load: Callable[[str], Array]
) -> Arrays:
    images, labels = _by_part(headers, _IMAGE_KEY), _by_part(headers, _LABEL_KEY)
    if not images and len(headers) == 1:
        images = {"": next(iter(headers))}
    if not images:
        raise RootshiftError(
            f"{path}: no array is named x, images, data or features: {listed([*headers])}"
        )
    notes = []
    if part is None:
        part = next(iter(images)) if len(images) == 1 else _DEFAULT_PART
        if len(images) > 1:
            notes.append(f"Read the {part} part of {path}; name another as {path.name}:PART.")
    if part not in images:
        raise RootshiftError(f"{path}: name one of its parts as {path.name}:PART: {[*images]}")
    for key in (images[part], *([labels[part]] if part in labels else [])):
        _check_size(path, headers[key])
    given = load(labels[part]) if part in labels else None
    return Arrays(load(images[part]), given, images[part], tuple(notes))


def _by_part(headers: Mapping[str, _Header], pattern: re.Pattern[str]) -> dict[str, str]:
    """Where a part has both images and their features, the images."""
    keys = sorted(headers, key=lambda key: len(headers[key].shape))
    return {m[1] or m[2] or "": m[0] for m in filter(None, map(pattern.fullmatch, keys))}


def _check_size(path: Path, header: _Header) -> None:
    if header.size_bytes > MAX_ARRAY_BYTES:
        raise RootshiftError(
            f"{path}: unpacks to {header.size_bytes / 1e9:.1f} GB, "
            f"over the limit of {MAX_ARRAY_BYTES / 1e9:g}"
        )
    check_count(str(path), header.shape[0] if header.shape else 1)
