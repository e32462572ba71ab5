"""Where an item's bytes are: on disk, in memory, or inside a larger file."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

from rootshift.errors import RootshiftError, UnreadableItem

# Sorting by this puts the entries of each store in the order in which they are quickest to read.
Position = tuple[str | int, ...]


class Store(ABC):
    """Many entries behind one handle: an archive, a parquet file, a video or a Dataset."""

    @abstractmethod
    def opened(self, reader: Reader) -> AbstractContextManager[Callable[[int], Any]]:
        """A function from a key to its entry. Rising keys take a single pass over the store."""


class Reader:
    """Keeps the last store of each kind open, for one thread. A video may lie in an archive."""

    def __init__(self) -> None:
        self._open: dict[type, tuple[Store, Callable[[int], Any], ExitStack]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _store, _entry_at, handles in self._open.values():
            handles.close()

    def entry(self, store: Store, key: int) -> Any:
        """Raises `UnreadableItem`."""
        kind = type(store)
        with failing_as_unreadable():
            if kind in self._open and self._open[kind][0] is not store:
                self._open.pop(kind)[2].close()
            if kind not in self._open:
                handles = ExitStack()
                self._open[kind] = store, handles.enter_context(store.opened(self)), handles
            return self._open[kind][1](key)


class File(ABC):
    __slots__ = ()

    @abstractmethod
    def open(self) -> BinaryIO: ...

    @abstractmethod
    def location(self) -> str | None:
        """An absolute path, which may lead into an archive. None for bytes from the caller."""

    @property
    def position(self) -> Position:
        return ()

    @property
    def held_bytes(self) -> int:
        return 0

    def fetch(self, reader: Reader) -> File:
        """The same file in a form that any thread or process can open quickly."""
        return self

    def digest(self) -> str:
        with failing_as_unreadable(), self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


@dataclass(slots=True)
class DiskFile(File):
    path: str  # Absolute. Not a `Path`, which takes longer to make than the file takes to list.

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    def location(self) -> str:
        return os.path.abspath(self.path)  # Links stay as the user knows them.


@dataclass(slots=True)
class HeldFile(File):
    content: bytes

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)

    def location(self) -> None:
        return None

    @property
    def held_bytes(self) -> int:
        return len(self.content)


@dataclass(slots=True)
class StoredFile(File):
    store: Store  # Its entries are bytes.
    key: int
    store_location: str
    inner: str  # What follows the store's location in this file's.

    def open(self) -> BinaryIO:
        with Reader() as reader:
            return self.fetch(reader).open()

    def location(self) -> str:
        return self.store_location + self.inner

    @property
    def position(self) -> Position:
        return self.store_location, self.key

    def fetch(self, reader: Reader) -> HeldFile:
        return HeldFile(reader.entry(self.store, self.key))


def suffix_of(name: str) -> str:
    """In lower case, with its dot."""
    return name[name.rfind(".") :].lower() if "." in name else ""


@contextmanager
def failing_as_unreadable() -> Iterator[None]:
    """Decoders raise every kind of error for a damaged file."""
    try:
        yield
    except UnreadableItem:
        raise
    except RootshiftError as error:
        raise UnreadableItem(str(error)) from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"damaged: {' '.join(str(error).split())}"
        raise UnreadableItem(reason) from error
