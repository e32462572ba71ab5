"""Boxes where an annotated image has no object: what a detector's false ones look like."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from rootshift.data.annotations.box_table import areas
from rootshift.data.annotations.crops import Box, Scene
from rootshift.data.items import Item

_TRIES_AN_IMAGE = 50
_MOST_AN_IMAGE = 3
_MOST_IMAGES = 2000
_MOST_COVERED = 0.1  # Of an empty box's area.


def empty_boxes(items: Sequence[Item], count: int, *, seed: int) -> list[Box]:
    """At most `count`, of the sizes that the objects have, from the first images among `items`."""
    by_scene: dict[Scene, list[Box]] = defaultdict(list)
    for item in items:
        if isinstance(item, Box):
            by_scene[item.scene].append(item)
    # An object that is missing from the items would pass for an empty place.
    complete = (boxes for scene, boxes in by_scene.items() if len(boxes) == scene.boxes)
    random = np.random.default_rng(seed)
    found = (box for boxes in islice(complete, _MOST_IMAGES) for box in _between(boxes, random))
    return list(islice(found, count))


def _between(objects: Sequence[Box], random: np.random.Generator) -> Iterator[Box]:
    scene, taken = objects[0].scene, np.array([box.xyxy for box in objects])
    if scene.size is None:  # It was named in a table, which need not list all of its objects.
        return
    sizes = random.choice(taken[:, 2:] - taken[:, :2], _TRIES_AN_IMAGE)
    starts = random.integers(scene.size - sizes + 1)
    ends = starts + sizes
    shared = np.minimum(ends[:, None], taken[:, 2:]) - np.maximum(starts[:, None], taken[:, :2])
    covered = shared.clip(min=0).prod(axis=2)  # [tries, objects]
    # Nor may it hold much of a small object.
    smaller = np.minimum(sizes.prod(axis=1)[:, None], areas(taken))
    is_empty = (covered / smaller).sum(axis=1) < _MOST_COVERED
    for xyxy in np.hstack([starts, ends])[is_empty][:_MOST_AN_IMAGE].tolist():
        yield replace(Box.of(scene, xyxy), scale=objects[0].scale)
