"""Collections from Python objects: arrays, Pillow images, datasets and features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from rootshift.data.collection import Collection
from rootshift.data.items import DatasetImage, DecodedImage, FeatureRow, Item
from rootshift.errors import RootshiftError


@dataclass(frozen=True)
class Features:
    """Your own features, `[items, width]`, in place of images."""

    values: ArrayLike
    labels: ArrayLike | None = None


def from_features(features: Features, name: str) -> Collection:
    values = as_array(features.values).astype(np.float32, copy=False)
    if values.ndim != 2 or not values.size:
        raise RootshiftError(f"{name}: features must be [items, width], not {values.shape}")
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise RootshiftError(f"{name}: row {finite.argmin()} has non-finite features (NaN or inf)")
    items = [FeatureRow(str(row), vector) for row, vector in enumerate(values)]
    return labelled(name, items, features.labels)


def from_array(images: NDArray[Any], labels: ArrayLike | None, name: str) -> Collection:
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "buif":
        raise RootshiftError(f"{name}: {images.dtype} of shape {images.shape} is not images")
    # One scale for the whole array: a scale for each image would erase a change in brightness.
    if images.dtype.kind == "f" and (peak := np.nanmax(images)) > 1:
        if peak > 255 or np.nanmin(images) < 0:
            raise RootshiftError(f"{name}: pixels must lie in 0..1 or 0..255, not be normalised")
        images = images / 255
    items = [DecodedImage(str(row), image) for row, image in enumerate(images)]
    return labelled(name, items, labels)


def from_dataset(dataset: Any, name: str) -> Collection:
    """Read a torch `Dataset` of images or of `(image, label)` pairs, an image at a time."""
    items = [DatasetImage(str(row), dataset, row) for row in range(len(dataset))]
    labels = getattr(dataset, "targets", None)  # torchvision's, which spares decoding each image.
    if labels is None and items and isinstance(first := dataset[0], tuple | list) and first[1:]:
        labels = [as_array(dataset[row][1]).item() for row in range(len(dataset))]
    if labels is not None and (classes := getattr(dataset, "classes", None)):
        labels = [label if isinstance(label, str) else classes[label] for label in labels]
    return labelled(name, items, labels)


def decoded_image(name: str, image: Any) -> Item:
    return DecodedImage(name, image if isinstance(image, Image.Image) else as_array(image))


def labelled(name: str, items: Sequence[Item], labels: ArrayLike | None) -> Collection:
    if not items:
        raise RootshiftError(f"{name}: is empty")
    if labels is None:
        return Collection(name, tuple(items), (None,) * len(items))
    values = as_array(labels)
    if values.size != len(items):
        raise RootshiftError(f"{name}: has {len(items)} items but labels of shape {values.shape}")
    return Collection(name, tuple(items), tuple(map(_class_name, values.ravel().tolist())))


def as_array(values: Any) -> NDArray[Any]:
    is_tensor = hasattr(values, "detach")
    return np.asarray(values.detach().cpu() if is_tensor else values)


def _class_name(label: object) -> str | None:
    if isinstance(label, float):
        return None if np.isnan(label) else f"{label:.15g}"
    if isinstance(label, bytes):
        return label.decode()
    return None if label is None else str(label)
