"""Each object as an item, cut from an image that is decoded once for all of them."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image

from rootshift.cache import cache_key
from rootshift.data.annotations.annotation import Objects, Size
from rootshift.data.collection import Collection
from rootshift.data.files import File, Position, Reader, Store, suffix_of
from rootshift.data.items import ImageFile, ImageItem, Item
from rootshift.data.pixels.images import JPEG_SUFFIXES, Facts
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import RootshiftError, UnreadableItem

# As in the W3C's media fragments.
BOX_NAME = re.compile(
    r"(?s)(?P<image>.*)#xywh=(?P<x>\d+),(?P<y>\d+),(?P<width>\d+),(?P<height>\d+)"
)
_CONTEXT = 1.2
_MOST_ELONGATED = 2

XYXY = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Scene(Store):
    """An image. Its one entry is what its boxes share while they are being read."""

    image: ImageFile
    size: Size | None  # As its annotations state it.
    boxes: int = 1

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], _SharedImage]]:
        shared = _SharedImage(self.image.file.fetch(reader), self.size)
        yield lambda _: shared


class _SharedImage:
    def __init__(self, file: File, size: Size | None) -> None:
        self._file, self._size = file, size
        self._lock, self._known = threading.Lock(), dict[object, Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file, self._size)

    def digest(self) -> str:
        return self._once("digest", self._file.digest)

    def facts(self, scale: PixelScale) -> Facts:
        return self._once((Facts, scale), lambda: ImageFile("", self._file).facts(scale))

    def picture(self, scale: PixelScale) -> Image.Image:
        image = ImageFile("", self._file, scale=scale)
        picture = self._once(scale, lambda: image.picture(Preprocessing(), full_size=True))
        if self._size and picture.size != self._size:
            sizes = (" x ".join(map(str, size)) for size in (picture.size, self._size))
            raise UnreadableItem("its image is {}, but its annotations are for {}".format(*sizes))
        return picture

    def _once(self, key: object, compute: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._known:
                self._known[key] = compute()
            return self._known[key]


@dataclass(frozen=True, eq=False)
class Box(ImageItem):
    scene: Scene
    xyxy: XYXY
    shared: _SharedImage | None = field(default=None, repr=False)  # Once it has been fetched.

    @classmethod
    def of(cls, scene: Scene, xyxy: Sequence[int]) -> Box:
        left, top, right, bottom = xyxy
        return cls(box_name(scene.image, xyxy), scene, (left, top, right, bottom))

    def digest(self) -> str:
        return cache_key(self._shared().digest(), self.xyxy, self.scale)

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        whole = self._shared().picture(self.scale)
        left, top, right, bottom = self.xyxy
        spans = (left, right, whole.width), (top, bottom, whole.height)
        shortest = max(right - left, bottom - top) / _MOST_ELONGATED
        margins = [(_CONTEXT * max(b - a, shortest) - (b - a)) / 2 for a, b, _ in spans]
        (left, right), (top, bottom) = (
            (max(round(a - margin), 0), min(round(b + margin), end))
            for (a, b, end), margin in zip(spans, margins, strict=True)
        )
        if right <= left or bottom <= top:
            raise UnreadableItem("lies outside its image")
        return whole.crop((left, top, right, bottom))

    def facts(self, scale: PixelScale) -> Facts:
        return self._shared().facts(scale)

    def location(self) -> str | None:
        image = self.scene.image.location()
        return image and image + self.name[self.name.rfind("#") :]

    @property
    def is_likely_plain(self) -> bool:
        return suffix_of(self.scene.image.name) in JPEG_SUFFIXES

    @property
    def position(self) -> Position:
        return () if self.shared else (*self.scene.image.position, self.scene.image.name)

    def fetch(self, reader: Reader) -> Item:
        return self if self.shared else replace(self, shared=reader.entry(self.scene, 0))

    @property
    def held_bytes(self) -> int:
        width, height = self.scene.size or (0, 0)
        return 4 * width * height // self.scene.boxes

    @property
    def burst(self) -> str:
        return self.scene.image.location() or self.scene.image.name

    def _shared(self) -> _SharedImage:
        return self.shared or _SharedImage(self.scene.image.file, self.scene.size)


def box_name(image: Item, xyxy: Sequence[int]) -> str:
    left, top, right, bottom = xyxy
    return f"{image.name}#xywh={left},{top},{right - left},{bottom - top}"


def with_objects(images: Collection) -> tuple[Collection, list[Objects]]:
    """The images whose annotations can be read, and the objects of each."""
    found, failures = [], {}
    for row, annotation in enumerate(images.annotations):
        try:
            found.append(annotation.objects())
        except UnreadableItem as error:
            failures[row] = str(error)
    return images.skipping(failures), found


def boxes_of(images: Collection) -> Collection:
    """An item for each object, labelled by its class."""
    readable, found = with_objects(images)
    items: list[Item] = []
    for image, (size, xyxy, _) in zip(readable.items, found, strict=True):
        assert isinstance(image, ImageFile)
        scene = Scene(image, size, len(xyxy))
        items += (Box.of(scene, box) for box in xyxy.tolist())
    if not items:
        raise RootshiftError(
            f"{images.name}: has no boxes; for its whole images, give their folder"
        )
    return Collection(
        images.name,
        tuple(items),
        tuple(label for objects in found for label in objects.classes),
        (*readable.skipped, *readable.skipped_boxes),
        readable.notes,
        scale=images.scale,
        origin=images.origin,
        whole_images=replace(readable, origin=images.origin),
    )
