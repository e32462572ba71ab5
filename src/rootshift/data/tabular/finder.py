"""Finding the files that a table names: by their paths, or by ids in the folders around it."""

import math
import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rootshift.data.classes import folded, label_text, listed
from rootshift.data.files import suffix_of
from rootshift.data.sources.file_items import ITEM_SUFFIXES
from rootshift.data.sources.layout import mask_folders, split_in
from rootshift.data.sources.trees import Tree
from rootshift.errors import RootshiftError

_CELLS_TRIED = 40
_SEARCH_DEPTH = 3  # Beside a table, which may lie at the top of a large disk.


def path_text(cell: Any) -> str:
    text = cell if isinstance(cell, str) else label_text(cell) or ""
    return text.replace("\\", "/").removeprefix("./")


class Finder:
    def __init__(self, table_name: str, tree: Tree, *, is_image_root: bool) -> None:
        self._table_name, self._tree = table_name, tree
        self._depth = math.inf if is_image_root else _SEARCH_DEPTH
        self._above = os.path.normpath(tree.location).replace(os.sep, "/") + "/"

    def are_paths(self, cells: Sequence[Any]) -> bool:
        """Whether most lead straight to a file."""
        sample = _sample(cells)
        return 2 * sum(self._tree.has(t) or bool(self._respelled(t)) for t in sample) >= len(sample)

    def are_ids(self, cells: Sequence[Any]) -> bool:
        """Whether most are the name of a file somewhere below, with or without its suffix."""
        sample = _sample(cells)
        return 2 * sum(bool(self._candidates(text)) for text in sample) >= len(sample)

    def find(self, texts: Sequence[str]) -> tuple[list[str | None], list[str]]:
        """The path of each that exists, and notes."""
        if self.are_paths(texts) or not self.are_ids(texts):
            return [text if self._tree.has(text) else self._respelled(text) for text in texts], []
        candidates = [self._candidates(text) for text in texts]
        if max(map(len, candidates)) > 1:
            candidates = self._in_one_folder(candidates)
        for text, found in zip(texts, candidates, strict=True):
            if len(found) > 1:
                raise RootshiftError(
                    f"{self._table_name}: {text} could be {' or '.join(found[:2])}; give the "
                    "folder of its images with --image-root, or write whole paths"
                )
        paths = [found[0] if found else None for found in candidates]
        folders = sorted({path.rpartition("/")[0] for path in paths if path} - {""})
        note = f"The images of {self._table_name} were found in: {listed(folders)}."
        return paths, [note] if folders else []

    def _respelled(self, text: str) -> str | None:
        """macOS lists accents decomposed, and pasted text has no-break spaces."""
        plain = text.replace("\N{NO-BREAK SPACE}", " ")
        spellings = {unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)}
        return next(filter(self._tree.has, spellings - {text}), None)

    def _candidates(self, text: str) -> list[str]:
        folder, slash, name = text.rpartition("/")
        stem = name[: name.rfind(".")] if suffix_of(name) in ITEM_SUFFIXES else name
        if slash:
            found = self._by_folder_and_stem.get((folder.rpartition("/")[2], stem), [])
            found = [path for path in found if self._is_in(path, folder)]
            # An absolute path from another machine, to a file that now lies right here.
            found = found or [n for n in [name] if _is_absolute(text) and self._tree.has(n)]
        else:
            found = self._by_stem.get(folded(stem), [])
        if stem == name and len(found) < 2:
            return found
        if stem != name:
            found = [path for path in found if suffix_of(path) == suffix_of(name)]
        return [path for path in found if name in (_name_of(path), _stem_of(path))] or found

    def _is_in(self, path: str, folder: str) -> bool:
        """A table's `folder` may start above here, or be an absolute one from another machine."""
        inner = path[: path.rfind("/") + 1]
        is_moved = _is_absolute(folder) and f"{folder}/".endswith("/" + inner)
        return is_moved or (self._above + inner).endswith(f"/{folder}/")

    @cached_property
    def _paths(self) -> list[str]:
        files = self._tree.listing(self._depth).files
        masks = tuple(mask_folders(files))
        return [
            folder + name
            for folder in sorted(files)
            if not folder.startswith(masks)
            for name in files[folder]
            if suffix_of(name) in ITEM_SUFFIXES and name[0] != "."
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """Folded, since a spreadsheet may have changed an id's case or its zeros."""
        paths = defaultdict(list)
        for path in self._paths:
            paths[folded(_stem_of(path))].append(path)
        return paths

    @cached_property
    def _by_folder_and_stem(self) -> dict[tuple[str, str], list[str]]:
        paths = defaultdict(list)
        for path in self._paths:
            paths[(self._above + path).rsplit("/", 2)[-2], _stem_of(path)].append(path)
        return paths

    def _in_one_folder(self, candidates: list[list[str]]) -> list[list[str]]:
        """Keep to the folders of the table's own split, or else to the only one with every file."""
        split = split_in(posixpath.basename(path_text(self._table_name)))
        in_split = [
            [path for path in found if split and split_in(posixpath.dirname(path)) == split]
            for found in candidates
        ]
        found_rows = sum(map(bool, candidates))
        if 2 * sum(map(bool, in_split)) > found_rows:
            return in_split
        counts = Counter(f for found in candidates for f in {*map(posixpath.dirname, found)})
        whole = [folder for folder, count in counts.items() if count == found_rows]
        if len(whole) != 1:
            return candidates
        return [[p for p in found if posixpath.dirname(p) == whole[0]] for found in candidates]


def _name_of(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def _stem_of(path: str) -> str:
    return path[path.rfind("/") + 1 : path.rfind(".")]


def _is_absolute(text: str) -> bool:
    return text.startswith("/") or text[1:3] == ":/"


def _sample(cells: Sequence[Any]) -> list[str]:
    return [path_text(cell) for cell in cells[:: len(cells) // _CELLS_TRIED + 1]]
