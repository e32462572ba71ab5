"""Paths and labels in text: list files and CSV or TSV tables, read and written."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rootshift.data.images import IMAGE_SUFFIXES
from rootshift.data.mesh_sizes import SHAPE_SUFFIXES
from rootshift.errors import RootshiftError

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
LIST_SUFFIXES = frozenset({".txt", ".lst", ".list"})

_PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename")
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category")
_DELIMITERS = ",;\t|"
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES | SHAPE_SUFFIXES))
_PATH_COLUMN = "|".join("[ _-]*".join(name) for name in _PATH_COLUMNS)
# A line with a cell that names the path column, or else one whose first cell is a path. The
# delimiter is the one beside that cell.
_TABLE_START = re.compile(
    rf'^(?:(?:.*(?P<before>[{_DELIMITERS}]))? *"?(?P<header>{_PATH_COLUMN})|.+?(?:{_SUFFIX}))'
    rf'"? *(?P<after>[{_DELIMITERS}]|$)',
    flags=re.IGNORECASE | re.MULTILINE,
)
# The path ends at its suffix, so both it and the label may hold spaces.
_LIST_LINE = re.compile(
    rf'"?(?P<path>.+(?:{_SUFFIX})|\S+?)"?(?:\s+(?P<label>.+))?', flags=re.IGNORECASE
)
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)'*\s*[=+\-@\t\r]")


@dataclass(frozen=True)
class Row:
    line: int
    path: str
    label: str | None


def read_rows(file: Path) -> list[Row]:
    """The rows of a list file or a table, in order."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise RootshiftError(f"{file}: {error.strerror}") from error
    if "\0" in text:
        raise RootshiftError(f"{file}: is not UTF-8 text; save it as 'CSV UTF-8' or as UTF-8")
    rows = _table_rows(text, file)
    if rows is None and file.suffix.lower() in TABLE_SUFFIXES:
        raise RootshiftError(f"{file}: has no header row with a column named path")
    if rows is None:
        rows = _list_rows(text, file)
    if not rows:
        raise RootshiftError(f"{file}: lists no files")
    return rows


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which no text is a formula to a spreadsheet.

    A path that would be one gets `./` in front, and other text an apostrophe.
    """
    guards = ["./" if column == "path" else "'" for column in header]
    with file.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        for row in rows:
            writer.writerow(
                guard + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell
                for guard, cell in zip(guards, row, strict=True)
            )


def _list_rows(text: str, file: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line and not line.startswith("#"):
            match = _LIST_LINE.fullmatch(line)
            if not match:
                raise RootshiftError(f"{file}, line {number}: expected a path and a label")
            rows.append(_row(number, match["path"], match["label"] or ""))
    return rows


def _table_rows(text: str, file: Path) -> list[Row] | None:
    """None if the text is no table. It starts at its header or, without one, at its first path."""
    start = _TABLE_START.search(text)
    if not start or not (start["header"] or file.suffix.lower() in TABLE_SUFFIXES):
        return None
    delimiter = start["after"] or start["before"] or ","
    lines_above = text.count("\n", 0, start.start())
    records = _records(text[start.start() :], delimiter, lines_above, file)
    if not start["header"]:
        return _under_header(records, ["path", "label"], file) if len(records[0][1]) < 3 else None
    names = [re.sub(r"[\s_-]", "", cell.lower()) for cell in records[0][1]]
    return _under_header(records[1:], names, file) if set(names) & set(_PATH_COLUMNS) else None


def _records(
    text: str, delimiter: str, lines_above: int, file: Path
) -> list[tuple[int, list[str]]]:
    """Line number and cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        records = [
            (lines_above + reader.line_num, [cell.strip() for cell in cells]) for cells in reader
        ]
    except csv.Error as error:
        raise RootshiftError(f"{file}, line {lines_above + reader.line_num}: {error}") from error
    return [(line, cells) for line, cells in records if any(cells)]


def _under_header(records: list[tuple[int, list[str]]], names: list[str], file: Path) -> list[Row]:
    path_column = next(names.index(name) for name in _PATH_COLUMNS if name in names)
    label_name = next((name for name in _LABEL_COLUMNS if name in names), None)
    if label_name and names.count(label_name) > 1:
        raise RootshiftError(f"{file}: has two columns named {label_name}")
    rows = []
    for line, cells in records:
        if any(cells[len(names) :]):
            raise RootshiftError(
                f"{file}, line {line}: has more cells than the header; quote text with commas"
            )
        cells = cells + [""] * (len(names) - len(cells))
        if not cells[path_column]:
            raise RootshiftError(f"{file}, line {line}: has no path")
        label = cells[names.index(label_name)] if label_name else ""
        if "\n" in label:
            raise RootshiftError(f"{file}, line {line}: a label spans lines; is a quote left open?")
        rows.append(_row(line, cells[path_column], label))
    return rows


def _row(line: int, path: str, label: str) -> Row:
    if label.startswith("'") and _FORMULA.match(label):
        label = label[1:]  # The guard that `write_table` adds.
    label = label.replace("\N{NO-BREAK SPACE}", " ")  # Pasted text; it would make a second class.
    return Row(line, path.replace("\\", "/").removeprefix("./"), label or None)
