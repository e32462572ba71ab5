"""The vectors under an index: searched exactly while they are few, through a graph when many."""

import hashlib
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError

from rootshift.aliases import Floats, Integers
from rootshift.errors import RootshiftError
from rootshift.retrieval.matrices import as_matrix
from rootshift.retrieval.neighbours import Arrays, ExactMatrix, HnswGraph

EXACT_LIMIT = 50_000
ARRAYS_FILE = "vectors.safetensors"


class VectorStore:
    """Float32 vectors under integer keys. Make one with `create` or `open`.

    Equal vectors are stored once, under an id made from their content. Many copies of one
    vector would fill the graph's list of candidates, and trap searches that pass by.
    """

    def __init__(
        self, distinct: ExactMatrix | HnswGraph, keys: Integers, ids: Integers, *, writable: bool
    ) -> None:
        self._distinct = distinct
        self._keys = keys
        self._ids = ids  # ascending; one for each key
        self._writable = writable

    @classmethod
    def create(cls, width: int) -> VectorStore:
        none = np.empty(0, dtype=np.int64)
        return cls(ExactMatrix(none, np.empty((0, width), np.float32)), none, none, writable=True)

    @classmethod
    def open(cls, folder: Path, *, writable: bool = False) -> VectorStore:
        """Unless `writable`, a large store's vectors stay on disk until a search needs them."""
        try:
            arrays = safetensors.numpy.load_file(folder / ARRAYS_FILE)
            if arrays.pop("checksum")[0] != _checksum(arrays):
                raise ValueError(f"{ARRAYS_FILE} has changed since it was written")
            keys, ids = arrays.pop("keys"), arrays.pop("ids")
            distinct = (
                ExactMatrix.load(arrays)
                if "matrix" in arrays
                else HnswGraph.load(arrays, folder, whole=writable)
            )
            return cls(distinct, keys, ids, writable=writable)
        except (OSError, SafetensorError, LookupError, RuntimeError, ValueError) as error:
            raise RootshiftError(
                f"{folder}: the index is damaged ({error}); build it again"
            ) from error

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def width(self) -> int:
        return self._distinct.width

    @property
    def is_exact(self) -> bool:
        return isinstance(self._distinct, ExactMatrix)

    def add(self, keys: ArrayLike, vectors: ArrayLike | torch.Tensor) -> None:
        """Store `vectors` [n, width] under `keys` [n], none of which may be in use."""
        keys = self._keys_to_change(keys)
        vectors = self._checked(vectors, name="vectors to index")
        if len(keys) != len(vectors):
            raise RootshiftError(f"there are {len(vectors)} vectors but {len(keys)} keys")
        if len(taken := keys[np.isin(keys, self._keys)]):
            raise RootshiftError(f"key {taken[0]} is already in the index")

        ids = _content_ids(vectors)
        unique_ids, rows = np.unique(ids, return_index=True)
        # In order of their ids the rows are shuffled, which suits the graph.
        new = rows[~np.isin(unique_ids, self._ids)]
        if isinstance(self._distinct, ExactMatrix) and len(self._distinct) + len(new) > EXACT_LIMIT:
            self._distinct = _graph_of(self._distinct.ids, self._distinct.vectors)
        self._distinct.add(ids[new], vectors[new])

        keys, ids = np.concatenate([self._keys, keys]), np.concatenate([self._ids, ids])
        order = np.lexsort((keys, ids))
        self._keys, self._ids = keys[order], ids[order]
        self._rebuild_if_needed()

    def remove(self, keys: ArrayLike) -> None:
        keys = self._keys_to_change(keys)
        if len(unknown := keys[~np.isin(keys, self._keys)]):
            raise RootshiftError(f"key {unknown[0]} is not in the index")
        leaving = np.isin(self._keys, keys)
        self._distinct.remove(np.setdiff1d(self._ids[leaving], self._ids[~leaving]))
        self._keys, self._ids = self._keys[~leaving], self._ids[~leaving]
        self._rebuild_if_needed()

    def search(self, queries: ArrayLike | torch.Tensor, k: int) -> tuple[Integers, Floats]:
        """Keys and Euclidean distances [queries, min(k, size)], nearest first, ties by key."""
        if k < 1:
            raise RootshiftError(f"k must be at least 1, not {k}")
        queries = self._checked(queries, name="query vectors")
        k = min(k, len(self))
        keys, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        if k > 0:
            nearest = self._distinct.nearest(queries, min(k, len(self._distinct)))
            for row, found in enumerate(nearest):
                keys[row], distances[row] = self._best_keys(*found, k)
        if not np.isfinite(distances).all():
            raise RootshiftError("the index is damaged (it holds NaN); build it again")
        return keys, distances

    def save(self, folder: Path) -> None:
        """Write the store's files in `folder`, which must not be the one it was opened from."""
        arrays = {"keys": self._keys, "ids": self._ids, **self._distinct.save(folder)}
        arrays["checksum"] = np.array([_checksum(arrays)])
        (folder / ARRAYS_FILE).write_bytes(safetensors.numpy.save(arrays))

    def _rebuild_if_needed(self) -> None:
        if not isinstance(graph := self._distinct, HnswGraph):
            return
        # The gap between the two limits keeps small edits from building the graph anew.
        is_small = len(graph) <= EXACT_LIMIT // 2
        if is_small or graph.is_worn:
            ids = np.unique(self._ids)
            self._distinct = (ExactMatrix if is_small else _graph_of)(ids, graph.vectors(ids))

    def _best_keys(self, ids: Integers, distances: Floats, k: int) -> tuple[Integers, Floats]:
        starts = np.searchsorted(self._ids, ids, side="left")
        copies = np.minimum(np.searchsorted(self._ids, ids, side="right") - starts, k)
        keys = np.concatenate([self._keys[s : s + n] for s, n in zip(starts, copies, strict=True)])
        distances = np.repeat(distances, copies)
        best = np.lexsort((keys, distances))[:k]
        return keys[best], distances[best]

    def _checked(self, vectors: ArrayLike | torch.Tensor, *, name: str) -> Floats:
        return as_matrix(vectors, name=name, width=self.width).astype(np.float32, copy=False)

    def _keys_to_change(self, keys: ArrayLike) -> Integers:
        if not self._writable:
            raise RootshiftError("the index was opened read-only")
        keys = np.asarray(keys)
        if keys.ndim != 1 or (keys.size and keys.dtype.kind not in "iu"):
            raise RootshiftError("keys must be a flat list of integers")
        if len(np.unique(keys)) != len(keys):
            raise RootshiftError("a key is given twice")
        return keys.astype(np.int64)


def _graph_of(ids: Integers, vectors: Floats) -> HnswGraph:
    graph = HnswGraph(vectors.shape[1])
    graph.add(ids, vectors)
    return graph


def _content_ids(vectors: Floats) -> Integers:
    digests = b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in vectors)
    return (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)  # usearch's ids are unsigned


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return checksum
