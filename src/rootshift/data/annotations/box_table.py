"""From the boxes that any format lists to images with their annotations. All checks are here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rootshift.aliases import Floats, Integers
from rootshift.data.annotations.annotation import BoxAnnotation, Objects, Outline, Size
from rootshift.data.collection import Collection, Skipped, check_count
from rootshift.data.files import Reader
from rootshift.data.items import ImageFile, Item
from rootshift.data.pixels.images import upright_size
from rootshift.errors import RootshiftError, UnreadableItem

_LEAST_INSIDE = 0.5  # Detectors and drawing tools overshoot the edge, and such a box is clipped.


@dataclass(frozen=True)
class BoxTable:
    """Each array has a row for each box."""

    images: Integers  # Rows of the collection.
    xyxy: Floats  # In pixels.
    classes: Sequence[str]
    scores: Floats  # A detector's, or else 1.
    place: Callable[[int], str]  # Where a row stands in its file.
    outlines: Sequence[Outline] | None = None


def annotated(
    images: Collection,
    sizes: Sequence[Size],
    table: BoxTable,
    failures: Mapping[int, str],
    *,
    min_score: float,
) -> Collection:
    """`failures` say why some of the images cannot be used."""
    check_count(images.name, len(table.images))
    limits = np.tile(np.array(sizes, float).reshape(-1, 2), 2)[table.images]
    given = np.nan_to_num(np.reshape(table.xyxy, (-1, 4)), nan=-1, posinf=-1, neginf=-1)
    inside = given.clip(0, limits)
    xyxy = inside.round(2).round().astype(np.int32)  # Twice, so that the formats agree on halves.
    is_wanted = (table.scores >= min_score) & ~np.isin(table.images, [*failures])
    is_sound = (areas(inside) >= _LEAST_INSIDE * areas(given)) & (areas(xyxy) > 0)
    skipped = []
    for row in np.flatnonzero(is_wanted & ~is_sound).tolist():
        image, box = table.images[row], ", ".join(f"{edge:g}" for edge in given[row])
        fault = "is empty" if areas(given[row]) < 1 else "lies outside its {} x {} image"
        reason = f"the box {box} {fault.format(*sizes[image])} ({table.place(row)})"
        skipped.append(Skipped(images.items[image].name, reason, images.name))
    if 2 * len(skipped) > is_wanted.sum():
        raise RootshiftError(f"{images.name}: most boxes cannot be used: {skipped[0].reason}")

    rows = np.flatnonzero(is_wanted & is_sound)
    keys = np.column_stack([table.images[rows], xyxy[rows][:, [1, 0, 3, 2]]])
    order = np.lexsort([-table.scores[rows], *keys.T[::-1]])
    is_repeat = np.diff(keys[order], axis=0, prepend=-1).any(axis=1) == 0
    rows = rows[order[~is_repeat]]
    xyxy, classes = xyxy[rows], [table.classes[row] for row in rows.tolist()]
    outlines = table.outlines and [table.outlines[row] for row in rows.tolist()]
    spans = pairwise(np.searchsorted(table.images[rows], np.arange(len(images) + 1)).tolist())
    annotations = tuple(
        BoxAnnotation(Objects(size, xyxy[a:b], classes[a:b]), outlines and outlines[a:b])
        for size, (a, b) in zip(sizes, spans, strict=True)
    )
    counts = {
        f"score under {min_score:g} (see --min-score)": int((table.scores < min_score).sum()),
        "repeat another box": int(is_repeat.sum()),
    }
    notes = (f"Left out {n:,} boxes of {images.name} that {why}." for why, n in counts.items() if n)
    whole = replace(images.without_labels(), annotations=annotations).noting(*notes)
    return replace(whole.skipping(failures), skipped_boxes=tuple(skipped))


def measured_sizes(
    items: Sequence[Item], stated: Sequence[Size | None], failures: dict[int, str]
) -> list[Size]:
    """Where no size is stated, the image's header is read. What fails is added to `failures`."""
    sizes = [size or (1, 1) for size in stated]
    unknown = [row for row, size in enumerate(stated) if not size and row not in failures]
    with Reader() as reader:
        for row in sorted(unknown, key=lambda row: items[row].position):
            try:
                if not isinstance(item := items[row].fetch(reader), ImageFile):
                    raise UnreadableItem("is not an image")
                sizes[row] = upright_size(item.file)
            except UnreadableItem as error:
                failures[row] = str(error)
    return sizes


def areas(xyxy: Floats | Integers) -> Floats:
    return (xyxy[..., 2:] - xyxy[..., :2]).clip(0).prod(axis=-1, dtype=float)
