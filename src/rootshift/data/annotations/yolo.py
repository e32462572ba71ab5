"""YOLO's labels: a text file for each image, with a box or a polygon on each line."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rootshift.aliases import Flags
from rootshift.data.annotations.annotation import Size
from rootshift.data.annotations.box_table import BoxTable, annotated, measured_sizes
from rootshift.data.annotations.companions import names_in
from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.errors import RootshiftError

_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}\s*")


def is_yolo(text: str) -> bool:
    return bool(_LINE.fullmatch(text.strip().partition("\n")[0]))


def read_yolo(
    images: Collection,
    files: Sequence[tuple[str, str] | None],
    settings: Mapping[str, Any],
    *,
    min_score: float,
) -> Collection:
    """`files` has the path and the text of each image's labels. Without one, it has no objects."""
    owners, places, classes, scores, shapes = [], [], [], [], []
    names, keypoints = names_in(settings), _keypoint_values(settings, images.name)
    for owner, (path, text) in ((row, file) for row, file in enumerate(files) if file):
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip():
                owners.append(owner)
                places.append(place := f"{path}, line {number}")
                label, values = _parsed(line, names, f"{images.name}: {place}")
                del values[4 : 4 + keypoints]  # A pose's would pass for a polygon.
                scores.append(values.pop() if len(values) % 2 else 1.0)
                classes.append(label)
                shapes.append(values)
    failures: dict[int, str] = {}
    sizes = measured_sizes(images.items, [None] * len(images), failures)
    corners = np.array([*map(_corners, shapes)]).reshape(-1, 4)
    xyxy = corners * np.tile(sizes, 2)[owners]
    outlines = [partial(_drawn, shape) for shape in shapes]
    table = BoxTable(
        np.array(owners, int), xyxy, classes, np.array(scores), places.__getitem__, outlines
    )
    return annotated(images, sizes, table, failures, min_score=min_score)


def _parsed(line: str, names: Mapping[str, str], place: str) -> tuple[str, list[float]]:
    """The class, then a box's centre and size or else a polygon's points, and any score."""
    try:
        index, *values = map(float, line.split())
        if len(values) < 4 or index < 0 or not index.is_integer():
            raise ValueError
    except ValueError:
        raise RootshiftError(
            f"{place}: needs a class's number, then four numbers or more"
        ) from None
    number = str(int(index))
    if names and number not in names:
        known = listed([f"{key} ({name})" for key, name in names.items()])
        raise RootshiftError(f"{place}: has the class {number}, which is not among {known}")
    return names.get(number, number), values


def _keypoint_values(settings: Mapping[str, Any], name: str) -> int:
    try:
        count, each = map(int, settings.get("kpt_shape", (0, 0)))
    except TypeError, ValueError:
        raise RootshiftError(f"{name}: its kpt_shape needs two numbers, as in [17, 3]") from None
    return count * each


def _corners(shape: Sequence[float]) -> tuple[float, ...]:
    if len(shape) > 4:
        return min(shape[::2]), min(shape[1::2]), max(shape[::2]), max(shape[1::2])
    x, y, width, height = shape
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _drawn(shape: Sequence[float], size: Size) -> Flags | None:
    if len(shape) == 4:
        return None
    mask = Image.new("1", size)
    ImageDraw.Draw(mask).polygon((np.reshape(shape, (-1, 2)) * size).ravel().tolist(), 1)
    return np.asarray(mask)
