"""An index on disk: a gallery's vectors and names, with the model that embeds a query."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from rootshift.adaptation.models.model import Model, embed
from rootshift.adaptation.models.storage import load_model, write_model
from rootshift.cache import Cache
from rootshift.data.collection import Collection, Skipped
from rootshift.data.items import NO_SCALE, ImageItem, Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.sources.paths import reopen_items
from rootshift.defaults import UpAxis
from rootshift.errors import RootshiftError
from rootshift.outputs import read_description
from rootshift.results import Result
from rootshift.retrieval.vectors import VectorStore

FORMAT = 3
DESCRIPTION = "index.json"
_ENTRIES = "items.jsonl"
_MODEL = "model"


class Entry(NamedTuple):
    path: str  # Relative to the gallery that it came with.
    label: str | None
    location: str | None  # The absolute path, to show it and to know it again.
    up: UpAxis | None  # A shape's up axis.


@dataclass(frozen=True)
class Match:
    path: str
    label: str | None
    distance: float
    entry: Entry = field(repr=False)
    key: int = field(repr=False)


@dataclass(frozen=True)
class QueryResult:
    query: str
    matches: tuple[Match, ...]


@dataclass(frozen=True)
class Search(Result):
    results: tuple[QueryResult, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        matches, queries = len(self.results[0].matches), len(self.results)
        return f"The {matches} nearest items for {queries:,} quer{'y' if queries == 1 else 'ies'}."

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"query": result.query, "rank": rank, "path": m.path, "label": m.label}
            | {"distance": m.distance}
            for result in self.results
            for rank, m in enumerate(result.matches, start=1)
        ]


@dataclass(frozen=True)
class Indexing(Result):
    index: str
    count: int
    added: int
    removed: int
    exact: bool
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        return (
            f"{self.index} holds {self.count:,} items ({self.added:,} added, {self.removed:,} "
            f"removed) and is searched {'exactly' if self.exact else 'approximately'}."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [{"count": self.count, "added": self.added, "removed": self.removed}]


def gallery_items(entries: Sequence[Entry], model: Model) -> list[Item | None]:
    """The entries' items, to show them. None for one that has gone."""
    cache, scale = Cache(), model.scales.get("source", NO_SCALE)
    reopened = reopen_items((e.location, OpenOptions(up=e.up, cache=cache)) for e in entries)
    return [replace(i, scale=scale) if isinstance(i, ImageItem) else i for i in reopened]


class Index:
    """A vector's key is its entry's line number. Lines are parsed only when they are needed.

    They hold each location relative to `folder`, so an index can move with its gallery.
    """

    def __init__(self, folder: Path, model: Model, store: VectorStore, lines: list[bytes]) -> None:
        self._folder, self.model, self.store, self._lines = folder.resolve(), model, store, lines

    @classmethod
    def empty(cls, folder: Path, model: Model) -> Self:
        width = embed(model.head, torch.ones(1, model.feature_width), "source").shape[1]
        return cls(folder, model, VectorStore.create(width), [])

    @classmethod
    def open(cls, folder: Path, *, module: nn.Module | None = None, writable: bool = False) -> Self:
        description = read_description(folder, DESCRIPTION, kind="index", newest_format=FORMAT)
        try:
            entries = (folder / _ENTRIES).read_bytes()
        except OSError as error:
            raise RootshiftError(f"{folder}: the index is damaged: {error}") from error
        if zlib.crc32(entries) != description.get("items_crc32"):
            raise RootshiftError(f"{folder}: the index is damaged: {_ENTRIES} has changed")
        store = VectorStore.open(folder, writable=writable)
        index = cls(folder, load_model(folder / _MODEL, module=module), store, entries.splitlines())
        if writable and description["format"] == 1:  # Its locations are absolute.
            for key, entry in index._entries():
                index._lines[key] = index._line(entry)
        return index

    def write(self, folder: Path) -> None:
        """Write into a folder that `staged_folder` gave."""
        (folder / _MODEL).mkdir()
        write_model(self.model, folder / _MODEL)
        self.store.save(folder)
        entries = b"".join(line + b"\n" for line in self._lines)
        (folder / _ENTRIES).write_bytes(entries)
        description = {
            "format": FORMAT,
            "count": len(self.store),
            "items_crc32": zlib.crc32(entries),
        }
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))

    def add(self, gallery: Collection, embedding: Tensor) -> None:
        """Add items. A file that is here already gives way to its new state."""
        entries = [
            Entry(item.name, label, item.location(), getattr(item, "up", None))
            for item, label in zip(gallery.items, gallery.labels, strict=True)
        ]
        locations = {entry.location for entry in entries} - {None}
        self._drop([key for key, entry in self._entries() if entry.location in locations])
        self.store.add(np.arange(len(entries)) + len(self._lines), embedding)
        self._lines += map(self._line, entries)

    def remove(self, paths: Iterable[str]) -> int:
        """Remove items by the path that `search` shows, or by where their file is."""
        keys_of: dict[str | None, set[int]] = {}
        for key, entry in self._entries():
            for name in (entry.path, entry.location):
                keys_of.setdefault(name, set()).add(key)
        leaving: set[int] = set()
        for path in paths:
            keys = keys_of.get(path) or keys_of.get(os.path.abspath(path))  # noqa: PTH100
            if not keys:
                raise RootshiftError(f"{path}: is not in the index")
            if len({self._entry(key).location for key in keys}) > 1:
                raise RootshiftError(f"{path}: names {len(keys)} items; give the file's full path")
            leaving |= keys
        self._drop(sorted(leaving))
        return len(leaving)

    def search(self, queries: Collection, embedding: Tensor, k: int) -> Search:
        results = []
        for item, keys, distances in zip(
            queries.items, *self.store.search(embedding, k), strict=True
        ):
            matches = tuple(
                Match(entry.path, entry.label, distance, entry, key)
                for entry, distance, key in zip(
                    map(self._entry, keys), distances.tolist(), keys.tolist(), strict=True
                )
            )
            results.append(QueryResult(item.name, matches))
        return Search(tuple(results), queries.skipped, queries.notes)

    def item_at(self, key: str) -> Item | None:
        """None if no entry has this key, or its file has gone."""
        if not (re.fullmatch("[0-9]{1,12}", key) and any(self._lines[int(key) : int(key) + 1])):
            return None
        return gallery_items([self._entry(int(key))], self.model)[0]

    def _entry(self, key: int) -> Entry:
        path, label, location, up = json.loads(self._lines[key])
        return Entry(path, label, location and os.path.normpath(self._folder / location), up)

    def _line(self, entry: Entry) -> bytes:
        location = entry.location and os.path.relpath(entry.location, self._folder)
        return json.dumps(entry._replace(location=location)).encode()

    def _entries(self) -> Iterable[tuple[int, Entry]]:
        return ((key, self._entry(key)) for key, line in enumerate(self._lines) if line)

    def _drop(self, keys: list[int]) -> None:
        self.store.remove(np.array(keys, np.int64))
        for key in keys:
            self._lines[key] = b""
