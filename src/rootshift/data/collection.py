"""An ordered set of items, with class names where they are known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rootshift.aliases import Integers
from rootshift.data.annotations.annotation import Annotation
from rootshift.data.classes import class_names, class_order
from rootshift.data.items import NO_SCALE, FeatureRow, Item
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.shapes import ShapeItem
from rootshift.errors import RootshiftError

MAX_ITEMS = 10_000_000
HOW_TO_LABEL = (
    "put each class in a folder of its own, or give a CSV file with the columns path and label"
)


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str
    collection: str
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # Its row.


@dataclass(frozen=True)
class Collection:
    name: str
    items: tuple[Item, ...]
    labels: tuple[str | None, ...]
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    # Set when the layout allows two readings. It is an error only where labels are needed.
    ambiguity: str | None = None
    # The other columns of its table, such as a camera or a date. Each has a value for each item.
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    scale: PixelScale = NO_SCALE  # The user's choice, until `with_scales` has filled it in.
    # The arguments of `open_collection` that give it again, as JSON values, if it is a whole path.
    origin: Mapping[str, Any] | None = None
    annotations: tuple[Annotation, ...] = ()  # For each item, if they are images with objects.
    skipped_boxes: tuple[Skipped, ...] = ()  # Of those annotations.
    whole_images: Collection | None = None  # If the items are the objects, what they are cut from.

    @classmethod
    def of(cls, name: str, items: Iterable[Item], **fields: Any) -> Self:
        """Without labels."""
        items = tuple(items)
        if not items:
            raise RootshiftError(f"{name}: is empty")
        return cls(name, items, (None,) * len(items), **fields)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return class_order(label for label in self.labels if label is not None)

    @property
    def is_labelled(self) -> bool:
        return self.labels.count(None) * 2 < len(self)

    @property
    def holds_features(self) -> bool:
        return isinstance(self.items[0], FeatureRow)

    @cached_property
    def holds_shapes(self) -> bool:
        return 2 * sum(isinstance(item, ShapeItem) for item in self.items) >= len(self)

    def class_indices(self) -> Integers:
        """Each item's index in `classes`. Every item must have a label."""
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices[str(label)] for label in self.labels])

    def cells_of(self, row: int) -> dict[str, Any]:
        return {name: cells[row] for name, cells in self.columns.items()}

    def select(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(
            self,
            items=tuple(self.items[row] for row in rows),
            labels=tuple(self.labels[row] for row in rows),
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            origin=None,
            whole_images=None,
            annotations=self.annotations and tuple(self.annotations[row] for row in rows),
        )

    def sample(self, count: int, *, seed: int) -> Self:
        """At most `count` items, drawn at random and left in order."""
        return self.select(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self

    def with_labels(self, cells: Sequence[Any]) -> Self:
        """From what the user gave for each item: names, numbers or marks of a missing value."""
        if len(cells) != len(self):
            raise RootshiftError(f"{self.name}: has {len(self)} items but {len(cells)} labels")
        paths = {item.name.rpartition("/")[0] for item in self.items}
        folders = {folder for path in paths for folder in path.split("/")}
        labels, notes = class_names(cells, folders=folders)
        labelled = replace(self, labels=labels, ambiguity=self._two_labels(labels), origin=None)
        return labelled.noting(*(f"{self.name}: {note}" for note in notes))

    def without_labels(self) -> Self:
        return replace(self, labels=(None,) * len(self), ambiguity=None)

    def only_labelled(self) -> Self:
        """The items that have a label. An error if the collection is not a labelled one."""
        if self.ambiguity:
            raise RootshiftError(f"{self.name}: {self.ambiguity}")
        if not self.is_labelled:
            raise RootshiftError(f"{self.name}: needs labels; {HOW_TO_LABEL}")
        return self.skipping(
            {row: "has no class" for row, label in enumerate(self.labels) if label is None}
        )

    def skipping(self, reasons: Mapping[int, str]) -> Self:
        """Move the given rows to `skipped`. An error if that is most of them."""
        if not reasons:
            return self
        skipped = [
            Skipped(self.items[row].name, reasons[row], self.name, self.cells_of(row))
            for row in sorted(reasons)
        ]
        if len(skipped) * 2 > len(self):
            raise RootshiftError(
                f"{self.name}: {len(skipped)} of {len(self)} files cannot be used, "
                f"such as {skipped[0].path}: {skipped[0].reason}"
            )
        kept = self.select(row for row in range(len(self)) if row not in reasons)
        return replace(kept, skipped=(*self.skipped, *skipped))

    def _two_labels(self, labels: Sequence[str | None]) -> str | None:
        first: dict[str, str] = {}
        for item, label in zip(self.items, labels, strict=True):
            if label is not None and first.setdefault(item.name, label) != label:
                return (
                    f"{item.name} has two labels, {first[item.name]} and {label}; "
                    "each item needs one class. Give boxes as COCO, YOLO or VOC"
                )
        return None


def check_count(name: str, count: int) -> None:
    if count > MAX_ITEMS:
        raise RootshiftError(f"{name}: has {count:,} items, over the limit of {MAX_ITEMS:,}")
