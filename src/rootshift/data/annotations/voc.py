"""Pascal VOC's annotations: an XML file for each image."""

from collections.abc import Sequence
from xml.etree import ElementTree

import numpy as np

from rootshift.data.annotations.annotation import Size
from rootshift.data.annotations.box_table import BoxTable, annotated, measured_sizes
from rootshift.data.collection import Collection
from rootshift.errors import RootshiftError

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def is_voc(text: str) -> bool:
    return "<annotation" in text[:500] and "<annotations" not in text[:500]


def read_voc(
    images: Collection, files: Sequence[tuple[str, str] | None], *, min_score: float
) -> Collection:
    """`files` has the path and the text of each image's XML. Without one, it has no objects."""
    owners, places, classes, scores, corners = [], [], [], [], []
    stated: list[Size | None] = [None] * len(files)
    for owner, (path, text) in ((row, file) for row, file in enumerate(files) if file):
        place = path
        try:
            root = ElementTree.fromstring(text.lstrip())
            width, height = (
                int(float(root.findtext(f"size/{s}") or 0)) for s in ("width", "height")
            )
            stated[owner] = (width, height) if width > 0 < height else None
            for number, found in enumerate(root.findall("object"), start=1):
                owners.append(owner)
                places.append(place := f"{path}, object {number}")
                classes.append(_required(found, "name"))
                scores.append(float(found.findtext("score") or found.findtext("confidence") or 1))
                corners.append([float(_required(found, f"bndbox/{edge}")) for edge in _EDGES])
        except (ElementTree.ParseError, ValueError, OverflowError) as error:
            raise RootshiftError(f"{images.name}: {place}: {error}") from error
    failures: dict[int, str] = {}
    sizes = measured_sizes(images.items, stated, failures)
    xyxy = np.reshape(corners, (-1, 4)) - (1, 1, 0, 0)  # VOC counts its pixels from 1.
    table = BoxTable(np.array(owners, int), xyxy, classes, np.array(scores), places.__getitem__)
    return annotated(images, sizes, table, failures, min_score=min_score)


def _required(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise ValueError(f"has no {path}")
    return text
