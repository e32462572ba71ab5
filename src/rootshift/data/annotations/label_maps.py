"""Segmentation masks: an image whose values are classes. Each connected region is an object."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from rootshift.aliases import Flags, Integers
from rootshift.data.annotations.annotation import Annotation, Objects
from rootshift.data.files import File
from rootshift.data.items import NO_SCALE
from rootshift.data.pixels.images import opened_image, orientation_of, upright
from rootshift.errors import UnreadableItem

_NO_OBJECT = frozenset({"background", "_background_", "void", "unlabeled", "unlabelled", "ignore"})
_IGNORED, _WHITE = 255, 0xFFFFFF
_COLOUR = 2**24  # Added to a colour's value, to tell it from a class's number.
_LEAST_SHARE, _LEAST_PIXELS = 2e-4, 16  # Smaller regions are specks, not objects.
_ALL_LABELLED = 0.8


@dataclass(frozen=True)
class LabelMap(Annotation):
    path: str
    file: File
    names: Mapping[str, str]  # By number, as text. It may be empty.

    def objects(self) -> Objects:
        regions, found = self._regions()
        found.sort(key=lambda region: (region[0][1], region[0][0], region[0][3], region[0][2]))
        boxes = dict(found)
        height, width = regions.shape
        return Objects(
            (width, height), np.reshape([*boxes], (-1, 4)).astype(int), [*boxes.values()]
        )

    def foreground(self) -> Flags:
        """Where a class has every pixel, as in a street, the background is what meets the edge."""
        regions = self._regions()[0]
        if (regions > 0).mean() < _ALL_LABELLED:
            return regions > 0
        return ~np.isin(regions, [0, *regions[[0, -1]].flat, *regions[:, [0, -1]].flat])

    def _regions(self) -> tuple[Integers, list[tuple[tuple[int, ...], str]]]:
        """A number from 1 for each region's pixels, and each region's box and class."""
        from scipy import ndimage

        values = self._values()
        regions, found = np.zeros_like(values), list[tuple[tuple[int, ...], str]]()
        for value in np.unique(values).tolist():
            if (name := self._class_of(value)) is None:
                continue
            parts = ndimage.label(values == value, np.ones((3, 3)))[0]
            areas = np.bincount(parts.ravel())
            for part, (rows, columns) in enumerate(ndimage.find_objects(parts), start=1):
                if areas[part] >= max(_LEAST_SHARE * values.size, _LEAST_PIXELS):
                    found.append(((columns.start, rows.start, columns.stop, rows.stop), name))
                    regions[rows, columns][parts[rows, columns] == part] = len(found)
        return regions, found

    def _values(self) -> Integers:
        try:
            with opened_image(self.file, NO_SCALE) as image:
                is_lossy = getattr(image, "format", None) == "JPEG"
                if isinstance(image, Image.Image):
                    is_plain = image.mode in ("L", "P")  # A palette's indices are the classes.
                    pixels = np.atleast_3d(np.asarray(image if is_plain else image.convert("RGB")))
                else:
                    pixels = image.values[..., :3]
                turn = orientation_of(image)
        except UnreadableItem as error:
            raise UnreadableItem(f"its mask {self.path}: {error}") from error
        values = pixels[..., 0].astype(np.int32)
        if pixels.shape[2] == 3 and np.ptp(pixels, axis=2).any() and not is_lossy:
            colours = pixels.astype(np.int32) @ np.int32([2**16, 2**8, 1])
            values = np.where(colours, colours + _COLOUR, 0)
        elif is_lossy:
            values = (pixels.max(axis=2) > _IGNORED // 2).astype(np.int32)
        elif len(self.names) <= 2 and np.isin(values, (0, _IGNORED)).all():  # White on black.
            values //= _IGNORED
        return np.asarray(upright(Image.fromarray(values.astype(np.int32)), turn))

    def _class_of(self, value: int) -> str | None:
        if value >= _COLOUR:
            return f"#{value - _COLOUR:06x}"
        if len(self.names) < 2:
            only = next(iter(self.names.values()), str(value))
            return None if value in (0, _IGNORED) else only
        if str(value) not in self.names and value != _IGNORED:
            raise UnreadableItem(
                f"its mask {self.path} has the value {value}, but only {len(self.names)} classes "
                "are named"
            )
        name = self.names.get(str(value))
        return None if name is None or name.lower() in _NO_OBJECT else name
