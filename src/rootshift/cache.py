"""Arrays that are costly to compute, kept on disk under a hash of what they came from.

An entry is one file: safetensors inside zlib, for its checksum. Writing it is a rename, so runs may
share a cache, and a kill or a damaged entry costs no more than computing that entry again.
On a GPU this file's work for each item sets the pace, so paths are plain strings.
"""

import hashlib
import logging
import os
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from rootshift import __version__
from rootshift.errors import RootshiftError

if TYPE_CHECKING:
    from numpy.typing import NDArray

DEFAULT_LIMIT_GB = 10.0
_ENTRY_PATTERN = "[0-9a-f]" * 2 + "/" + "[0-9a-f]" * 62 + ".*"
_HEADROOM = 0.05  # Of the limit. Trimming leaves this free, and runs again once it is used.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheUsage:
    folder: str
    entries: int
    size_bytes: int
    limit_bytes: int


def cache_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class Cache:
    """The cache that `ROOTSHIFT_CACHE` and `ROOTSHIFT_CACHE_GB` describe."""

    def __init__(self) -> None:
        self.folder = Path(os.environ.get("ROOTSHIFT_CACHE") or user_cache_path("rootshift"))
        limit = os.environ.get("ROOTSHIFT_CACHE_GB") or DEFAULT_LIMIT_GB
        try:
            self.limit_bytes = int(float(limit) * 1e9)
        except ValueError, OverflowError:
            raise RootshiftError(f"ROOTSHIFT_CACHE_GB is {limit!r}, not a number") from None
        self._untrimmed_bytes = 0
        self._has_headroom = False
        self._writable = True

    def get(self, key: str) -> NDArray[Any] | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                array = _decoded(file.read())
        except OSError, zlib.error:  # Missing or damaged: compute it again.
            return None
        with suppress(OSError):
            now = time.time()
            os.utime(path, (now, now))  # Trimming drops the least recently used.
        return array

    def put(self, key: str, array: NDArray[Any], *, compress: bool = False) -> None:
        if not self._writable:
            return
        path = self._path(key)
        partial = f"{path}.{os.urandom(8).hex()}"
        try:
            if not os.path.isdir(folder := os.path.dirname(path)):
                os.makedirs(folder, exist_ok=True)
            with open(partial, "wb") as file:
                self._untrimmed_bytes += file.write(_encoded(array, compress))
            os.replace(partial, path)
        except OSError as error:
            self._writable = False
            logger.warning("Going on without the cache in %s: %s", self.folder, error.strerror)
            with suppress(OSError):
                os.unlink(partial)
        if self._untrimmed_bytes > self.limit_bytes * _HEADROOM:
            self._trim()

    def discard(self, key: str) -> None:
        with suppress(OSError):
            os.unlink(self._path(key))

    def keep_to_limit(self) -> None:
        """Call after writing. The folder is scanned once, and then as the headroom is used."""
        if self._untrimmed_bytes and not self._has_headroom:
            self._trim()

    def _trim(self) -> None:
        """Drop the least recently used entries."""
        self._untrimmed_bytes = kept = 0
        self._has_headroom = True
        for _, size, path in sorted(self._entries(), reverse=True):
            kept += size
            if kept > self.limit_bytes * (1 - _HEADROOM):
                path.unlink(missing_ok=True)

    def clear(self) -> None:
        for _, _, path in self._entries():
            path.unlink(missing_ok=True)

    def usage(self) -> CacheUsage:
        sizes = [size for _, size, _ in self._entries()]
        return CacheUsage(str(self.folder), len(sizes), sum(sizes), self.limit_bytes)

    def _path(self, key: str) -> str:
        name = cache_key(__version__, key)  # A new release may decode, render or train differently.
        return f"{self.folder}/{name[:2]}/{name[2:]}.entry"

    def _entries(self) -> list[tuple[float, int, Path]]:
        """Last use, size and path of each entry. Other files in the folder are not ours."""
        entries = []
        for path in self.folder.glob(_ENTRY_PATTERN):
            with suppress(FileNotFoundError):  # Another run got there first.
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        return entries


def _encoded(array: NDArray[Any], compress: bool) -> bytes:
    from safetensors.numpy import save  # It imports numpy, which `rootshift cache` can do without.

    level = zlib.Z_DEFAULT_COMPRESSION if compress else zlib.Z_NO_COMPRESSION
    return zlib.compress(save({"array": array.astype(array.dtype, "C", copy=False)}), level)


def _decoded(entry: bytes) -> NDArray[Any]:
    from safetensors.numpy import load

    return load(zlib.decompress(entry))["array"]
