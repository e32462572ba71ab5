"""The objects in one image, whatever format they came in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rootshift.aliases import Flags, Integers

Size = tuple[int, int]  # Width and height.
Outline = Callable[
    [Size], Flags | None
]  # Draws an object's mask, `[height, width]`, if it has one.


class Objects(NamedTuple):
    size: Size  # Of the upright image.
    xyxy: Integers  # [objects, 4], in pixels. The right and bottom edges lie outside the box.
    classes: Sequence[str]


class Annotation(ABC):
    __slots__ = ()

    @abstractmethod
    def objects(self) -> Objects:
        """From the top down. Raises `UnreadableItem`."""

    @abstractmethod
    def foreground(self) -> Flags:
        """`[height, width]`, true on the objects. Raises `UnreadableItem`."""


@dataclass(slots=True)
class BoxAnnotation(Annotation):
    boxes: Objects
    outlines: Sequence[Outline] | None = None

    def objects(self) -> Objects:
        return self.boxes

    def foreground(self) -> Flags:
        size, xyxy, _ = self.boxes
        mask = np.zeros(size[::-1], bool)
        for row, (left, top, right, bottom) in enumerate(xyxy):
            if self.outlines is not None and (drawn := self.outlines[row](size)) is not None:
                mask |= drawn
            else:
                mask[top:bottom, left:right] = True
        return mask
