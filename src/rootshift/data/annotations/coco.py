"""COCO's JSON: a whole data set, or a detector's list of results."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from rootshift.aliases import Flags
from rootshift.data.annotations.annotation import Size
from rootshift.data.annotations.box_table import BoxTable, annotated, measured_sizes
from rootshift.data.annotations.companions import find_images, text_of
from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.data.files import failing_as_unreadable, suffix_of
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.trees import Tree
from rootshift.errors import RootshiftError

Id = int | str
_DATA_SET = re.compile(r'\s*\{(?=.*?"images"\s*:\s*\[)(?=.*?"categories"\s*:\s*\[)', re.DOTALL)
_RESULTS = re.compile(r'\s*\[\s*\{(?=.{0,9999}?"bbox")(?=.{0,9999}?"image_id")', re.DOTALL)


class CocoImage(msgspec.Struct):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class CocoCategory(msgspec.Struct):
    id: Id
    name: str | int


class CocoObject(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    score: float = 1.0
    iscrowd: int | bool = 0
    file_name: str | None = None
    segmentation: msgspec.Raw = msgspec.Raw()  # Parsed only if its mask is needed.

    def __call__(self, size: Size) -> Flags | None:
        """Its mask, from polygons or run lengths."""
        from pycocotools import mask as coco_masks

        with failing_as_unreadable():
            shape = msgspec.json.decode(self.segmentation) if self.segmentation else None
            if isinstance(shape, list):
                shape = [polygon for polygon in shape if len(polygon) >= 6]
                shape = shape and coco_masks.merge(coco_masks.frPyObjects(shape, *size[::-1]))
            elif shape and tuple(shape["size"]) != size[::-1]:
                raise ValueError("a mask is not the size of its image")
            elif shape and isinstance(shape["counts"], list):
                shape = coco_masks.frPyObjects(shape, *size[::-1])
            return coco_masks.decode(shape).astype(bool) if shape else None


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoObject] = []


def is_coco(text: str) -> bool:
    return bool(_DATA_SET.match(text) or _RESULTS.match(text))


def coco_files(name: str, tree: Tree, paths: Sequence[str]) -> list[str]:
    """Those of `paths` that hold a whole data set."""
    return [p for p in paths if suffix_of(p) == ".json" and _DATA_SET.match(text_of(name, tree, p))]


def read_coco(name: str, text: str, tree: Tree, options: OpenOptions) -> Collection:
    """`tree` is the folder of the file."""
    if _DATA_SET.match(text):
        data, where = _decoded(name, text, CocoFile), "annotations"
    else:
        data, where = _around_results(name, _decoded(name, text, list[CocoObject]), tree), "result"
    # In the order of their names, as in the other formats, so that all give the same samples.
    places = {image.id: row for row, image in enumerate(data.images)}
    if len(places) < len(data.images):
        raise RootshiftError(f"{name}: two of its images have the same id")
    data.images.sort(key=lambda image: image.file_name)
    images, failures = find_images(name, [image.file_name for image in data.images], tree, options)
    failures = {
        row: f"{why} (images[{places[data.images[row].id]}])" for row, why in failures.items()
    }
    stated = [i.width and i.height and (round(i.width), round(i.height)) for i in data.images]
    sizes = measured_sizes(images.items, [size or None for size in stated], failures)

    def place(row: int) -> str:
        return f"{where}[{row}]"

    def looked_up(field: str, known: Mapping[Id, Any]) -> list[Any]:
        known = {**{str(key): value for key, value in known.items()}, **known}
        keys = [getattr(found, field) for found in data.annotations]
        try:
            return [known[key if key in known else str(key)] for key in keys]
        except KeyError as error:
            row = [*map(str, keys)].index(error.args[0])
            raise RootshiftError(
                f"{name}, {place(row)}: its {field}, {keys[row]}, is not among "
                f"{listed([*dict.fromkeys(map(str, known))])}"
            ) from None

    rows = {image.id: row for row, image in enumerate(data.images)}
    owners = np.array(looked_up("image_id", rows), int)
    if odd := [row for row, found in enumerate(data.annotations) if len(found.bbox or "xywh") != 4]:
        raise RootshiftError(f"{name}, {place(odd[0])}: its bbox needs four numbers")
    xywh = np.array(
        [
            found.bbox or _around(found(sizes[owner]))
            for found, owner in zip(data.annotations, owners.tolist(), strict=True)
        ]
    ).reshape(-1, 4)
    table = BoxTable(
        owners,
        np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]),
        looked_up("category_id", {c.id: str(c.name).strip() or str(c.id) for c in data.categories}),
        np.array([found.score for found in data.annotations]),
        place,
        data.annotations,
    )
    return annotated(images, sizes, table, failures, min_score=options.min_score)


def _decoded(name: str, text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.MsgspecError as error:
        raise RootshiftError(f"{name}: is not a COCO file that can be read: {error}") from error


def _around_results(name: str, results: list[CocoObject], tree: Tree) -> CocoFile:
    """A list of results has only ids. A COCO file beside it, or file names, give them meaning."""
    beside = coco_files(name, tree, sorted(tree.listing(0).files[""]))
    if len(beside) == 1:
        known = _decoded(beside[0], text_of(beside[0], tree, beside[0]), CocoFile)
        return msgspec.structs.replace(known, annotations=results)
    files = {found.image_id: found.file_name or str(found.image_id) for found in results}
    ids = sorted({found.category_id for found in results}, key=str)
    return CocoFile(
        [*map(CocoImage, files, files.values(), strict=True)],
        [CocoCategory(i, i) for i in ids],
        results,
    )


def _around(mask: Flags | None) -> tuple[float, ...]:
    if mask is None or not mask.any():
        return 0, 0, 0, 0
    rows, columns = mask.nonzero()
    return tuple(map(int, (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)))
