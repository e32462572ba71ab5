"""The things a collection holds. Each gives one or more square views, and only when asked."""

import hashlib
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rootshift.aliases import Floats, Pixels
from rootshift.data.images import array_to_image, deep_peak, opened_image, to_rgb
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.outputs import file_digest

_THUMBNAIL = 160


@dataclass(frozen=True, eq=False)
class Item(ABC):
    name: str  # The path relative to its collection, or the row number in an array.

    @abstractmethod
    def digest(self) -> str:
        """A hash of the content. Raises `UnreadableItem`."""

    @abstractmethod
    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        """The item in its own proportions, perhaps reduced toward `preprocessing.size`."""

    def views(self, preprocessing: Preprocessing) -> Pixels:
        """The whole item as `[views, size, size, 3]`. Raises `UnreadableItem`."""
        square = self.picture(preprocessing).resize(
            (preprocessing.size,) * 2, Image.Resampling.BICUBIC
        )
        return np.asarray(square)[None]

    def deep_peak(self) -> float | None:
        """The largest value, if the item has more than 8 bits a channel."""
        return None

    def location(self) -> str | None:
        """Its absolute path, if it is a file or a folder of its own."""
        return None


@dataclass(frozen=True, eq=False)
class FileItem(Item):
    path: Path

    def location(self) -> str:
        return os.path.abspath(self.path)  # noqa: PTH100 - Links stay as the user knows them.

    def digest(self) -> str:
        try:
            return file_digest(self.path)
        except OSError as error:
            raise UnreadableItem(error.strerror) from error


@dataclass(frozen=True, eq=False)
class ImageFile(FileItem):
    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        with opened_image(self.path) as image:
            if not full_size:
                # A JPEG decodes several times faster at a fraction of its size.
                image.draft(None, (preprocessing.size, preprocessing.size))
            return to_rgb(image, white_level=preprocessing.white_level)

    def deep_peak(self) -> float | None:
        with opened_image(self.path) as image:
            return deep_peak(image)


class _InMemory(Item):
    """An image that is already decoded: a Pillow image, an array or a tensor."""

    @abstractmethod
    def content(self) -> Image.Image | NDArray[Any]: ...

    def digest(self) -> str:
        content = self.content()
        if isinstance(content, Image.Image) and deep_peak(content) is None:
            content = self.picture(Preprocessing())  # Palette, alpha and rotation all count.
        return _array_digest(np.asarray(content))

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        content = self.content()
        if not isinstance(content, Image.Image):
            is_integer = np.issubdtype(content.dtype, np.integer)
            content = array_to_image(
                content, white_level=preprocessing.white_level if is_integer else 1
            )
        return to_rgb(content, white_level=preprocessing.white_level)

    def deep_peak(self) -> float | None:
        content = self.content()
        if isinstance(content, Image.Image):
            return deep_peak(content)
        is_deep = np.issubdtype(content.dtype, np.integer) and content.dtype != np.uint8
        return float(content.max(initial=0)) if is_deep else None


@dataclass(frozen=True, eq=False)
class DecodedImage(_InMemory):
    image: Image.Image | NDArray[Any]

    def content(self) -> Image.Image | NDArray[Any]:
        return self.image


@dataclass(frozen=True, eq=False)
class DatasetImage(_InMemory):
    dataset: Any  # Indexable, giving an image or a tuple that starts with one.
    row: int

    def content(self) -> Image.Image | NDArray[Any]:
        entry = self.dataset[self.row]
        image = entry[0] if isinstance(entry, tuple | list) else entry
        return image if isinstance(image, Image.Image) else np.asarray(image)


@dataclass(frozen=True, eq=False)
class FeatureRow(Item):
    """An item known only by features that the user computed."""

    features: Floats

    def digest(self) -> str:
        return _array_digest(self.features)

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        raise RootshiftError("this needs images or shapes, but was given feature arrays")


def thumbnail(item: Item | None, preprocessing: Preprocessing | None) -> Image.Image | None:
    """None for an item that has no picture, or no longer has one."""
    if item is None or preprocessing is None or isinstance(item, FeatureRow):
        return None
    try:
        return ImageOps.contain(item.picture(preprocessing), (_THUMBNAIL, _THUMBNAIL))
    except UnreadableItem:
        return None


def _array_digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).hexdigest()
