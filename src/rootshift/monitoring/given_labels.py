"""The labels that arrive for a batch, in a table or as class folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rootshift.adaptation.labelling.label_tables import random_items
from rootshift.data.classes import listed, match_classes
from rootshift.data.collection import Collection
from rootshift.data.items import Item
from rootshift.data.opening import open_collection
from rootshift.engine.fetching import for_each
from rootshift.errors import RootshiftError, UnreadableItem


def with_given_labels(batch: Collection, labels: Path, classes: Sequence[str]) -> Collection:
    """A table names the batch's images. Those in class folders are matched by their content."""
    if not classes:
        raise RootshiftError("labels measure a model; give one, or a reference with labels")
    if labels.is_dir():
        labelled = open_collection(labels).only_labelled()
        keys = [for_each(_digest, side.items) for side in (labelled, batch)]
        if not match_classes(labelled.classes, classes).known_as:
            raise RootshiftError(f"{labels}: none of its classes is one of {listed(classes)}")
    else:
        labelled = random_items(labels, batch, classes)
        keys = [[item.name for item in side.items] for side in (labelled, batch)]
    label_of = dict(zip(keys[0], labelled.labels, strict=True))
    found = tuple(key and label_of.get(key) for key in keys[1])
    if not any(found):
        raise RootshiftError(f"{labels}: holds none of the images of {batch.name}")
    return replace(batch, labels=found).noting(*labelled.notes)


def _digest(item: Item) -> str | None:
    try:
        return item.digest()
    except UnreadableItem:
        return None
