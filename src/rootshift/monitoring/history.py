"""The one file that holds a monitor's state: its reference, and every batch that it has seen."""

import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from PIL import Image
from torch import Tensor

from rootshift.adaptation.uncertainty.estimate import AccuracyEstimate
from rootshift.defaults import MONITOR_DATABASE
from rootshift.errors import RootshiftError
from rootshift.monitoring.accumulation import WINDOW, Rise, Rises
from rootshift.monitoring.check import BatchCheck, Reason
from rootshift.results import plain

FORMAT = 1
PICTURED_BATCHES = 12  # Of each status. Older ones keep only the names of their examples.

_TABLES = (
    "CREATE TABLE reference (description TEXT, tensors BLOB)",
    "CREATE TABLE batches (number INTEGER PRIMARY KEY, digest TEXT UNIQUE, stream TEXT, "
    "status TEXT, entry TEXT)",
    "CREATE INDEX by_stream ON batches (stream, number)",
    "CREATE TABLE pictures (number INTEGER, reason INTEGER, jpeg BLOB)",
)
_REFERENCE = 0  # The number of its pictures.

Pictures = Sequence[Image.Image | None]


class SavedReference(NamedTuple):
    description: dict[str, Any]
    tensors: dict[str, Tensor]
    pictures: Pictures


@dataclass(frozen=True)
class BatchRecord:
    number: int  # From 1, in order of arrival.
    time: str
    stream: str  # Evidence adds up over the batches of one stream, such as one camera's.
    check: BatchCheck
    rises: Rises
    command: str  # The `explain` that digs into it.


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def reference(self) -> SavedReference | None:
        if not _format_of(self._database):
            return None
        text, tensors = self._database.execute("SELECT * FROM reference").fetchone()
        pictures = self._pictures(_REFERENCE, 0)
        return SavedReference(json.loads(text), safetensors.torch.load(tensors), pictures)

    def start(self, reference: SavedReference) -> None:
        for statement in (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
            self._database.execute(statement)
        saved = json.dumps(reference.description), safetensors.torch.save(reference.tensors)
        self._database.execute("INSERT INTO reference VALUES (?, ?)", saved)
        self._add_pictures(_REFERENCE, 0, reference.pictures)

    def entries(self) -> list[BatchRecord]:
        """Without their pictures."""
        return self._select("ORDER BY number")

    def find(self, digest: str) -> BatchRecord | None:
        return next(iter(self._select("WHERE digest = ?", digest)), None)

    def next_number(self) -> int:
        return 1 + (self._database.execute("SELECT max(number) FROM batches").fetchone()[0] or 0)

    def before(self, number: int, stream: str) -> list[BatchRecord]:
        """The latest of a stream, newest first."""
        where = "WHERE stream = ? AND number < ? ORDER BY number DESC LIMIT ?"
        return self._select(where, json.dumps(stream), number, WINDOW)

    def record(self, digest: str, entry: BatchRecord) -> None:
        """It takes the place of any entry with its number."""
        run, status = self._database.execute, entry.check.status
        row = entry.number, digest, json.dumps(entry.stream), status, json.dumps(plain(entry))
        run("REPLACE INTO batches VALUES (?, ?, ?, ?, ?)", row)
        run("DELETE FROM pictures WHERE number = ?", [entry.number])
        for place, reason in enumerate(entry.check.reasons):
            self._add_pictures(entry.number, place, reason.pictures)
        run(
            "DELETE FROM pictures WHERE number IN (SELECT DISTINCT number FROM pictures "
            "JOIN batches USING (number) WHERE status = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
            (status, PICTURED_BATCHES),
        )

    def with_pictures(self, entry: BatchRecord) -> BatchRecord:
        reasons = tuple(
            replace(reason, pictures=tuple(self._pictures(entry.number, place)))
            for place, reason in enumerate(entry.check.reasons)
        )
        return replace(entry, check=replace(entry.check, reasons=reasons))

    def _select(self, clause: str, *values: object) -> list[BatchRecord]:
        found = self._database.execute(f"SELECT entry FROM batches {clause}", values)
        return [_entry(**json.loads(text)) for (text,) in found]

    def _add_pictures(self, number: int, reason: int, pictures: Pictures) -> None:
        for picture in pictures:
            jpeg = io.BytesIO()
            if picture:
                picture.save(jpeg, "jpeg", quality=90)
            row = number, reason, jpeg.getvalue()
            self._database.execute("INSERT INTO pictures VALUES (?, ?, ?)", row)

    def _pictures(self, number: int, reason: int) -> Pictures:
        query = "SELECT jpeg FROM pictures WHERE number = ? AND reason = ? ORDER BY rowid"
        return [
            Image.open(io.BytesIO(jpeg), formats=["JPEG"]) if jpeg else None
            for (jpeg,) in self._database.execute(query, (number, reason))
        ]


@contextmanager
def open_history(folder: Path) -> Iterator[History]:
    """One transaction: all that is recorded lasts, or none of it does."""
    file = folder / MONITOR_DATABASE
    try:
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            if (found := _format_of(database)) > FORMAT:
                raise RootshiftError(
                    f"{folder}: the monitor has format {found}, newer than this rootshift reads "
                    f"({FORMAT}); upgrade rootshift"
                )
            yield History(database)
    except sqlite3.Error as error:
        raise RootshiftError(f"{file}: cannot be used: {error}") from error
    finally:
        if file.is_file() and not file.stat().st_size:  # A first call that failed.
            file.unlink()


def _format_of(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _entry(check: dict[str, Any], rises: dict[str, list[float]], **rest: Any) -> BatchRecord:
    check["reasons"] = tuple(
        Reason(**{**reason, "examples": tuple(reason["examples"])}) for reason in check["reasons"]
    )
    check["estimate"] = check["estimate"] and AccuracyEstimate(**check["estimate"])
    return BatchRecord(
        check=BatchCheck(**check), rises={k: Rise(*v) for k, v in rises.items()}, **rest
    )
