"""Collections from folders: which files are items, and which folders are classes."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from rootshift.data.classes import listed
from rootshift.data.collection import Collection, Skipped
from rootshift.data.images import IMAGE_SUFFIXES, opened_image
from rootshift.data.items import ImageFile, Item
from rootshift.data.mesh_sizes import SHAPE_SUFFIXES
from rootshift.data.shapes import ShapeFile, ViewFolder
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.outputs import MANIFEST

CONTACT_SHEETS = "contact-sheets"

_CLUTTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Thumbs\.db|(README|LICEN[CS]E)(\.\w+)?"
    r"|.*\.(txt|md|json|jsonl|xml|xmp|csv|tsv|ya?ml|ini|log|mtl|aae|html)",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?", re.IGNORECASE)
_VIEW = re.compile(r"view[_-]?\d+", re.IGNORECASE)

ItemFromFile = Callable[[str, Path], Item]


def read_folder(root: Path, item_from_file: ItemFromFile) -> Collection:
    items, skipped = [], []
    for name, path in sorted(_walk(root)):
        try:
            if not path.is_file():
                raise UnreadableItem("a broken link, an unreadable folder or a special file")
            if path.suffix.lower() not in IMAGE_SUFFIXES | SHAPE_SUFFIXES:
                with opened_image(path):
                    pass
            items.append(item_from_file(name, path))
        except UnreadableItem as error:
            skipped.append(Skipped(name, str(error), str(root)))
    items, notes = _one_kind(_gather_views(items), root)
    if not items:
        example = f" ({skipped[0].path}: {skipped[0].reason})" if skipped else ""
        raise RootshiftError(f"{root}: holds no images or shapes{example}")

    folders = [PurePosixPath(item.name).parts[:-1] for item in items]
    wrapper = _wrapper(folders)
    depth = len(wrapper)
    below = [parts[depth:] if parts[:depth] == wrapper else () for parts in folders]
    ambiguity = _ambiguity(below)
    labels = tuple(parts[0] if parts and not ambiguity else None for parts in below)
    if not ambiguity and (empty := _empty_classes(root.joinpath(*wrapper), set(labels))):
        notes.append(f"Class folders in {root} with nothing to read: {listed(empty)}.")
    return Collection(str(root), tuple(items), labels, tuple(skipped), tuple(notes), ambiguity)


def _walk(root: Path) -> Iterator[tuple[str, Path]]:
    """Name and path of everything but clutter and folders. Each folder is entered once."""
    pending, seen = deque([("", root)]), set()
    while pending:
        prefix, folder = pending.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            yield prefix or ".", folder
            continue
        for entry in entries:
            path = folder / entry.name
            if _CLUTTER.fullmatch(entry.name):
                continue
            if not os.path.isdir(entry):  # noqa: PTH112 - False for a link that loops.
                yield prefix + entry.name, path
            elif entry.is_symlink():
                # Links wait, so that a folder goes by its own name where it has one, and one
                # that leads back above the collection does not pull in its neighbours.
                if not real.is_relative_to(path.resolve()):
                    pending.append((f"{prefix}{entry.name}/", path))
            elif not _is_result(path):
                pending.appendleft((f"{prefix}{entry.name}/", path))


def _is_result(folder: Path) -> bool:
    return os.path.lexists(folder / MANIFEST) or folder.name == CONTACT_SHEETS


def _gather_views(items: list[Item]) -> list[Item]:
    """Make one item of each folder whose files are all named like `view_00.png`."""
    by_folder: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        by_folder[item.name.rpartition("/")[0]].append(item)
    gathered: list[Item] = []
    for folder, members in by_folder.items():
        views = [
            item
            for item in members
            if isinstance(item, ImageFile) and _VIEW.fullmatch(item.path.stem)
        ]
        if folder and len(views) == len(members) > 1:
            gathered.append(ViewFolder(folder, tuple(views)))
        else:
            gathered.extend(members)
    return sorted(gathered, key=lambda item: item.name)


def _one_kind(items: list[Item], root: Path) -> tuple[list[Item], list[str]]:
    """Leave out the textures and previews that sit beside or below shapes."""
    shape_folders = {item.path.parent for item in items if isinstance(item, ShapeFile)}
    kept = [
        item
        for item in items
        if not (isinstance(item, ImageFile) and shape_folders & set(item.path.parents[:2]))
    ]
    if len(kept) == len(items):
        return items, []
    return kept, [f"{len(items) - len(kept)} images beside the shapes in {root} are left out."]


def _wrapper(folders: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The chain of lone folders above the classes, such as `images` in `images/CLASS/`."""
    wrapper: tuple[str, ...] = ()
    while True:
        depth = len(wrapper)
        inside = [parts[depth:] for parts in folders if len(parts) > depth]
        names = {parts[0] for parts in inside}
        if len(names) != 1 or sum(len(parts) > 1 for parts in inside) * 2 <= len(inside):
            return wrapper
        wrapper = (*wrapper, names.pop())


def _ambiguity(folders: Sequence[tuple[str, ...]]) -> str | None:
    """Why the first level of folders may not be the classes, if there is a reason."""
    children: dict[str, set[str]] = defaultdict(set)
    for parts in filter(None, folders):
        children[parts[0]].update(parts[1:2])
    names = sorted(children)
    if names and all(_SPLIT.fullmatch(name) for name in names):
        return f"its folders ({listed(names)}) are splits, not classes; give one of them"
    shared = sorted(set.intersection(*children.values())) if len(names) > 1 else []
    if len(shared) > 1 and not all(_SPLIT.fullmatch(name) for name in shared):
        return (
            f"the classes could be its folders ({listed(names)}) or the folders inside each "
            f"({listed(shared)}); give one of its folders, or a CSV file of paths and labels"
        )
    return None


def _empty_classes(folder: Path, labels: set[str | None]) -> list[str]:
    return sorted(
        entry.name
        for entry in os.scandir(folder)
        if entry.is_dir(follow_symlinks=False)
        and entry.name not in labels
        and not _CLUTTER.fullmatch(entry.name)
        and not _is_result(Path(entry))
    )
