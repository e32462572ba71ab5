"""Decoding each sampled image once, for all the steps of `explain` or `monitor`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rootshift.aliases import Pixels
from rootshift.cache import cache_key
from rootshift.data.collection import Collection
from rootshift.data.files import Position, Reader
from rootshift.data.items import Item
from rootshift.data.pixels.images import fitted_size
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import RootshiftError

_DETAIL_SIZE = 96
_JPEG_BLOCK = 16


class Copies(NamedTuple):
    squares: dict[int, Pixels]  # The whole image, by its side.
    detail: Pixels  # [96, 96, 3], from the centre, at the decoded resolution
    size: tuple[int, int]  # The decoded width and height.


@dataclass(frozen=True, eq=False)
class DecodedOnce(Item):
    """Decodes `item` when it is first needed, and then keeps small copies of it."""

    item: Item
    sides: tuple[int, ...]
    full_size: bool
    # Not `cached_property`, which a fetched copy of this item would not share.
    _known: dict[str, Any] = field(default_factory=dict, repr=False)

    def digest(self) -> str:
        if "digest" not in self._known:
            self._known["digest"] = cache_key(self.item.digest(), max(self.sides), self.full_size)
        return self._known["digest"]

    @property
    def position(self) -> Position:
        return () if "copies" in self._known else self.item.position

    def fetch(self, reader: Reader) -> Item:
        """The result shares what is known with this item."""
        return replace(self, item=self.item.fetch(reader)) if self.position else self

    @property
    def held_bytes(self) -> int:
        return self.item.held_bytes

    @property
    def burst(self) -> str | None:
        return self.item.burst

    def copies(self) -> Copies:
        if "copies" not in self._known:
            self._known["copies"] = self._decode()
        return self._known["copies"]

    def views(self, preprocessing: Preprocessing) -> Pixels:
        return self.copies().squares[preprocessing.size][None]

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        squares, _, size = self.copies()
        largest = Image.fromarray(squares[max(self.sides)])
        return largest.resize(fitted_size(size, largest.width))

    def _decode(self) -> Copies:
        largest = Preprocessing(max(self.sides))
        picture = self.item.picture(largest, full_size=self.full_size)
        # Averaging blocks first is quicker on a large photo, and gives nearly the same pixels.
        reduced = picture.reduce(max(min(picture.size) // (2 * largest.size), 1))
        squares = {side: np.asarray(reduced.resize((side, side))) for side in self.sides}
        return Copies(squares, _central_detail(picture), picture.size)


def decoded_once(
    collection: Collection, sides: Iterable[int], *, full_size: bool = True
) -> Collection:
    """The same items as images that give squares of these `sides`. A shape is four of its views.

    Decoding a large JPEG at a fraction of its size leaves a trace that the shift test would find.
    """
    sides = tuple(sorted(set(sides)))
    items = (DecodedOnce(item.name, item, sides, full_size) for item in collection.items)
    return replace(collection, items=tuple(items))


def copies_of(item: Item) -> Copies:
    if not isinstance(item, DecodedOnce):  # It was read once, and could not be fetched again.
        raise RootshiftError(f"{item.name}: can no longer be read")
    return item.copies()


def _central_detail(picture: Image.Image) -> Pixels:
    """Aligned with the JPEG blocks, so that their quantisation can be read from it."""
    left, top = (
        max(side - _DETAIL_SIZE, 0) // 2 // _JPEG_BLOCK * _JPEG_BLOCK for side in picture.size
    )
    width, height = (min(side, _DETAIL_SIZE) for side in picture.size)
    detail = np.asarray(picture.crop((left, top, left + width, top + height)))
    return np.pad(detail, ((0, _DETAIL_SIZE - height), (0, _DETAIL_SIZE - width), (0, 0)), "edge")
