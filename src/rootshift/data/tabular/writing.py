"""Writing CSV in which no text is a formula to a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)'*\s*[=+\-@\t\r]")


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A path that would be a formula gets `./` in front, and other such text an apostrophe."""
    guards = [_guarded_path if column in ("path", "image") else _guarded_text for column in header]
    with file.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        for row in rows:
            cells = zip(guards, row, strict=True)
            writer.writerow(guard(cell) if isinstance(cell, str) else cell for guard, cell in cells)


def without_guard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _guarded_path(path: str) -> str:
    # Readers strip the spaces before a cell.
    return "./" + path if _FORMULA.match(path) or path[:1].isspace() else path


def _guarded_text(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text
