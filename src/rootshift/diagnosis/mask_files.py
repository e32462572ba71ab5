"""The user's own object masks."""

from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from rootshift import defaults
from rootshift.aliases import Flags
from rootshift.data.annotations.annotation import Annotation
from rootshift.data.collection import Collection
from rootshift.data.files import DiskFile
from rootshift.data.items import NO_SCALE
from rootshift.data.pixels.images import (
    IMAGE_SUFFIXES,
    Decoded,
    opened_image,
    orientation_of,
    upright,
)
from rootshift.data.pixels.rasters import Raster
from rootshift.errors import RootshiftError, UnreadableItem

_LAYOUT = "put them in source/ and target/ inside it, each under its image's own path"


def find_masks(folder: Path, source: Collection, target: Collection) -> list[Path | None]:
    """A file for each item that has one: the source's items, then the target's."""
    if not folder.is_dir():
        raise RootshiftError(f"{folder}: no such folder of masks")
    sides = []
    for side, collection in (("source", source), ("target", target)):
        candidates = (folder / side, folder / Path(collection.name).name)
        root = next((path for path in candidates if path.is_dir()), folder)
        files = {
            path.relative_to(root).with_suffix("").as_posix(): path
            for path in root.rglob("*")
            if path.suffix.lower() in IMAGE_SUFFIXES
        }
        stems = (str(PurePosixPath(item.name).with_suffix("")) for item in collection.items)
        sides.append([files.get(stem) for stem in stems])
    if not any(sides[0] + sides[1]):
        raise RootshiftError(f"{folder}: holds no mask for these images; {_LAYOUT}")
    if shared := (set(sides[0]) & set(sides[1])) - {None}:
        raise RootshiftError(f"{min(map(str, shared))}: could be either side's mask; {_LAYOUT}")
    return sides[0] + sides[1]


def read_mask(file: Path) -> Flags:
    """True on the object: where the file is opaque, or else where it is not black."""
    try:
        with opened_image(DiskFile(str(file)), NO_SCALE) as image:
            is_lossy = isinstance(image, Image.Image) and image.format == "JPEG"
            mask = Image.fromarray(_object_in(image, is_lossy=is_lossy))
            mask = upright(mask, orientation_of(image))
    except UnreadableItem as error:
        raise RootshiftError(f"{file}: {error}") from error
    return _as_square(mask)


def given_masks(folder: Path | None, source: Collection, target: Collection) -> list[Flags | None]:
    """For each item, the source's first: from its file in `folder`, or else from its annotation."""
    files = find_masks(folder, source, target) if folder else [None] * (len(source) + len(target))
    annotations = [a for side in (source, target) for a in side.annotations or [None] * len(side)]
    return [
        read_mask(file) if file else _from_annotation(annotation)
        for file, annotation in zip(files, annotations, strict=True)
    ]


def _from_annotation(annotation: Annotation | None) -> Flags | None:
    try:
        return _as_square(Image.fromarray(annotation.foreground())) if annotation else None
    except UnreadableItem:
        return None


def _as_square(mask: Image.Image) -> Flags:
    return np.asarray(mask.resize((defaults.SIZE, defaults.SIZE), Image.Resampling.NEAREST))


def _object_in(image: Decoded, *, is_lossy: bool) -> Flags:
    if isinstance(image, Image.Image):  # By what a viewer shows, and not by a palette's indices.
        image = Raster.from_array(np.asarray(image.convert("RGBA")))
    values = image.values
    if image.has_alpha:
        values = values[..., -1:] if values[..., -1].min() == 0 else values[..., :-1]
    strength = values.max(axis=2)
    return strength > (strength.max() / 2 if is_lossy else 0)
