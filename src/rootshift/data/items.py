"""The things a collection holds. Each gives one or more square views, and only when asked."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rootshift import defaults
from rootshift.aliases import Floats, Pixels
from rootshift.cache import cache_key
from rootshift.data.files import File, Position, Reader, Store, failing_as_unreadable, suffix_of
from rootshift.data.pixels.images import (
    JPEG_SUFFIXES,
    Decoded,
    Facts,
    as_decoded,
    facts_of,
    file_facts,
    opened_image,
    to_rgb,
)
from rootshift.data.pixels.rasters import Raster
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import RootshiftError, UnreadableItem

# A large image is first reduced, but stays this many times the network's size. Any closer, and
# the way in which a JPEG is reduced would show in the features.
_REDUCED_MARGIN = 3
NO_SCALE = PixelScale()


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

    def location(self) -> str | None:
        """Its absolute path, if it comes from a file."""
        return None

    @property
    def position(self) -> Position:
        """Empty unless the item lies in a store."""
        return ()

    def fetch(self, reader: Reader) -> Item:
        """The same item, taken out of its store so that any thread can decode it."""
        return self

    @property
    def held_bytes(self) -> int:
        """The memory that its content takes."""
        return 0

    @property
    def burst(self) -> str | None:
        """Shared by items that are known to be near duplicates, such as neighbouring frames."""
        return None


@dataclass(frozen=True, eq=False)
class ImageItem(Item):
    # Set only on the few images that it bears on. See `engine/scaling.py`.
    scale: PixelScale = field(default=NO_SCALE, kw_only=True)

    @property
    def is_likely_plain(self) -> bool:
        """Whether a sample of such items can show that all are 8-bit pictures of one page."""
        return True

    @abstractmethod
    def facts(self, scale: PixelScale) -> Facts:
        """Raises `UnreadableItem`."""

    def _with_scale(self, digest: str) -> str:
        return digest if self.scale == NO_SCALE else cache_key(digest, self.scale)


@dataclass(frozen=True, eq=False)
class FileItem(Item):
    file: File

    def location(self) -> str | None:
        return self.file.location()

    @property
    def position(self) -> Position:
        return self.file.position

    def fetch(self, reader: Reader) -> Item:
        return replace(self, file=self.file.fetch(reader)) if self.position else self

    @property
    def held_bytes(self) -> int:
        return self.file.held_bytes


@dataclass(frozen=True, eq=False)
class ImageFile(FileItem, ImageItem):
    def digest(self) -> str:
        return self._with_scale(self.file.digest())

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        with opened_image(self.file, self.scale) as image:
            return to_rgb(image, self.scale, least_side=_least_side(preprocessing, full_size))

    @property
    def is_likely_plain(self) -> bool:
        return suffix_of(self.name) in JPEG_SUFFIXES

    def facts(self, scale: PixelScale) -> Facts:
        return file_facts(self.file, scale)


@dataclass(frozen=True, eq=False)
class DecodedImage(ImageItem):
    image: Image.Image | NDArray[Any]

    def digest(self) -> str:
        decoded = self._decoded()
        if isinstance(decoded, Raster):
            return self._with_scale(array_digest(np.asarray(self.image)))
        # Palette, alpha and rotation all count.
        return array_digest(np.asarray(self.picture(Preprocessing(), full_size=True)))

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        with failing_as_unreadable():
            decoded = self._decoded()
            if isinstance(decoded, Image.Image):
                decoded.load()  # At full size: the image is the caller's.
            return to_rgb(decoded, self.scale, least_side=_least_side(preprocessing, full_size))

    @property
    def held_bytes(self) -> int:
        image = self.image
        return 4 * image.width * image.height if isinstance(image, Image.Image) else image.nbytes

    @property
    def is_likely_plain(self) -> bool:
        if isinstance(self.image, Image.Image):
            return self.image.mode in ("RGB", "L")
        return self.image.dtype == np.uint8

    def facts(self, scale: PixelScale) -> Facts:
        with failing_as_unreadable():
            return facts_of(self._decoded(), scale)

    def _decoded(self) -> Decoded:
        if isinstance(self.image, Image.Image):
            with failing_as_unreadable():
                return as_decoded(self.image)
        return Raster.from_array(self.image)


@dataclass(frozen=True, eq=False)
class StoredImage(ImageItem):
    """An image of a store whose entries are `ImageItem`s."""

    store: Store
    key: int

    @property
    def position(self) -> Position:
        return "", self.key

    def fetch(self, reader: Reader) -> ImageItem:
        return replace(reader.entry(self.store, self.key), name=self.name, scale=self.scale)

    def digest(self) -> str:
        return self._fetched().digest()

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        return self._fetched().picture(preprocessing, full_size=full_size)

    def facts(self, scale: PixelScale) -> Facts:
        return self._fetched().facts(scale)

    def _fetched(self) -> ImageItem:
        with Reader() as reader:
            return self.fetch(reader)


@dataclass(frozen=True, eq=False)
class LostItem(ImageItem):
    """Stands for an item that could not be fetched."""

    reason: str

    def digest(self) -> str:
        raise UnreadableItem(self.reason)

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        raise UnreadableItem(self.reason)

    def facts(self, scale: PixelScale) -> Facts:
        raise UnreadableItem(self.reason)


@dataclass(frozen=True, eq=False)
class FeatureRow(Item):
    """An item known only by features that the user computed."""

    features: Floats

    def digest(self) -> str:
        return array_digest(self.features)

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        raise RootshiftError("this needs images or shapes, but was given feature arrays")


def array_digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).hexdigest()


def _least_side(preprocessing: Preprocessing, full_size: bool) -> int | None:
    return None if full_size else _REDUCED_MARGIN * max(preprocessing.size, defaults.SIZE)
