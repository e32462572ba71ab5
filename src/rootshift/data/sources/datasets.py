"""Collections from torch and Hugging Face datasets. They are read on the caller's thread alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from rootshift.data.classes import listed
from rootshift.data.collection import Collection, check_count
from rootshift.data.files import Reader, Store
from rootshift.data.items import ImageItem, Item, StoredImage
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.memory import NOT_ONE_CLASS, as_array, as_labels, cell_item, labelled
from rootshift.data.sources.trees import DiskFolder
from rootshift.data.tabular.columns import LABEL_NAMES, named_column
from rootshift.data.tabular.table import Table, named_classes
from rootshift.data.tabular.table_items import from_table
from rootshift.errors import RootshiftError, UnreadableItem

_IMAGE_NAMES = ("image", "img", "images", "pixelvalues", "pixels", "x", "input", "data")


@dataclass(frozen=True, eq=False)
class _DatasetStore(Store):
    dataset: Any
    field: int | str | None  # Where an entry has its image. None if it is nothing else.
    options: OpenOptions

    def items(self) -> list[Item]:
        return [StoredImage(str(row), self, row) for row in range(len(self.dataset))]

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], Item]]:
        here = DiskFolder(self.options.image_root or "")

        def image_at(row: int) -> Item:
            entry = self.dataset[row]
            cell = entry if self.field is None else entry[self.field]
            # A Dataset may fill the same buffer for each image, or read it from the same handle.
            cell = as_array(cell) if hasattr(cell, "shape") else cell
            cell = cell.copy() if isinstance(cell, np.ndarray | Image.Image) else cell
            item = cell_item("", cell, here, self.options)
            if not isinstance(item, ImageItem):
                raise UnreadableItem("a Dataset must give images; give shapes as a list of paths")
            return item

        yield image_at


def from_dataset(dataset: Any, name: str, options: OpenOptions) -> Collection:
    """Its entries are images, `(image, label)` or dictionaries."""
    if not len(dataset):
        raise RootshiftError(f"{name}: is empty")
    check_count(name, len(dataset))
    if hasattr(dataset, "column_names"):
        return _from_hugging_face(dataset, name, options)
    try:
        first = dataset[0]
    except Exception as error:  # The user's own code.
        raise RootshiftError(f"{name}: its first entry cannot be read: {error}") from error
    image_field, label_field = _fields(first, name, options)
    collection = Collection.of(name, _DatasetStore(dataset, image_field, options).items())
    if label_field is None:
        return collection
    label = first.get(label_field) if isinstance(first, Mapping) else first[label_field]
    if isinstance(label, Mapping | Image.Image) or getattr(label, "ndim", 0) > 1:  # Boxes or masks.
        return replace(collection, ambiguity=NOT_ONE_CLASS)
    try:
        return labelled(collection, _labels(dataset, label_field))
    except Exception as error:  # The user's own code. A target's labels are never needed.
        return replace(collection, ambiguity=f"its labels cannot be read: {error}")


def _fields(entry: Any, name: str, options: OpenOptions) -> tuple[Any, Any]:
    if isinstance(entry, tuple | list):
        return 0, 1 if entry[1:] else None
    if not isinstance(entry, Mapping):
        return None, None
    image = options.path_column or named_column(entry, _IMAGE_NAMES)
    if image not in entry:
        raise RootshiftError(f"{name}: name its images with path_column: {listed([*entry])}")
    return image, options.label_column or named_column(entry, (*LABEL_NAMES, "target", "y"))


def _labels(dataset: Any, field: int | str) -> Any:
    """What the Dataset yields, by the names in its `classes` if they still apply."""
    stored = getattr(dataset, "targets", None)
    stored = None if stored is None else as_labels(stored).tolist()
    is_torchvision = type(dataset).__getitem__.__module__.startswith("torchvision.")
    if stored and is_torchvision and getattr(dataset, "target_transform", None) is None:
        labels = stored[: len(dataset)]  # This spares decoding each image.
    else:
        labels = as_labels([dataset[row][field] for row in range(len(dataset))]).tolist()
    classes = list(getattr(dataset, "classes", None) or ())
    is_renumbered = labels != stored if stored else getattr(dataset, "target_transform", None)
    if is_renumbered or not all(type(n) is int and 0 <= n < len(classes) for n in labels):
        return labels
    return [classes[label] for label in labels]


def _from_hugging_face(dataset: Any, name: str, options: OpenOptions) -> Collection:
    columns, stored = dict[str, Sequence[Any]](), dataset.with_format(None)
    for column, feature in dataset.features.items():
        kind = type(feature).__name__
        is_asked_for = column in (options.path_column, options.label_column, *LABEL_NAMES)
        if kind == "Image":
            columns[column] = _DatasetStore(dataset, column, options).items()
        elif kind in ("Value", "ClassLabel") or is_asked_for:  # Others may be large, as audio is.
            columns[column] = named_classes(list(stored[column]), getattr(feature, "names", None))
    return from_table(Table(name, columns), None, options)
