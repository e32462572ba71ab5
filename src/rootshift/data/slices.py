"""Splitting a collection by a column of its table, or by its subfolders."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from rootshift.data.classes import label_text, listed
from rootshift.data.collection import Collection, Skipped
from rootshift.data.tabular.columns import column_called
from rootshift.errors import RootshiftError

MAX_SLICES = 1000
NO_VALUE = "(none)"
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)([T ]\d\d:.*)?")


def slices_of(collection: Collection, by: str) -> dict[str, Collection]:
    """In the order of their names. A slice may hold nothing but skipped files."""
    column = column_called(collection.columns, by)
    if not column and collection.columns and by != "folder":
        raise RootshiftError(
            f"{collection.name}: has no column {by}; give folder, or one of "
            f"{listed([*collection.columns])}"
        )
    rows: dict[str, list[int]] = defaultdict(list)
    for row, item in enumerate(collection.items):
        rows[_value(collection.columns[column][row] if column else _folder(item.name))].append(row)
    skipped: dict[str, list[Skipped]] = defaultdict(list)
    for file in collection.skipped:
        skipped[_value(file.columns.get(column) if column else _folder(file.path))].append(file)
    skipped_boxes: dict[str, list[Skipped]] = defaultdict(list)
    for box in collection.skipped_boxes:
        skipped_boxes[_folder(box.path)].append(box)
    if not column and {*rows} == {NO_VALUE}:
        raise RootshiftError(f"{collection.name}: has no column {by}, and no subfolders")
    # A stray file that lies beside the slices is no slice of its own.
    values = sorted(rows.keys() | (skipped.keys() - {NO_VALUE}))
    if len(values) > MAX_SLICES:
        raise RootshiftError(
            f"{collection.name}: {by} has {len(values):,} values, over the limit of {MAX_SLICES:,}"
        )
    scenes = slices_of(collection.whole_images, by) if collection.whole_images else {}
    return {
        value: replace(
            collection.select(rows[value]),
            name=f"{value} in {collection.name}",
            skipped=tuple(skipped[value]),
            skipped_boxes=tuple(skipped_boxes[value]),
            whole_images=scenes.get(value),
        )
        for value in values
    }


def is_date(value: str) -> bool:
    return bool(_DATE.fullmatch(value))


def _folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _value(cell: Any) -> str:
    """A timestamp counts as its day."""
    text = label_text(cell) or NO_VALUE
    return day[1] if (day := _DATE.fullmatch(text)) else text
