"""Two ways to hold vectors under ids and find the nearest: a plain matrix, and usearch's graph."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from usearch.index import Index

from rootshift.aliases import Floats, Integers

ROWS_AT_ONCE = 4096
QUERIES_AT_ONCE = 1024

GRAPH_FILE = "vectors.usearch"
LINKS_PER_NODE = 16
CANDIDATES_ON_ADD = 128
CANDIDATES_ON_SEARCH = (256, 384, 512, 768, 1024, 2048, 4096)
PROBES = 100
PROBE_NEIGHBOURS = 10
WANTED_RECALL = 0.995
GROWTH_BETWEEN_TUNINGS = 1.25
MOST_GROWTH_UNTUNED = 1.5  # Additions that are too small to give probes add up.
# usearch reuses a removed node's place, but keeps the links that led to it. Recall then falls.
MOST_REMOVED_SHARE = 0.05
_SHAPE_HEADER_BYTES = 8
_CHUNK_BYTES = 2**20

Arrays = dict[str, np.ndarray[Any, Any]]


class ExactMatrix:
    """Exact search over float32 vectors [n, width]."""

    def __init__(self, ids: Integers, vectors: Floats) -> None:
        self.ids = ids
        self.vectors = vectors

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def add(self, ids: Integers, vectors: Floats) -> None:
        self.ids = np.concatenate([self.ids, ids])
        self.vectors = np.concatenate([self.vectors, vectors])

    def remove(self, ids: Integers) -> None:
        kept = ~np.isin(self.ids, ids)
        self.ids, self.vectors = self.ids[kept], self.vectors[kept]

    def nearest(self, queries: Floats, k: int) -> Iterator[tuple[Integers, Floats]]:
        """For each query, the ids and distances of its `k` nearest vectors, in any order."""
        found = _nearest_rows(queries, k, count=len(self), read=self.vectors.__getitem__)
        for query, rows in zip(queries, found, strict=True):
            yield self.ids[rows], _distances(query, self.vectors[rows])

    def save(self, folder: Path) -> Arrays:
        """The arrays that `load` needs. A matrix has no file of its own in `folder`."""
        return {"matrix_ids": self.ids, "matrix": self.vectors}

    @classmethod
    def load(cls, arrays: Arrays) -> ExactMatrix:
        return cls(arrays["matrix_ids"], arrays["matrix"])


class HnswGraph:
    """Approximate search along the links of an HNSW graph. Its distances are exact.

    How widely a search must look depends on the vectors, so that is measured as the graph grows.
    Where the links serve badly at any width, every vector is scanned instead.
    """

    def __init__(self, width: int) -> None:
        self._index: Any = Index(  # its annotations hide the setter of expansion_search
            ndim=width,
            metric="l2sq",
            dtype="f32",  # usearch would otherwise round to 16 bits
            connectivity=LINKS_PER_NODE,
            expansion_add=CANDIDATES_ON_ADD,
            expansion_search=CANDIDATES_ON_SEARCH[0],
        )
        self._links_suffice = True
        self._size_when_tuned = 0
        self._removed = 0  # Since it was built.

    def __len__(self) -> int:
        return len(self._index)

    @property
    def width(self) -> int:
        return self._index.ndim

    def add(self, ids: Integers, vectors: Floats) -> None:
        size = len(self) + len(ids)
        if len(ids) >= PROBES and size >= GROWTH_BETWEEN_TUNINGS * self._size_when_tuned:
            # The last few stand in for queries before they go in: a member finds its own links.
            self._insert(ids[:-PROBES], vectors[:-PROBES])
            ids, vectors = ids[-PROBES:], vectors[-PROBES:]
            self._tune(vectors)
        self._insert(ids, vectors)

    def _tune(self, probes: Floats) -> None:
        if len(self) < PROBE_NEIGHBOURS:
            return
        truth = list(self._scan(probes, PROBE_NEIGHBOURS))
        for candidates in CANDIDATES_ON_SEARCH:
            self._index.expansion_search = candidates
            found = self._follow_links(probes, PROBE_NEIGHBOURS)
            recall = np.mean([np.isin(*pair) for pair in zip(truth, found, strict=True)])
            self._links_suffice = bool(recall >= WANTED_RECALL)
            if self._links_suffice:
                break
        self._size_when_tuned = len(self)

    def _insert(self, ids: Integers, vectors: Floats) -> None:
        # Ctrl-C is noticed only between calls.
        for start in range(0, len(ids), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            self._index.add(ids[rows], vectors[rows], threads=torch.get_num_threads())

    def remove(self, ids: Integers) -> None:
        self._index.remove(ids)
        self._removed += len(ids)

    @property
    def is_worn(self) -> bool:
        """Whether it has changed too much since its recall was measured."""
        has_outgrown = len(self) > max(MOST_GROWTH_UNTUNED * self._size_when_tuned, 2 * PROBES)
        return has_outgrown or self._removed > MOST_REMOVED_SHARE * len(self)

    def nearest(self, queries: Floats, k: int) -> Iterator[tuple[Integers, Floats]]:
        """For each query, the ids and distances of `k` near vectors, in any order."""
        search = self._follow_links if self._links_suffice else self._scan
        for query, ids in zip(queries, search(queries, k), strict=True):
            yield ids, _distances(query, self.vectors(ids))

    def _follow_links(self, queries: Floats, k: int) -> Iterator[Integers]:
        for query in queries:
            ids = self._index.search(query, k, threads=1).keys.astype(np.int64)
            # With fewer than `k`, no link leads to the rest.
            yield ids if len(ids) == k else next(self._scan(query[None], k))

    def _scan(self, queries: Floats, k: int) -> Iterator[Integers]:
        ids = np.asarray(self._index.keys).astype(np.int64)
        found = _nearest_rows(queries, k, count=len(ids), read=lambda rows: self.vectors(ids[rows]))
        return (ids[rows] for rows in found)

    def vectors(self, ids: Integers) -> Floats:
        return np.array(self._index.get(ids), dtype=np.float32).reshape(len(ids), self.width)

    def save(self, folder: Path) -> Arrays:
        """Write the graph's file in `folder`, and return the arrays that `load` needs."""
        path = folder / GRAPH_FILE
        try:
            self._index.save(path)
        except RuntimeError as error:
            raise OSError(str(error)) from error
        # usearch writes a matrix of vectors, then the links.
        links_start = len(self) * self.width * np.dtype(np.float32).itemsize
        facts = {
            "width": self.width,
            "candidates": self._index.expansion_search,
            "links_suffice": self._links_suffice,
            "size_when_tuned": self._size_when_tuned,
            "removed": self._removed,
            "file_bytes": self._index.serialized_length,
            "links_start": links_start,
            "links_checksum": _checksum(path, links_start),
            "file_checksum": _checksum(path, 0),
        }
        return {name: np.array([value]) for name, value in facts.items()}

    @classmethod
    def load(cls, arrays: Arrays, folder: Path, *, whole: bool) -> HnswGraph:
        """Read the graph, or unless `whole` map it and check only its links."""
        path = folder / GRAPH_FILE
        facts = {name: values.item() for name, values in arrays.items()}
        # usearch trusts its file: a damaged link would crash the process.
        start = 0 if whole else facts["links_start"]
        checksum = facts["file_checksum" if whole else "links_checksum"]
        if path.stat().st_size != facts["file_bytes"] or _checksum(path, start) != checksum:
            raise ValueError(f"{GRAPH_FILE} has changed since it was written")
        graph = cls(facts["width"])
        if whole:
            graph._index.load(path)
        else:
            graph._index.view(path)
        graph._index.expansion_search = facts["candidates"]
        graph._links_suffice = facts["links_suffice"]
        graph._size_when_tuned = facts["size_when_tuned"]
        graph._removed = facts.get("removed", len(graph))  # Before format 3, it is not known.
        return graph


def _nearest_rows(
    queries: Floats, k: int, *, count: int, read: Callable[[slice], Floats]
) -> Iterator[Integers]:
    """For each query, its `k` nearest of `count` rows, which `read` gives a block at a time."""
    for first in range(0, len(queries), QUERIES_AT_ONCE):
        # In float32 the matrix product behind cdist cannot tell near copies apart.
        batch = torch.tensor(queries[first : first + QUERIES_AT_ONCE], dtype=torch.float64)
        best = batch.new_empty(len(batch), 0)
        best_rows = best.long()
        for start in range(0, count, ROWS_AT_ONCE):
            block = torch.tensor(read(slice(start, start + ROWS_AT_ONCE)), dtype=torch.float64)
            rows = torch.arange(start, start + len(block)).expand(len(batch), -1)
            rivals = torch.cat([best, torch.cdist(batch, block)], dim=1)
            best, chosen = rivals.topk(min(k, rivals.shape[1]), largest=False, sorted=False)
            best_rows = torch.cat([best_rows, rows], dim=1).gather(1, chosen)
        yield from best_rows.numpy()


def _distances(query: Floats, vectors: Floats) -> Floats:
    return np.linalg.norm(vectors - query.astype(np.float64), axis=1)


def _checksum(path: Path, start: int) -> int:
    """The CRC of the file's opening header and of everything from `start` on."""
    with path.open("rb") as file:
        checksum = zlib.crc32(file.read(_SHAPE_HEADER_BYTES))
        file.seek(start)
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
