"""What is recorded of the objects in some annotated images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rootshift.data.annotations.crops import boxes_of, with_objects
from rootshift.data.classes import class_order, match_classes
from rootshift.data.collection import Collection, Skipped
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.sampling import SampledBatch, Sampler

_MOST_CROPS, _CROPS_A_CLASS = 600, (10, 60)
_PREFIX = "census."


@dataclass(frozen=True)
class Census:
    names: tuple[str, ...]
    counts: Tensor  # [images, classes]
    # [images, classes, 4], the mean of each image's objects, and NaN without any: the logarithms
    # of size and of width over height, and the centre. All are in shares of the image. Objects
    # count by their area, or the fragments of a mask would drown the rest.
    geometry: Tensor
    crops: Frames | None  # A sample, with at most one object of a class from each image.
    read: SampledBatch | None = None  # The same sample, unless the census is a saved one.
    skipped: tuple[Skipped, ...] = ()

    @classmethod
    def take(cls, images: Collection, sampler: Sampler, known: tuple[str, ...] = ()) -> Self:
        """The classes that are `known` keep their indices, and any others follow."""
        images, found = with_objects(images)
        match = match_classes(class_order(c for objects in found for c in objects.classes), known)
        names = (*known, *match.unknown)
        index_of = {name: index for index, name in enumerate(names)}
        index_of |= {name: index_of[same] for name, same in match.known_as.items()}
        counts = np.zeros((len(found), len(names)), np.float32)
        areas, sums = np.zeros_like(counts), np.zeros((*counts.shape, 4), np.float32)
        for row, (size, xyxy, classes) in enumerate(found):
            indices = np.array([index_of[name] for name in classes], int)
            sides, centres = xyxy[:, 2:] - xyxy[:, :2], (xyxy[:, 2:] + xyxy[:, :2]) / 2 / size
            logs = np.log(sides / size).mean(axis=1), np.log(sides[:, 0] / sides[:, 1])
            np.add.at(counts[row], indices, 1)
            np.add.at(areas[row], indices, area := sides.prod(axis=1))
            np.add.at(sums[row], indices, area[:, None] * np.column_stack([*logs, centres]))
        read = None
        if counts.any():
            crops = _one_from_each_image(boxes_of(images))
            read = replace(sampler, model=None, classes=names, most=len(crops)).read(crops)
        geometry = torch.from_numpy(sums) / torch.from_numpy(areas)[..., None]
        frames, skipped = (read.frames, read.images.skipped) if read else (None, images.skipped)
        return cls(names, torch.from_numpy(counts), geometry, frames, read, skipped)

    def tensors(self) -> dict[str, Tensor]:
        crops = self.crops._asdict() if self.crops else {}
        named = {"counts": self.counts, "geometry": self.geometry, **crops}
        return {_PREFIX + name: tensor for name, tensor in named.items()}

    @classmethod
    def restore(cls, names: list[str], tensors: dict[str, Tensor]) -> Self:
        counts, geometry = (tensors[_PREFIX + name] for name in ("counts", "geometry"))
        crops = [tensors[key] for name in Frames._fields if (key := _PREFIX + name) in tensors]
        return cls(tuple(names), counts, geometry, Frames(*crops) if crops else None)


def _one_from_each_image(boxes: Collection) -> Collection:
    """So that the objects of a class are independent of each other."""
    most = np.clip(_MOST_CROPS // len(boxes.classes), *_CROPS_A_CLASS)
    chosen: dict[str | None, dict[str | None, int]] = {name: {} for name in boxes.classes}
    for row in np.random.default_rng(0).permutation(len(boxes)).tolist():
        if len(by_image := chosen[boxes.labels[row]]) < most:
            by_image.setdefault(boxes.items[row].burst, row)
    return boxes.select(sorted(row for rows in chosen.values() for row in rows.values()))
