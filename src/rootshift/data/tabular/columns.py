"""Which column of a table holds the labels."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootshift.data.classes import label_text, listed
from rootshift.data.tabular.table import Table
from rootshift.data.tabular.writing import without_guard
from rootshift.errors import RootshiftError

# Without case, spaces, dashes or underscores, the surest first.
PATH_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename")
LABEL_NAMES = ("label", "labels", "class", "classname", "category")

_FLAG = re.compile(r"([01])(?:[.,]0+)?(?:e\+0+)?|(true)|false", re.IGNORECASE)
_MOSTLY = 0.8
_NO_CLASS = "Unlabeled"  # Roboflow's column for the images that have none.
# Columns that are seldom the class, even where a table has no other.
_NOT_A_LABEL = re.compile(r"split|set|fold|id|index|unnamed.*|text|caption|prompt|date|time.*")


class LabelChoice(NamedTuple):
    cells: Sequence[Any] | None = None
    columns: Sequence[str] = ()  # Those that the labels came from.
    note: str | None = None
    ambiguity: str | None = None


def named_column(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column with the first of these `names` that any has."""
    by_key = {_key(column): column for column in reversed(list(columns))}
    return next((by_key[name] for name in names if name in by_key), None)


def column_called(columns: Collection[str], name: str) -> str | None:
    """The column that a user means by `name`."""
    return name if name in columns else named_column(columns, [_key(name)])


def choose_labels(table: Table, others: Sequence[str], chosen: str | None) -> LabelChoice:
    """`others` are the columns that do not hold the items."""
    how = f"choose one of its columns with --label-column: {listed(others)}"
    if chosen is not None:
        column = column_called(others, chosen)
        return _column(table, column) if column else _doubt(f"has no column {chosen}; {how}")
    if named := named_column(others, LABEL_NAMES):
        rivals = [c for c in others if _key(c) == _key(named) or c == f"{named} (2)"]
        return (
            _doubt(f"has two columns named {named}; {how}") if rivals[1:] else _column(table, named)
        )
    if one_hot := _one_hot(table, others):
        return one_hot
    likely = [c for c in others if not _NOT_A_LABEL.fullmatch(_key(c))]
    if len(likely) == 1 and _are_classes(table.columns[likely[0]]):
        note = f"The labels of {table.name} are taken from its column {likely[0]}."
        # It is only a guess, so the column stays at hand: it may be a camera or a site.
        return _column(table, likely[0])._replace(columns=(), note=note)
    return (
        _doubt(f"it is not clear which column has the labels; {how}") if others else LabelChoice()
    )


def _key(column: object) -> str:
    return re.sub(r"[\s_-]", "", str(column).lower())


def _doubt(ambiguity: str) -> LabelChoice:
    return LabelChoice(ambiguity=ambiguity)


def _column(table: Table, column: str) -> LabelChoice:
    cells = list(table.columns[column])
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            if "\n" in cell:
                place = f"{table.name}, {table.place(row)}"
                raise RootshiftError(f"{place}: a label spans lines; is a quote left open?")
            cells[row] = without_guard(cell)
        elif isinstance(cell, list | tuple | dict | np.ndarray):
            if isinstance(cell, dict) or len(cell) > 1:
                return _doubt(f"{table.place(row)} has several labels; each item needs one class")
            cells[row] = next(iter(cell), None)
    return LabelChoice(cells, [column])


def _are_classes(cells: Sequence[Any]) -> bool:
    """As opposed to ids, captions or measurements."""
    texts = {text for cell in cells if (text := label_text(cell))}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for text in texts)
    return not has_fractions and len(texts) <= max(len(cells) // 2, 3)


@lru_cache(maxsize=64)
def _flag(text: str | None) -> int | None:
    match = _FLAG.fullmatch(text or "")
    return int(match[1] or bool(match[2])) if match else None


def _one_hot(table: Table, others: Sequence[str]) -> LabelChoice | None:
    flags = {}
    for column in others:
        cells = [label_text(cell) for cell in table.columns[column]]
        marked = list(map(_flag, cells))
        if sum(mark is not None for mark in marked) > _MOSTLY * sum(map(bool, cells)):
            flags[column] = [mark if cell else 0 for cell, mark in zip(cells, marked, strict=True)]
    if len(flags) < 2:
        return None
    for column, marked in flags.items():
        if None in marked:
            return _doubt(f"{table.place(marked.index(None))}: {column} is neither 0 nor 1")
    names, marks = [*flags], np.array([*flags.values()]).T
    counts = marks.sum(axis=1)
    if counts.max() > 1:
        row = int(counts.argmax())
        both = [name for name in names if flags[name][row]]
        return _doubt(
            f"{table.place(row)} has several labels ({listed(both)}), but each item needs one "
            f"class; or choose one of its columns with --label-column: {listed(others)}"
        )
    classes = [None if name == _NO_CLASS else name for name in names]
    cells = [classes[row.index(1)] if 1 in row else None for row in marks.tolist()]
    note = f"The labels of {table.name} are taken from its one-hot columns: {listed(names)}."
    return LabelChoice(cells, names, note)
