"""From a table to a collection: the column of items, their files, labels and other columns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.data.files import suffix_of
from rootshift.data.items import Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.archives import images_folder
from rootshift.data.sources.file_items import ITEM_SUFFIXES, file_item
from rootshift.data.sources.memory import Features, cell_item, from_features
from rootshift.data.sources.trees import Tree
from rootshift.data.tabular.columns import LABEL_NAMES, PATH_NAMES, choose_labels, named_column
from rootshift.data.tabular.finder import Finder, path_text
from rootshift.data.tabular.table import Table
from rootshift.errors import RootshiftError

_LEAST_FEATURES = 8  # A shorter list of numbers is a box or a label.


def from_table(table: Table, beside: Tree | None, options: OpenOptions) -> Collection:
    """Paths start from the image root, or else from `beside`, or else the working folder."""
    has_root = options.image_root is not None
    tree = beside if beside and not has_root else images_folder(options.image_root)
    finder = Finder(table.name, tree, is_image_root=has_root)
    column = _item_column(table, finder, options)
    cells, missing = table.columns[column], dict[int, str]()
    if _holds_images(cells):
        collection = _from_images(table, cells, tree, options)
    elif _holds_features(cells):
        if len(set(map(np.shape, cells))) > 1:
            raise RootshiftError(f"{table.name}: the features in {column} differ in length")
        collection = from_features(Features(np.array(cells)), table.name)
    elif table.header_line and (finder.are_paths([column]) or _is_id(column, cells, finder)):
        return from_table(table.with_header_as_row(), beside, options)
    else:
        collection, missing = _from_paths(table, cells, tree, finder, options)

    others = [c for c in table.columns if c != column and not _holds_images(table.columns[c])]
    labels = choose_labels(table, others, options.label_column)
    kept = {name: table.columns[name] for name in others if name not in labels.columns}
    collection = replace(collection, columns=kept, ambiguity=labels.ambiguity)
    if labels.cells is not None:
        collection = collection.with_labels(labels.cells)
    collection = collection.noting(*table.notes, *filter(None, [labels.note]))
    return _without_repeats(collection.skipping(missing))


def _item_column(table: Table, finder: Finder, options: OpenOptions) -> str:
    columns = {name: cells for name, cells in table.columns.items() if name != options.label_column}
    how = f"choose one of its columns with --path-column: {listed([*columns])}"
    if options.path_column is not None:
        if options.path_column not in columns:
            raise RootshiftError(f"{table.name}: has no column {options.path_column}; {how}")
        return options.path_column
    images = [name for name, cells in columns.items() if _holds_images(cells)]
    if named := named_column(images or columns, (*PATH_NAMES, "img")):
        return named
    columns.pop(named_column(columns, LABEL_NAMES) or "", None)
    found = images
    for test in (finder.are_paths, _have_suffixes, _holds_features, lambda c: _are_ids(c, finder)):
        found = found or [name for name, cells in columns.items() if test(cells)]
    if len(found) == 1:
        return found[0]
    if found:
        raise RootshiftError(f"{table.name}: the items could be in {' or '.join(found)}; {how}")
    raise RootshiftError(
        f"{table.name}: no column leads to a file; give the folder of the images with "
        f"--image-root, or {how}"
    )


def _first(cells: Sequence[Any]) -> Any:
    return next((cell for cell in cells if cell is not None), None)


def _holds_images(cells: Sequence[Any]) -> bool:
    cell = _first(cells)
    is_encoded = isinstance(cell, bytes) or (isinstance(cell, Mapping) and "bytes" in cell)
    return is_encoded or isinstance(cell, Item | Image.Image) or getattr(cell, "ndim", 0) > 1


def _holds_features(cells: Sequence[Any]) -> bool:
    cell = _first(cells)
    is_long = isinstance(cell, list | np.ndarray) and len(cell) >= _LEAST_FEATURES
    return is_long and isinstance(cell[0], float | np.floating)


def _have_suffixes(cells: Sequence[Any]) -> bool:
    return suffix_of(path_text(_first(cells))) in ITEM_SUFFIXES


def _are_ids(cells: Sequence[Any], finder: Finder) -> bool:
    """Numbered classes may be the names of files too, but they repeat."""
    return 2 * len(set(map(path_text, cells))) > len(cells) and finder.are_ids(cells)


def _is_id(header: str, cells: Sequence[Any], finder: Finder) -> bool:
    return not _have_suffixes(cells) and finder.are_ids([header])


def _from_images(
    table: Table, cells: Sequence[Any], tree: Tree, options: OpenOptions
) -> Collection:
    """Items keep the file names that came with them, if those tell them apart."""
    items = [
        cell if isinstance(cell, Item) else cell_item(str(row), cell, tree, options)
        for row, cell in enumerate(cells)
    ]
    names = [item.name for item in items]
    paths = named_column(table.columns, PATH_NAMES[:5])
    if paths and isinstance(_first(table.columns[paths]), str):
        names = list(map(path_text, table.columns[paths]))
    if len(set(names)) < len(names) or not all(names):
        names = list(map(str, range(len(items))))
    pairs = zip(items, names, strict=True)
    return Collection.of(table.name, (i if i.name == n else replace(i, name=n) for i, n in pairs))


def _from_paths(
    table: Table, cells: Sequence[Any], tree: Tree, finder: Finder, options: OpenOptions
) -> tuple[Collection, dict[int, str]]:
    """And why each missing file is."""
    texts = list(map(path_text, cells))
    if "" in texts:
        raise RootshiftError(f"{table.name}, {table.place(texts.index(''))}: has no path")
    paths, notes = finder.find(texts)
    items = (
        file_item(text, tree.file(path or text), options, path=path)
        for text, path in zip(texts, paths, strict=True)
    )
    start = f"paths start from {os.path.normpath(tree.location)}, or from --image-root"
    missing = {
        row: f"no such file ({table.place(row)}; {start})"
        for row, path in enumerate(paths)
        if path is None
    }
    return Collection.of(table.name, items, notes=tuple(notes)), missing


def _without_repeats(collection: Collection) -> Collection:
    """A table of boxes has a row for each box. The first row with a label stands for the file."""
    if len({item.name for item in collection.items}) == len(collection):
        return collection
    rows: dict[str, int] = {}
    for row, item in enumerate(collection.items):
        if collection.labels[rows.setdefault(item.name, row)] is None:
            rows[item.name] = row
    note = f"Rows of {collection.name} that repeat a file: {len(collection) - len(rows):,}."
    return collection.select(rows.values()).noting(f"{note} Each file is read once.")
