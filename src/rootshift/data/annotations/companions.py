"""The files that go with a set of annotations: its images, and the names of its classes."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from rootshift.data.collection import Collection
from rootshift.data.files import Reader, failing_as_unreadable
from rootshift.data.items import ImageFile
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.archives import images_folder
from rootshift.data.sources.trees import Tree
from rootshift.data.tabular.finder import Finder, path_text
from rootshift.data.tabular.text_tables import decoded_text
from rootshift.errors import RootshiftError, UnreadableItem

MAX_FILE_BYTES = 2**31
_NAME_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")


def text_of(name: str, tree: Tree, path: str, reader: Reader | None = None) -> str:
    file = tree.file(path)
    try:
        with failing_as_unreadable(), (file.fetch(reader) if reader else file).open() as stream:
            if stream.seek(0, 2) > MAX_FILE_BYTES:
                raise UnreadableItem(f"is over the limit of {MAX_FILE_BYTES:,} bytes")
            stream.seek(0)
            return decoded_text(stream.read())[0]
    except UnreadableItem as error:
        raise RootshiftError(f"{name}: {path}: {error}") from error


def settings_in(name: str, tree: Tree, path: str) -> Mapping[str, Any]:
    """Of a YOLO `data.yaml`. Every value is text, so that a class may be called `no` or `01`."""
    try:
        settings = yaml.load(text_of(name, tree, path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise RootshiftError(f"{name}: is not YAML: {' '.join(str(error).split())}") from error
    return settings if isinstance(settings, dict) else {}


def names_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """By their numbers, as text."""
    names = settings.get("names") or []
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): str(name) for number, name in pairs}


def settings_near(name: str, tree: Tree, folder: str) -> Mapping[str, Any]:
    """From the nearest file of names: in the annotations' `folder`, at the top, or just above."""
    for path in (f"{above}{file}" for above in (folder, "", "../") for file in _NAME_FILES):
        if path.endswith(".yaml") and tree.has(path):
            return settings_in(name, tree, path)
        if tree.has(path):
            lines = text_of(name, tree, path).strip().split("\n")
            return {"names": [line.strip() for line in lines]}
    return {}


def find_images(
    name: str, paths: Sequence[str], beside: Tree, options: OpenOptions
) -> tuple[Collection, dict[int, str]]:
    """With why each missing one is. They lie below the annotations' folder, or its parent."""
    texts, has_root = list(map(path_text, paths)), options.image_root is not None
    if not texts:
        raise RootshiftError(f"{name}: lists no images")
    trees = [beside, beside.within("images"), beside.within("../images")]
    if posixpath.basename(beside.location.rstrip("/")).lower().startswith("annot"):
        trees.append(beside.within(".."))
    trees = [images_folder(options.image_root)] if has_root else trees
    finders = [(tree, Finder(name, tree, is_image_root=has_root)) for tree in trees]
    tests = Finder.are_paths, Finder.are_ids
    fitting = (pair for test in tests for pair in finders if test(pair[1], texts))
    tree, finder = next(fitting, finders[0])
    found, notes = finder.find(texts)
    items = (ImageFile(t, tree.file(path or t)) for t, path in zip(texts, found, strict=True))
    why = "no such file; give the folder of the images with --image-root"
    missing = {row: why for row, path in enumerate(found) if path is None}
    return Collection.of(name, items, notes=tuple(notes)), missing
