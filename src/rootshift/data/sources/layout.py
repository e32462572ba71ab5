"""Which of a collection's folders are its classes, and which hold something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rootshift.data.classes import listed

_SPLIT = re.compile(r"(train|test|val)(?:ing|id|idation)?|eval|dev", re.IGNORECASE)
_IMAGES = re.compile(r"(jpeg|input|raw)?(images?|imgs?|frames|photos)(tr|ts)?|rgb|leftimg8bit")
_MASKS = re.compile(
    r"masks?|labels?(tr|ts)?|annotations?|anns?|gt(fine|coarse)?|groundtruths?|trimaps"
    r"|seg(mentations?)?(class|object)?"
)

Parts = tuple[str, ...]


class FolderClasses(NamedTuple):
    labels: dict[str, str | None]  # By folder.
    ambiguity: str | None
    empty_classes: list[str]


def read_layout(counts: Mapping[str, int]) -> FolderClasses:
    """From the number of items directly in each folder."""
    parts = {folder: tuple(folder.split("/")[:-1]) for folder in counts}
    filled = Counter({parts[folder]: count for folder, count in counts.items() if count})
    wrapper = _wrapper(filled)
    below = {f: p[len(wrapper) :] if p[: len(wrapper)] == wrapper else () for f, p in parts.items()}
    ambiguity = _ambiguity(below[folder] for folder in counts if counts[folder])
    labels = {f: p[0] if p and not ambiguity else None for f, p in below.items()}
    used = {labels[folder] for folder in counts if counts[folder]}
    return FolderClasses(labels, ambiguity, sorted(filter(None, {*labels.values()} - used)))


def mask_folders(folders: Iterable[str]) -> list[str]:
    """Those like `masks/` that lie beside one like `images/`. Alone, `mask/` may be a class."""
    siblings: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        parts = folder.split("/")[:-1]
        for level, name in enumerate(parts):
            siblings["".join(f"{above}/" for above in parts[:level])].add(name)
    return sorted(
        f"{parent}{name}/"
        for parent, names in siblings.items()
        if any(map(is_images_folder, names))
        for name in names
        if _MASKS.fullmatch(_without_split(name))
    )


def is_images_folder(name: str) -> bool:
    return bool(_IMAGES.fullmatch(_without_split(name)))


def split_in(name: str) -> str | None:
    """The split that a name such as `seg_train` or `Test2017` speaks of."""
    found = next(filter(None, map(_SPLIT.fullmatch, re.split("[^A-Za-z]+", name))), None)
    return found and (found[1] or found[0]).lower()


def _without_split(name: str) -> str:
    words = re.findall("[a-z]+|[0-9]+", name.lower())
    return "".join(word for word in words if not _SPLIT.fullmatch(word) and word != "dir")


def _wrapper(filled: Mapping[Parts, int]) -> Parts:
    """The chain of lone folders above the classes, such as `images` in `images/CLASS/`."""
    wrapper: Parts = ()
    while True:
        depth = len(wrapper)
        inside = {parts[depth:]: count for parts, count in filled.items() if len(parts) > depth}
        names = {parts[0] for parts in inside}
        deeper = sum(count for parts, count in inside.items() if len(parts) > 1)
        if len(names) != 1 or deeper * 2 <= sum(inside.values()):
            return wrapper
        wrapper = (*wrapper, names.pop())


def _ambiguity(folders: Iterable[Parts]) -> str | None:
    """Why the first level of folders may not be the classes, if there is a reason."""
    children: dict[str, set[str]] = defaultdict(set)
    for parts in filter(None, folders):
        children[parts[0]].update(parts[1:2])
    names = sorted(children)
    if _are_splits(children):
        return f"its folders ({listed(names)}) are splits, not classes; give one of them"
    # An unlabelled folder beside the others has no classes to share.
    nested = [inner for inner in children.values() if inner]
    shared = sorted(set.intersection(*nested)) if len(nested) > max(len(names) / 2, 1) else []
    if len(shared) > 1 and not all(map(_SPLIT.fullmatch, shared)):
        return (
            f"the classes could be its folders ({listed(names)}) or the folders inside each "
            f"({listed(shared)}); give one of its folders, or a CSV file of paths and labels"
        )
    return None


def _are_splits(children: Mapping[str, set[str]]) -> bool:
    """`train` may be a vehicle, and `test tube` a class beside it."""
    exact = [name for name in children if _SPLIT.fullmatch(name)]
    # Such as seg_train and seg_test, which differ in nothing else.
    alike = Counter(_without_split(name) for name in children if split_in(name))
    return (
        len(exact) > 1
        or len(exact) == len(children) > 0
        or max(alike.values(), default=0) > max(len(children) / 3, 1)
        or (len(children) <= 3 and any(len(children[name]) > 1 for name in exact))
    )
