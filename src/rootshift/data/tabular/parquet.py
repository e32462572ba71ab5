"""Parquet files, such as Hugging Face's. A column of images is read in place."""

import json
import math
import posixpath
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from rootshift.data.collection import check_count
from rootshift.data.files import File, Reader, Store, StoredFile
from rootshift.data.items import ImageFile, Item
from rootshift.data.sources.archives import check_unpacked
from rootshift.data.sources.trees import Tree
from rootshift.data.tabular.table import Table, named_classes
from rootshift.errors import RootshiftError, UnreadableItem, import_extra

ROW_MARK = "#row="
_ROWS_AT_ONCE = 8
_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a whole row group.


@dataclass(frozen=True, eq=False)
class _ImageColumn(Store):
    file: File
    column: str
    beside: Tree  # For a cell that holds only a path.

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], bytes]]:
        with _opened(self.file.fetch(reader)) as parquet:
            groups = range(parquet.num_row_groups)
            starts = [0, *accumulate(parquet.metadata.row_group(n).num_rows for n in groups)]
            rows: Iterator[tuple[int, Any]] = iter(())
            reached, end = math.inf, 0

            def content_at(row: int) -> bytes:
                nonlocal rows, reached, end
                if not reached < row < end:
                    group = bisect_right(starts, row) - 1
                    batches = parquet.iter_batches(
                        _ROWS_AT_ONCE, [group], [self.column], use_threads=False
                    )
                    cells = (cell for batch in batches for cell in batch.column(0))
                    rows, end = enumerate(cells, starts[group]), starts[group + 1]
                reached = math.inf  # Should reading fail, the next call starts its group again.
                cell = next(cell for number, cell in rows if number == row).as_py()
                reached = row
                return self._content(cell)

            yield content_at

    def _content(self, cell: Any) -> bytes:
        if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
            with self.beside.file(cell["path"]).open() as stream:
                return stream.read()
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if not content:
            raise UnreadableItem("its cell is empty")
        return content


def read_parquet(name: str, tree: Tree, paths: Sequence[str]) -> Table:
    """The rows of one file or of several shards, in order."""
    columns: dict[str, list[Any]] = {}
    count = 0
    for path in paths:
        try:
            shard = _read_shard(name, tree, path, first_row=count)
        except RootshiftError:
            raise
        except Exception as error:  # pyarrow has many kinds.
            raise RootshiftError(f"{name}: cannot be read as parquet: {error}") from error
        if columns and shard.keys() != columns.keys():
            raise RootshiftError(f"{name}: {path} has other columns than {paths[0]}")
        for column, cells in shard.items():
            columns.setdefault(column, []).extend(cells)
            count = len(columns[column])
    return Table(name, dict(columns))


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="reading parquet")
    with file.open() as stream:
        yield parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _read_shard(name: str, tree: Tree, path: str, *, first_row: int) -> dict[str, list[Any]]:
    file, columns = tree.file(path), dict[str, list[Any]]()
    with _opened(file) as parquet:
        facts = parquet.metadata
        check_count(name, first_row + facts.num_rows)
        groups = [facts.row_group(number) for number in range(facts.num_row_groups)]
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
        check_unpacked(name, unpacked, sum(chunk.total_compressed_size for chunk in chunks))
        described = json.loads((facts.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        for field in parquet.schema_arrow:
            parts = {part.name for part in field.type} if _is(field, "struct") else set()
            if "bytes" in parts or _is(field, "binary", "large_binary"):
                names = [None] * facts.num_rows
                if "path" in parts:
                    stored = parquet.read([f"{field.name}.path"]).column(0).to_pylist()
                    names = [cell and cell["path"] for cell in stored]
                store = _ImageColumn(file, field.name, tree.within(posixpath.dirname(path)))
                columns[field.name] = _items(store, names, first_row)
            else:
                feature = features.get(field.name)
                values = parquet.read([field.name]).column(0)
                is_vector = _is(field, "list", "large_list", "fixed_size_list")
                cells = list(values.to_numpy()) if is_vector else values.to_pylist()
                classes = feature.get("names") if isinstance(feature, dict) else None
                columns[field.name] = named_classes(cells, classes)
    return columns


def _is(field: Any, *kinds: str) -> bool:
    return str(field.type).startswith(kinds)


def _items(store: _ImageColumn, names: Sequence[str | None], first_row: int) -> list[Item]:
    location = store.file.location() or ""
    return [
        ImageFile(
            name or str(first_row + row), StoredFile(store, row, location, f"{ROW_MARK}{row}")
        )
        for row, name in enumerate(names)
    ]
