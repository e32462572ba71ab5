"""Collections from folders and archives: which files are items, and which are left out."""

import re
from collections import Counter

from rootshift.data.classes import listed
from rootshift.data.collection import Collection, Skipped, check_count
from rootshift.data.files import Reader, suffix_of
from rootshift.data.geometry.mesh_sizes import SHAPE_SUFFIXES
from rootshift.data.items import ImageFile, Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.pixels.images import IMAGE_SUFFIXES, check_is_image
from rootshift.data.pixels.video import VIDEO_SUFFIXES
from rootshift.data.shapes import ViewFolder
from rootshift.data.sources.archives import is_archive
from rootshift.data.sources.file_items import ITEM_SUFFIXES, file_item
from rootshift.data.sources.layout import mask_folders, read_layout
from rootshift.data.sources.trees import Listing, Tree
from rootshift.errors import RootshiftError, UnreadableItem

CONTACT_SHEET = "contact-sheets/shapes.png"

_CLUTTER = re.compile(
    r"\..*|Thumbs\.db|DICOMDIR|(README|LICEN[CS]E)(\.\w+)?"
    r"|.*\.(txt|md|json|jsonl|xml|xmp|csv|tsv|ya?ml|ini|log|mtl|aae|html)",
    re.IGNORECASE,
)
_VIEW = re.compile(r"view[_-]?\d+\.\w+", re.IGNORECASE)
_MOST_PREVIEWS = 4  # For each shape. Any more images beside shapes are items in their own right.

Files = dict[str, list[str]]  # The names in each folder.


def read_folder(name: str, tree: Tree, listing: Listing, options: OpenOptions) -> Collection:
    check_count(name, sum(map(len, listing.files.values())))
    reasons = {path: why for path, why in listing.unreadable.items() if not _is_clutter(path)}
    files = _item_files(tree, listing.files, reasons)
    masks = tuple(mask_folders(folder for folder, names in files.items() if names))
    left_out = {
        "Masks": [f + n for f, names in files.items() if f.startswith(masks) for n in names],
        "Textures and previews of shapes": _beside_shapes(files, listing.files),
        "Live Photo videos": _beside_photos(files),
    }
    dropped = {path for paths in left_out.values() for path in paths}
    by_folder = {
        folder: _items(tree, folder, [n for n in names if folder + n not in dropped], options)
        for folder, names in files.items()
        if not folder.startswith(masks)
    }
    skipped = tuple(Skipped(path, reasons[path], name) for path in sorted(reasons))
    if not any(by_folder.values()):
        example = f" ({skipped[0].path}: {skipped[0].reason})" if skipped else ""
        raise RootshiftError(f"{name}: holds no images or shapes{example}")

    items = sorted((i for found in by_folder.values() for i in found), key=lambda item: item.name)
    folders = [item.name[: item.name.rfind("/") + 1] for item in items]
    empty = {folder: 0 for folder, found in by_folder.items() if not found}
    layout = read_layout(empty | Counter(folders))
    labels = tuple(map(layout.labels.get, folders))
    left_out["Hidden folders"] = sorted(set(listing.hidden))
    notes = [f"{kind} in {name} are left out: {listed(p)}." for kind, p in left_out.items() if p]
    collection = Collection(name, tuple(items), labels, skipped, tuple(notes), layout.ambiguity)
    if layout.empty_classes and collection.is_labelled:
        note = f"Class folders in {name} with nothing to read: {listed(layout.empty_classes)}."
        return collection.noting(note)
    return collection


def _is_clutter(path: str) -> bool:
    return bool(_CLUTTER.fullmatch(path.rpartition("/")[2])) and path != "."


def _item_files(tree: Tree, everything: Files, reasons: dict[str, str]) -> Files:
    """Those with a known suffix, and others that hold an image. The rest get their `reasons`."""
    files: Files = {}
    doubtful = []
    for folder, names in everything.items():
        if f"/{folder}{''.join(names)}".endswith("/" + CONTACT_SHEET):
            continue
        files[folder] = []
        for name in names:
            if suffix_of(name) in ITEM_SUFFIXES and name[0] != ".":
                files[folder].append(name)
            elif is_archive(name) or suffix_of(name) == ".parquet":
                reasons[folder + name] = "a collection of its own; give it by its own path"
            elif not _is_clutter(name):
                doubtful.append((tree.file(folder + name), folder, name))
    with Reader() as reader:
        for file, folder, name in sorted(doubtful, key=lambda entry: entry[0].position):
            try:
                check_is_image(file.fetch(reader))
                files[folder].append(name)
            except UnreadableItem as error:
                reasons[folder + name] = str(error)
    return files


def _items(tree: Tree, folder: str, names: list[str], options: OpenOptions) -> list[Item]:
    """A folder whose files are all named like `view_00.png` is one item."""
    paths = [folder + name for name in sorted(names)]
    are_views = (_VIEW.fullmatch(name) and suffix_of(name) in IMAGE_SUFFIXES for name in names)
    if folder and len(names) > 1 and all(are_views):
        return [ViewFolder(folder[:-1], tuple(ImageFile(p, tree.file(p)) for p in paths))]
    return [file_item(path, tree.file(path), options) for path in paths]


def _beside_shapes(files: Files, everything: Files) -> list[str]:
    """Images in a folder of shapes or one below it, unless the shapes are strays among them."""
    shapes = {f: [n for n in names if suffix_of(n) in SHAPE_SUFFIXES] for f, names in files.items()}
    near: Files = {folder: [] for folder, names in shapes.items() if names}
    for folder, names in files.items() if near else ():
        parent = folder[: folder.rfind("/", 0, -1) + 1]
        home = folder if folder in near else parent
        if home in near:
            near[home] += [folder + n for n in names if suffix_of(n) not in SHAPE_SUFFIXES]
    return sorted(
        path
        for folder, images in near.items()
        if len(images) <= _MOST_PREVIEWS * len(shapes[folder])
        or any(suffix_of(name) == ".mtl" for name in everything[folder])
        for path in images
    )


def _beside_photos(files: Files) -> list[str]:
    """A phone saves a short clip with each photo, under the photo's name."""
    clips = []
    for folder, names in files.items():
        if videos := {name for name in names if suffix_of(name) in VIDEO_SUFFIXES}:
            photos = {name.rpartition(".")[0] for name in names if name not in videos}
            stills = (name for name in videos if name.rpartition(".")[0] in photos)
            clips += [folder + name for name in stills if suffix_of(name) == ".mov"]
    return sorted(clips)
