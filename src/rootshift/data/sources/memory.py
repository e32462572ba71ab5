"""Collections from arrays and lists: pixels, image bytes, paths and features."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from rootshift.data.collection import Collection, Skipped, check_count
from rootshift.data.files import HeldFile
from rootshift.data.items import DecodedImage, FeatureRow, ImageFile, Item, LostItem
from rootshift.data.open_options import OpenOptions
from rootshift.data.pixels.scale import Span, why_in_doubt
from rootshift.data.sources.file_items import file_item
from rootshift.data.sources.trees import Tree
from rootshift.errors import RootshiftError

NOT_ONE_CLASS = "its labels are not one class for each item"


@dataclass(frozen=True)
class Features:
    """Your own features, `[items, width]`, in place of images."""

    values: ArrayLike
    labels: ArrayLike | None = None
    # From `rootshift.features`: the item of each row, and what was left out.
    paths: tuple[str, ...] | None = None
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()


def from_features(features: Features, name: str) -> Collection:
    values = as_array(features.values)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        found = f"{values.dtype} of shape {values.shape}"
        raise RootshiftError(f"{name}: features must be numbers, [items, width], not {found}")
    check_count(name, len(values))
    values = values.astype(np.float32, copy=False)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise RootshiftError(f"{name}: row {finite.argmin()} has non-finite features (NaN or inf)")
    items = (FeatureRow(str(row), vector) for row, vector in enumerate(values))
    collection = Collection.of(name, items, skipped=features.skipped, notes=features.notes)
    return labelled(collection, features.labels)


def from_array(images: NDArray[Any], name: str, options: OpenOptions) -> Collection:
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "buif":
        raise RootshiftError(f"{name}: {images.dtype} of shape {images.shape} is not images")
    check_count(name, len(images))
    if images.dtype.kind == "f" and options.window is None:
        span = Span(np.nanmin(images), np.nanmax(images), "float")
        if span.is_normalised:
            raise RootshiftError(f"{name}: {why_in_doubt(span, None)}")
    return Collection.of(name, (DecodedImage(str(row), image) for row, image in enumerate(images)))


def cell_item(name: str, cell: Any, tree: Tree, options: OpenOptions) -> Item:
    """From a path, the bytes of an image file, Hugging Face's pair of those, or pixels."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | os.PathLike):
        path = os.fspath(cell)
        return file_item(path, tree.file(path), options)
    if isinstance(cell, io.BytesIO):
        cell = cell.getvalue()
    if isinstance(cell, bytes | bytearray | memoryview):
        return ImageFile(name, HeldFile(bytes(cell)))
    try:
        return DecodedImage(name, cell if isinstance(cell, Image.Image) else as_array(cell))
    except ValueError:  # Nested lists of unequal lengths.
        return LostItem(name, f"a {type(cell).__name__} is not an image")


def labelled(collection: Collection, labels: ArrayLike | None) -> Collection:
    """`labels` is `[items]`, `[items, 1]`, or one-hot `[items, classes]`."""
    if labels is None:
        return collection
    values = as_labels(labels)
    if values.shape in ((len(collection), 1), (1, len(collection))):
        values = values.ravel()
    if values.ndim == 2 and len(values) == len(collection):
        if not is_one_hot(values):
            return replace(collection.without_labels(), ambiguity=NOT_ONE_CLASS)
        values = np.array(getattr(labels, "columns", range(values.shape[1])))[values.argmax(axis=1)]
    if values.shape != (len(collection),):
        raise RootshiftError(
            f"{collection.name}: has {len(collection)} items but labels of shape {values.shape}"
        )
    cells = values.tolist()
    if any(isinstance(cell, list | tuple | Mapping | Image.Image) for cell in cells):
        return replace(collection.without_labels(), ambiguity=NOT_ONE_CLASS)
    return collection.with_labels(cells)


def is_one_hot(values: NDArray[Any]) -> bool:
    ones = (values == 1).sum(axis=1)
    return bool(((ones == 1) & ((values != 0).sum(axis=1) == 1)).all())


def as_labels(labels: Any) -> NDArray[Any]:
    if hasattr(labels, "notna"):  # pandas has several marks of a missing value.
        return labels.astype(object).where(labels.notna(), None).to_numpy()
    if isinstance(labels, list | tuple):  # numpy would turn a NaN among names into a name.
        return np.array([getattr(label, "tolist", lambda x=label: x)() for label in labels], object)
    return as_array(labels)


def as_array(values: Any) -> NDArray[Any]:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu()
    is_half = tensor.is_floating_point() and tensor.itemsize < 4  # numpy has no bfloat16.
    return np.asarray(tensor.float() if is_half else tensor)
