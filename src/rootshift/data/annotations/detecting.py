"""Finding out whether a folder's images have boxes or masks, and pairing each with its file."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from rootshift.data.annotations.coco import coco_files, read_coco
from rootshift.data.annotations.companions import names_in, settings_in, settings_near, text_of
from rootshift.data.annotations.label_maps import LabelMap
from rootshift.data.annotations.voc import is_voc, read_voc
from rootshift.data.annotations.yolo import is_yolo, read_yolo
from rootshift.data.classes import listed
from rootshift.data.collection import Collection, Skipped
from rootshift.data.files import Reader, suffix_of
from rootshift.data.items import ImageFile
from rootshift.data.open_options import OpenOptions
from rootshift.data.pixels.images import IMAGE_SUFFIXES
from rootshift.data.sources.layout import is_images_folder, mask_folders, split_in
from rootshift.data.sources.trees import Listing, Tree
from rootshift.errors import RootshiftError

_MASK_ENDING = re.compile(r"[_-](masks?|seg(mentation)?|gt|labels?|L)$")
_NOT_LABELS = re.compile(r"(?i)(.*/)?(classes|labels|readme.*|licen[cs]e)\.txt|imagesets/.*")
_SPLITS = ("train", "val", "test")
_FILES_TRIED = 50


def from_annotated_folder(
    name: str, tree: Tree, listing: Listing, options: OpenOptions
) -> Collection | None:
    """None if it has no annotations, or its folders are classes."""
    paths = [
        f + n for f, names in sorted(listing.files.items()) for n in sorted(names) if n[0] != "."
    ]
    masks = tuple(mask_folders(f for f, names in listing.files.items() if names))
    pictures = [path for path in paths if suffix_of(path) in IMAGE_SUFFIXES]
    images = [path for path in pictures if not path.startswith(masks)]
    others = [path for path in paths if suffix_of(path) in (".json", ".txt", ".xml")]
    if not (others or masks) or not all(map(_may_hold_scenes, {*map(posixpath.dirname, images)})):
        return None
    near_top = [p for p in others if re.fullmatch(r"(?i)(annotations?/)?[^/]*\.json", p)]
    if len(found := coco_files(name, tree, near_top[:_FILES_TRIED])) > 1:
        raise RootshiftError(f"{name}: holds several COCO files; give one of {listed(found)}")
    if found:
        beside = tree.within(posixpath.dirname(found[0]))
        return read_coco(name, text_of(name, tree, found[0]), beside, options)
    if not images:
        return _from_labels_folder(name, tree, others, options)
    boxes = _with_boxes(name, tree, images, others, options)
    return boxes or _with_masks(name, tree, images, [p for p in pictures if p.startswith(masks)])


def from_yolo_settings(
    name: str, tree: Tree, file: str, split: str | None, options: OpenOptions
) -> Collection:
    """From a `data.yaml`: the images of one split, or else of all."""
    settings = settings_in(name, tree, file)
    splits = {key: settings[key] for key in _SPLITS if settings.get(key)}
    if not splits or (split and split not in splits):
        raise RootshiftError(f"{name}: needs one of YOLO's splits: {listed([*splits] or _SPLITS)}")
    entries = [
        entry
        for key, value in splits.items()
        if split in (None, key)
        for entry in (value if isinstance(value, list) else [value])
    ]
    found = [_images_at(tree, str(settings.get("path", "")), str(entry), name) for entry in entries]
    images = sorted({path for paths in found for path in paths})
    if not images:
        raise RootshiftError(f"{name}: no images are at {listed([*map(str, entries)])}")
    # As Ultralytics finds them.
    labels = (
        "labels/".join(_without_suffix(path).rsplit("images/", 1)) + ".txt" for path in images
    )
    files = _texts(name, tree, [path if tree.has(path) else None for path in labels])
    return read_yolo(_scenes(name, tree, images), files, settings, min_score=options.min_score)


def _images_at(tree: Tree, root: str, entry: str, name: str) -> list[str]:
    """The file's own `path` is often another machine's, and Roboflow's start with `../`."""
    for path in (posixpath.join(root, entry), entry, entry.removeprefix("../")):
        path = posixpath.normpath(path)
        if suffix_of(path) == ".txt" and tree.has(path):
            lines = filter(None, map(str.strip, text_of(name, tree, path).split("\n")))
            return [posixpath.normpath(posixpath.join(posixpath.dirname(path), n)) for n in lines]
        below = (
            f"{path}/{f}{n}"
            for f, names in tree.within(path).listing().files.items()
            for n in names
            if n[0] != "."
        )
        if images := [file for file in below if suffix_of(file) in IMAGE_SUFFIXES]:
            return images
    return []


def _may_hold_scenes(folder: str) -> bool:
    return all(not part or is_images_folder(part) or split_in(part) for part in folder.split("/"))


def _from_labels_folder(
    name: str, tree: Tree, files: Sequence[str], options: OpenOptions
) -> Collection | None:
    """The folder of the annotations alone, beside that of the images."""
    above, own = tree.within(".."), posixpath.basename(tree.location.rstrip("/"))
    images = [
        f"{top}{folder}{file}"
        for top in sorted(above.listing(1).files)
        if top and is_images_folder(top[:-1])
        for folder, names in sorted(above.within(top).listing().files.items())
        for file in sorted(names)
        if suffix_of(file) in IMAGE_SUFFIXES and file[0] != "."
    ]
    return _with_boxes(name, above, images, [f"{own}/{file}" for file in files], options)


def _with_boxes(
    name: str, tree: Tree, images: Sequence[str], others: Sequence[str], options: OpenOptions
) -> Collection | None:
    formats: dict[str, Callable[[str], bool]] = {".txt": is_yolo, ".xml": is_voc}
    for suffix, is_format in formats.items():
        files = [
            path for path in others if suffix_of(path) == suffix and not _NOT_LABELS.fullmatch(path)
        ]
        paired = _paired(images, files)
        texts = (text_of(name, tree, path) for path in paired if path)
        if not is_format(next(filter(str.strip, texts), "")):
            continue
        scenes, read = _scenes(name, tree, images), _texts(name, tree, paired)
        folders = {posixpath.dirname(path) for path in paired if path}
        strays = sorted(p for p in {*files} - {*paired} if posixpath.dirname(p) in folders)
        scenes = replace(scenes, skipped=tuple(Skipped(p, "has no image", name) for p in strays))
        if suffix == ".xml":
            return read_voc(scenes, read, min_score=options.min_score)
        settings = settings_near(name, tree, posixpath.join(min(folders), ""))
        return read_yolo(scenes, read, settings, min_score=options.min_score)
    return None


def _with_masks(
    name: str, tree: Tree, images: Sequence[str], masks: Sequence[str]
) -> Collection | None:
    paired = _paired(images, masks)
    if 2 * paired.count(None) >= len(images):
        return None
    names = names_in(settings_near(name, tree, ""))
    annotations = tuple(LabelMap(path or "", tree.file(path or ""), names) for path in paired)
    scenes = replace(_scenes(name, tree, images), annotations=annotations)
    return scenes.skipping({row: "has no mask" for row, path in enumerate(paired) if not path})


def _scenes(name: str, tree: Tree, paths: Sequence[str]) -> Collection:
    """Named from the folder that holds them all, so that every format names them alike."""
    folders = zip(*(end(paths).split("/")[:-1] for end in (min, max)), strict=False)
    top = sum(len(first) + 1 for first, _ in takewhile(lambda pair: pair[0] == pair[1], folders))
    return Collection.of(name, (ImageFile(path[top:], tree.file(path)) for path in paths))


def _paired(images: Sequence[str], files: Sequence[str]) -> list[str | None]:
    """The file with each image's name, in its split."""

    def key(path: str) -> tuple[str | None, str]:
        folder, _, stem = _without_suffix(path).rpartition("/")
        return split_in(folder), stem

    by_key = {key(path): path for path in files}
    by_key = {
        (split, _MASK_ENDING.sub("", stem)): p for (split, stem), p in by_key.items()
    } | by_key
    return [by_key.get(key(path)) or by_key.get((None, key(path)[1])) for path in images]


def _texts(name: str, tree: Tree, paths: Sequence[str | None]) -> list[tuple[str, str] | None]:
    with Reader() as reader:
        in_order = sorted(filter(None, paths), key=lambda path: tree.file(path).position)
        texts = {path: text_of(name, tree, path, reader) for path in in_order}
    return [(path, texts[path]) if path else None for path in paths]


def _without_suffix(path: str) -> str:
    return path[: path.rfind(".")]
