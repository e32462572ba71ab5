"""Collections from a path, which may lead into an archive."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rootshift.data.annotations.coco import is_coco, read_coco
from rootshift.data.annotations.companions import text_of
from rootshift.data.annotations.crops import BOX_NAME, Box, Scene
from rootshift.data.annotations.detecting import from_annotated_folder, from_yolo_settings
from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.data.files import suffix_of
from rootshift.data.items import ImageFile, Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.pixels.video import TIME_MARK, Video, VideoFrame
from rootshift.data.shapes import ViewFolder
from rootshift.data.sources.archives import locate
from rootshift.data.sources.arrays import from_array_file, is_array_file
from rootshift.data.sources.file_items import ITEM_SUFFIXES, file_item
from rootshift.data.sources.folders import read_folder
from rootshift.data.sources.trees import Listing, Tree
from rootshift.data.tabular.parquet import ROW_MARK, read_parquet
from rootshift.data.tabular.sheets import WORKBOOK_SUFFIXES
from rootshift.data.tabular.table_files import TABLE_SUFFIXES, read_table
from rootshift.data.tabular.table_items import from_table
from rootshift.errors import RootshiftError

# The tables that Hugging Face and Roboflow put among the images.
_SIDECARS = frozenset({"metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv"})
_SHARD_NUMBER = re.compile(r"[-_.]?\d+(-of-\d+.*)?\.parquet|\.parquet")


def from_path(path: Path, options: OpenOptions) -> Collection:
    name, part = str(path), None
    if not os.path.exists(path) and ":" in path.name:
        file_name, _, part = path.name.rpartition(":")
        path = path.with_name(file_name or path.name)
    if is_array_file(path) and os.path.isfile(path):
        return from_array_file(path, part, name, options)
    tree, file = locate(path, {})
    if file is None:
        return _from_tree(name, tree, part, options)
    if tree.has(file) and suffix_of(file) in (".yaml", ".yml"):
        return from_yolo_settings(name, tree, file, part, options)
    if not tree.has(file) or (part and suffix_of(file) not in WORKBOOK_SUFFIXES):
        raise RootshiftError(f"{name}: no such file or folder")
    if suffix_of(file) == ".json" and is_coco(text := text_of(name, tree, file)):
        return read_coco(name, text, tree, options)
    if suffix_of(file) in TABLE_SUFFIXES:
        return from_table(read_table(name, tree, file, part), tree, options)
    return Collection.of(name, [file_item(file, tree.file(file), options)])


def reopen_items(locations: Iterable[tuple[str | None, OpenOptions]]) -> list[Item | None]:
    """The items that had these locations, to show them. None for one that has gone."""
    archives: dict[Path, Tree] = {}
    tables: dict[str, dict[str | None, Item]] = {}

    def reopen(location: str, options: OpenOptions) -> Item | None:
        if row := re.fullmatch(rf"(.*){ROW_MARK}\d+", location):
            if row[1] not in tables:
                tables[row[1]] = {i.location(): i for i in from_path(Path(row[1]), options).items}
            return tables[row[1]].get(location)
        if box := BOX_NAME.fullmatch(location):
            x, y, width, height = map(int, box.groups()[1:])
            image = reopen(box["image"], options)
            xyxy = x, y, x + width, y + height
            return Box.of(Scene(image, None), xyxy) if isinstance(image, ImageFile) else None
        frame = re.fullmatch(rf"(.*){TIME_MARK}(\d+)\.(\d+)", location)
        tree, file = locate(Path(frame[1] if frame else location), archives)
        if file is None:
            names = sorted(name for name in tree.listing(0).files[""] if name[0] != ".")
            views = tuple(ImageFile(name, tree.file(name)) for name in names)
            return ViewFolder(location, views) if views else None
        if frame:
            return VideoFrame.of(file, Video(tree.file(file)), int(frame[2] + frame[3]))
        return file_item(file, tree.file(file), options)

    items = []
    for location, options in locations:
        try:
            items.append(reopen(location, options) if location else None)
        except RootshiftError, KeyError:
            items.append(None)
    return items


def _from_tree(name: str, tree: Tree, split: str | None, options: OpenOptions) -> Collection:
    listing = tree.listing()
    has_items = (suffix_of(n) in ITEM_SUFFIXES for names in listing.files.values() for n in names)
    if (split or not any(has_items)) and (shards := _shards(name, listing, split)):
        return from_table(read_parquet(name, tree, shards), tree, options)
    if split:
        raise RootshiftError(f"{name}: no such file or folder")
    if annotated := from_annotated_folder(name, tree, listing, options):
        return annotated
    sidecars = [(f, n) for f, names in listing.files.items() for n in _SIDECARS.intersection(names)]
    for folder, file in sidecars:
        listing.files[folder].remove(file)
    collection = read_folder(name, tree, listing, options)
    if len(sidecars) != 1 or len(collection.classes) > 1:
        return collection
    return _with_sidecar(collection, tree, *sidecars[0], options)


def _shards(name: str, listing: Listing, split: str | None) -> list[str]:
    """The parquet files of one split, as in `data/train-00000-of-00002.parquet`."""
    by_split: dict[str, list[str]] = {}
    for folder, names in sorted(listing.files.items()):
        for file in sorted(n for n in names if suffix_of(n) == ".parquet" and n[0] != "."):
            key = _SHARD_NUMBER.sub("", file) or posixpath.basename(folder[:-1])
            by_split.setdefault(key, []).append(folder + file)
    if by_split and (split not in by_split if split else len(by_split) > 1):
        raise RootshiftError(
            f"{name}: name one of its splits as FOLDER:SPLIT: {listed([*by_split])}"
        )
    return by_split.get(split or next(iter(by_split), ""), [])


def _with_sidecar(
    collection: Collection, tree: Tree, folder: str, file: str, options: OpenOptions
) -> Collection:
    """Labels and columns from a table among the files. A file that it lacks has no label."""
    tree, name = tree.within(folder), f"{collection.name}/{folder}{file}"
    try:
        table = from_table(read_table(name, tree, file), tree, replace(options, image_root=None))
    except RootshiftError as error:
        return replace(collection.without_labels(), ambiguity=str(error))
    row_of = {item.location(): row for row, item in enumerate(table.items)}
    rows = [row_of.get(item.location()) for item in collection.items]
    return replace(
        collection,
        labels=tuple(None if row is None else table.labels[row] for row in rows),
        columns={
            column: [None if row is None else cells[row] for row in rows]
            for column, cells in table.columns.items()
        },
        skipped=(*collection.skipped, *table.skipped),
        ambiguity=table.ambiguity and f"in {file}, {table.ambiguity}",
    ).noting(*table.notes)
