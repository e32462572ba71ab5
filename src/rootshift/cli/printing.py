"""Results on stdout, and what is said about them on stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from rootshift.results import Result

if TYPE_CHECKING:
    from rootshift.monitoring.check import BatchCheck

_SKIPPED_SHOWN = 10
_SLICES_SHOWN = 12


def show(result: Result, *, as_json: bool, details: Iterable[str] = ()) -> None:
    for note in getattr(result, "notes", ()):
        warn(note)
    skipped = getattr(result, "skipped", ())
    for file in skipped[:_SKIPPED_SHOWN]:
        warn(f"Skipped {file.path} in {file.collection}: {file.reason}")
    if len(skipped) > _SKIPPED_SHOWN:
        warn(f"Skipped {len(skipped) - _SKIPPED_SHOWN:,} more; --json lists them all.")
    if as_json:
        say(json.dumps(result.summary()))
    else:
        for line in (result.headline, *details):
            say(line)


def columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def slice_table(slices: Sequence[BatchCheck]) -> list[str]:
    """The worst few."""
    rows = [
        (c.slice, f"{c.count:,}", c.status, c.accuracy or "", ", ".join(r.kind for r in c.reasons))
        for c in slices[:_SLICES_SHOWN]
    ]
    return columns(("slice", "images", "status", "accuracy", "reasons"), rows)


def say(line: str) -> None:
    _write(sys.stdout, line)


def warn(line: str) -> None:
    _write(sys.stderr, line)


def _write(stream: TextIO, line: str) -> None:
    # A file's name may hold escape codes, or letters that this terminal cannot encode.
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n")
    stream.flush()
