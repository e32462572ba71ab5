"""One entry point for everything that can be a collection."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rootshift import defaults
from rootshift.data.annotations.crops import boxes_of
from rootshift.data.classes import listed, spelling_notes
from rootshift.data.collection import Collection, check_count
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources import memory
from rootshift.data.sources.archives import images_folder
from rootshift.data.sources.datasets import from_dataset
from rootshift.data.sources.file_items import with_frames
from rootshift.data.sources.paths import from_path
from rootshift.data.tabular.columns import LABEL_NAMES, PATH_NAMES, named_column
from rootshift.data.tabular.sheets import frame_table
from rootshift.data.tabular.table import Table, by_key
from rootshift.data.tabular.table_items import from_table
from rootshift.defaults import UpAxis
from rootshift.errors import RootshiftError

# Anything that `open_collection` takes.
type CollectionLike = Any


def open_collection(
    data: CollectionLike,
    *,
    name: str = "the collection",
    path_column: str | None = None,
    label_column: str | None = None,
    image_root: str | Path | None = None,
    window: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    frame_rate: float = defaults.FRAME_RATE,
    up: UpAxis | None = None,
    min_score: float = defaults.MIN_SCORE,
    whole_images: bool = False,
) -> Collection:
    """List the items of a collection, without decoding them. Every verb takes the result.

    Args:
        data: A folder, an archive, a table, an array file or a video; COCO, YOLO or VOC
            annotations; a DataFrame; an array of images;
            a list of paths, images or image bytes; a torch or Hugging Face dataset;
            `Features`; or a pair of any of those and its labels.
        name: What messages call it, if it has no path.
        path_column, label_column: A table's columns of items and of labels, if they are unclear.
        image_root: The folder in which a table's paths or ids are found.
        window: The values that are black and white, in images of more than 8 bits.
        bands: One or three bands of a many-band image, counted from 1.
        frame_rate: How many frames to take from each second of a video.
        up: The up axis of shapes. By default y for GLB, and otherwise z.
        min_score: A detector's boxes with a lower score are left out.
        whole_images: Where images have boxes or masks, make the items the images and not the
            objects in them. `explain` and `monitor` do so by themselves.

    Example:
        >>> rootshift.open_collection("catalogue").classes
    """
    options = OpenOptions(
        path_column=path_column,
        label_column=label_column,
        image_root=image_root,
        window=window,
        bands=bands,
        frame_rate=frame_rate,
        up=up,
        min_score=min_score,
    )
    collection = _open(data, name, options)
    if window is not None or bands is not None:
        collection = replace(collection, scale=options.scale, origin=None)
    if not isinstance(data, Collection):
        collection = with_frames(collection, frame_rate)
    if isinstance(data, str | os.PathLike):
        collection = replace(
            collection, origin={"data": os.path.abspath(data), **options.as_json()}
        )
    if whole_images and collection.whole_images:
        collection = replace(collection.whole_images, scale=collection.scale)
    elif collection.annotations and not whole_images:
        with _without_garbage_collection():
            collection = boxes_of(collection)
    if isinstance(data, Collection):
        return collection
    return collection.noting(*spelling_notes(collection.classes, collection.name))


def joined(collections: Mapping[str, Collection], name: str) -> Collection:
    """Collections, by the paths that they were opened from, as one without labels."""
    items = []
    for path, collection in collections.items():
        for item in collection.items:
            if (item.location() or "").partition("#")[0] == os.path.abspath(path).partition("#")[0]:
                item = replace(item, name=os.path.join(os.path.dirname(path), item.name))
            elif len(collections) > 1:
                item = replace(item, name=f"{Path(path)}/{item.name}")
            items.append(item)
    parts = list(collections.values())
    skipped = tuple(file for part in parts for file in part.skipped)
    whole = Collection.of(name, items, skipped=skipped, scale=parts[0].scale)
    return whole.noting(*(note for part in parts for note in part.notes))


def _open(data: CollectionLike, name: str, options: OpenOptions) -> Collection:
    if isinstance(data, Collection):
        return data
    if isinstance(data, str | os.PathLike):
        with _without_garbage_collection():
            return from_path(Path(data), options)
    if isinstance(data, memory.Features):
        return memory.from_features(data, name)
    if isinstance(data, Image.Image | bytes | bytearray) or hasattr(data, "getvalue"):
        return _from_list([data], name, options)
    if isinstance(data, tuple) and len(data) == 2 and _are_labels(*data):
        items, labels = data
        if getattr(items, "ndim", 0) == 3 and len(items) == len(labels):  # Not one colour image.
            items = memory.from_array(memory.as_array(items), name, options)
        return memory.labelled(_open(items, name, options), labels)
    if isinstance(data, list | tuple):
        return _from_list(data, name, options)
    if hasattr(data, "columns") and hasattr(data, "iloc") and not _are_features(data, options):
        return from_table(frame_table(name, data), None, options)
    if hasattr(data, "__array__"):
        return _from_array(memory.as_array(data), name, options)
    if isinstance(data, Mapping):
        raise RootshiftError(f"{name}: give one of its parts: {listed([*map(str, data)])}")
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return from_dataset(data, name, options)
    raise RootshiftError(f"{name}: cannot read a {type(data).__name__} as images")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Listing makes many objects and no cycles. Searching them for cycles would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _from_list(cells: Sequence[Any], name: str, options: OpenOptions) -> Collection:
    check_count(name, len(cells))
    if cells and all(isinstance(cell, Mapping) and "bytes" not in cell for cell in cells):
        return from_table(Table(name, by_key(cells, cells[0])), None, options)
    if cells and all(isinstance(c, tuple) and len(c) == 2 and np.ndim(c[1]) == 0 for c in cells):
        items, labels = zip(*cells, strict=True)  # Such as torchvision's `samples`.
        return memory.labelled(_from_list(items, name, options), labels)
    here = images_folder(options.image_root)
    found = (memory.cell_item(str(row), cell, here, options) for row, cell in enumerate(cells))
    return Collection.of(name, found)


def _from_array(array: Any, name: str, options: OpenOptions) -> Collection:
    if array.ndim == 1 and array.dtype.kind in "OUS":  # Such as a pandas Series of paths.
        return _from_list(array.tolist(), name, options)
    if array.ndim == 2:
        return memory.from_features(memory.Features(array), name)
    is_one_colour_image = array.ndim == 3 and 3 in (array.shape[0], array.shape[-1])
    return memory.from_array(array[None] if is_one_colour_image else array, name, options)


def _are_labels(items: Any, value: Any) -> bool:
    """As opposed to the second of two images."""
    if isinstance(value, Image.Image | str | bytes | os.PathLike):
        return False
    labels = memory.as_labels(value)
    if labels.ndim != 2:
        return labels.ndim == 1
    may_be_one_image = isinstance(items, Image.Image) or getattr(items, "ndim", 0) in (2, 3)
    return not may_be_one_image or 1 in labels.shape or memory.is_one_hot(labels)


def _are_features(frame: Any, options: OpenOptions) -> bool:
    """A DataFrame of nothing but numbers, unless those may be ids and labels."""
    is_numeric = all(dtype.kind in "uif" for dtype in frame.dtypes)
    has_names = named_column(frame.columns, (*PATH_NAMES, *LABEL_NAMES, "id", "imageid"))
    has_options = options.path_column or options.label_column or options.image_root
    return is_numeric and not has_names and not has_options
