"""One entry point for everything that can be a collection."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from rootshift.cache import Cache
from rootshift.data import memory
from rootshift.data.arrays import is_array_file, read_arrays
from rootshift.data.classes import spelling_notes
from rootshift.data.collection import Collection, Skipped
from rootshift.data.folders import ItemFromFile, read_folder
from rootshift.data.items import ImageFile, Item
from rootshift.data.mesh_sizes import SHAPE_SUFFIXES
from rootshift.data.shapes import ShapeFile, ViewFolder
from rootshift.data.tables import LIST_SUFFIXES, TABLE_SUFFIXES, read_rows
from rootshift.defaults import UpAxis
from rootshift.errors import RootshiftError

# A path, an array, a list of paths or images, a Dataset, `Features`, or `(any of those, labels)`.
CollectionLike: TypeAlias = Any


def open_collection(
    data: CollectionLike, *, name: str = "the collection", up: UpAxis | None = None
) -> Collection:
    """List the items of a collection, without decoding them.

    Args:
        data: A folder, a list file, a table or an array file; an array of images; a list of paths
            or images; a torch `Dataset`; `Features`; or a pair of any of those and its labels.
        name: What messages call it, if it has no path.
        up: The up axis of shapes. By default y for GLB, and otherwise z.

    Example:
        >>> rootshift.open_collection("catalogue").classes
    """
    if isinstance(data, Collection):
        return data
    collection = _open(data, name, partial(_item_from_file, up=up, cache=Cache()))
    notes = spelling_notes(collection.classes, collection.name)
    return replace(collection, notes=(*collection.notes, *notes))


def _open(data: CollectionLike, name: str, item_from_file: ItemFromFile) -> Collection:
    if isinstance(data, Collection):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data), item_from_file)
    if isinstance(data, memory.Features):
        return memory.from_features(data, name)
    if isinstance(data, Image.Image):
        return _open([data], name, item_from_file)
    if isinstance(data, tuple) and len(data) == 2 and _is_labels(data[1]):
        unlabelled = _open(data[0], name, item_from_file)
        return memory.labelled(unlabelled.name, unlabelled.items, data[1])
    if isinstance(data, list | tuple):
        items = [
            item_from_file(os.fspath(entry), Path(entry))
            if isinstance(entry, str | os.PathLike)
            else memory.decoded_image(str(row), entry)
            for row, entry in enumerate(data)
        ]
        return memory.labelled(name, items, None)
    if hasattr(data, "__array__"):
        array = memory.as_array(data)
        if array.ndim == 2:
            return memory.from_features(memory.Features(array), name)
        is_one_colour_image = array.ndim == 3 and 3 in (array.shape[0], array.shape[-1])
        return memory.from_array(array[None] if is_one_colour_image else array, None, name)
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return memory.from_dataset(data, name)
    raise RootshiftError(f"{name}: cannot read a {type(data).__name__} as images")


def open_several(
    paths: Sequence[str | os.PathLike[str]], *, up: UpAxis | None = None
) -> Collection:
    """Files and folders as one collection. Items of several folders keep the folder's name."""
    items: list[Item] = []
    skipped: list[Skipped] = []
    for path in map(Path, paths):
        collection = open_collection(path, up=up)
        for item in collection.items:
            is_named_file = item.location() == os.path.abspath(path)  # noqa: PTH100
            name = str(path) if is_named_file else f"{path}/{item.name}"
            items.append(replace(item, name=name) if is_named_file or len(paths) > 1 else item)
        skipped += collection.skipped
    return Collection("the queries", tuple(items), (None,) * len(items), tuple(skipped))


def reopen_item(location: Path, *, up: UpAxis | None) -> Item | None:
    """The item whose `location()` this was, to show it. None if it has gone."""
    if location.is_dir():
        views = tuple(ImageFile(path.name, path) for path in sorted(location.glob("[!.]*")))
        return ViewFolder(location.name, views) if views else None
    return _item_from_file(location.name, location, up=up, cache=Cache())


def _is_labels(value: object) -> bool:
    return not isinstance(value, Image.Image) and np.ndim(memory.as_array(value)) == 1


def _open_path(path: Path, item_from_file: ItemFromFile) -> Collection:
    name, part = str(path), None
    if not path.exists() and ":" in path.name:
        file_name, _, part = path.name.rpartition(":")
        path = path.with_name(file_name or path.name)
    if not path.exists() or (part and not is_array_file(path)):
        raise RootshiftError(f"{name}: no such file or folder")
    if path.is_dir():
        return read_folder(path, item_from_file)
    if is_array_file(path):
        images, labels, notes = read_arrays(path, part)
        return replace(memory.from_array(images, labels, name), notes=tuple(notes))
    if path.suffix.lower() in TABLE_SUFFIXES | LIST_SUFFIXES:
        return _open_table(path, item_from_file)
    if path.suffix.lower() in {".xlsx", ".xls", ".ods"}:
        raise RootshiftError(f"{name}: is a spreadsheet; save it as 'CSV UTF-8'")
    return Collection(name, (item_from_file(path.name, path),), (None,))


def _open_table(table: Path, item_from_file: ItemFromFile) -> Collection:
    rows = read_rows(table)
    items = tuple(item_from_file(row.path, table.parent / row.path) for row in rows)
    missing = {
        index: f"no such file (line {row.line}; paths are relative to {table.name})"
        for index, row in enumerate(rows)
        if not os.path.isfile(table.parent / row.path)  # noqa: PTH113 - False for any bad name.
    }
    return Collection(str(table), items, tuple(row.label for row in rows)).skipping(missing)


def _item_from_file(name: str, path: Path, *, up: UpAxis | None, cache: Cache) -> Item:
    if path.suffix.lower() in SHAPE_SUFFIXES:
        return ShapeFile(name, path.absolute(), up, cache)
    return ImageFile(name, path.absolute())
