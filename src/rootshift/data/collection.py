"""An ordered set of items, with class names where they are known."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rootshift.aliases import Integers
from rootshift.data.items import FeatureRow, Item
from rootshift.data.shapes import ShapeItem
from rootshift.errors import RootshiftError

HOW_TO_LABEL = (
    "put each class in a folder of its own, or give a CSV file with the columns path and label"
)


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str
    collection: str


@dataclass(frozen=True)
class Collection:
    name: str
    items: tuple[Item, ...]
    labels: tuple[str | None, ...]
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    # Set when the layout allows two readings. It is an error only where labels are needed.
    ambiguity: str | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({label for label in self.labels if label is not None}))

    @property
    def is_labelled(self) -> bool:
        return self.labels.count(None) * 2 < len(self)

    @property
    def holds_features(self) -> bool:
        return isinstance(self.items[0], FeatureRow)

    @property
    def holds_shapes(self) -> bool:
        return isinstance(self.items[0], ShapeItem)

    def class_indices(self) -> Integers:
        """Each item's index in `classes`. Every item must have a label."""
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices[str(label)] for label in self.labels])

    def select(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(
            self,
            items=tuple(self.items[row] for row in rows),
            labels=tuple(self.labels[row] for row in rows),
        )

    def sample(self, count: int, *, seed: int) -> Self:
        """At most `count` items, drawn at random and left in order."""
        return self.select(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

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
            Skipped(self.items[row].name, reasons[row], self.name) for row in sorted(reasons)
        ]
        if len(skipped) * 2 > len(self):
            raise RootshiftError(
                f"{self.name}: {len(skipped)} of {len(self)} files cannot be used, "
                f"such as {skipped[0].path}: {skipped[0].reason}"
            )
        kept = self.select(row for row in range(len(self)) if row not in reasons)
        return replace(kept, skipped=(*self.skipped, *skipped))
