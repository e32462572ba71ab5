"""Tables in text: list files, CSV, TSV and JSON lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from rootshift.data.collection import check_count
from rootshift.data.files import suffix_of
from rootshift.data.sources.file_items import ITEM_SUFFIXES
from rootshift.data.tabular.columns import LABEL_NAMES, PATH_NAMES, named_column
from rootshift.data.tabular.table import Table, by_key, by_name
from rootshift.errors import RootshiftError

LIST_SUFFIXES = frozenset({".txt", ".lst", ".list"})
JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})
TEXT_SUFFIXES = LIST_SUFFIXES | JSON_SUFFIXES | {".csv", ".tsv"}

_DELIMITERS = "\t;|,"  # In a tie the comma loses, since names and decimals hold commas.
_OPENING_CHARACTERS = 20_000
_MOST_TITLE_ROWS = 30
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(ITEM_SUFFIXES))
# The path ends at its suffix, so both it and the label may hold spaces.
_LIST_LINE = re.compile(
    rf'"?(?P<path>.+(?=\.)(?:{_SUFFIX})|\S+?)"?(?:\s+(?P<label>.+))?', flags=re.IGNORECASE
)
# A delimiter after a path, or three cells between tabs.
_SIGN_OF_COLUMNS = re.compile(rf'(?:{_SUFFIX})"?[,;|]|\S\t[^\t\n]+\t\S', flags=re.IGNORECASE)
_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?$', flags=re.MULTILINE)
_MARKDOWN = re.compile(r"^(```\w*|\|[-:| ]+\|) *$", flags=re.MULTILINE)

Record = tuple[int, Sequence[str]]  # A row's line number and its cells.


def decoded_text(content: bytes) -> tuple[str, str]:
    """The text and its encoding: by its byte-order mark, or else the first of these that fits."""
    from bs4 import UnicodeDammit  # Slow to import.

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    return text, decoded.original_encoding or "utf-8"


def read_text_table(name: str, content: bytes, suffix: str) -> Table:
    check_count(name, content.count(b"\n"))
    text, encoding = decoded_text(content)
    if "\0" in text:
        raise RootshiftError(f"{name}: is not text; save it as 'CSV UTF-8'")
    text = _MARKDOWN.sub("", text)
    if suffix in JSON_SUFFIXES:
        table = _json_table(name, text)
    elif suffix in LIST_SUFFIXES and not _is_delimited(text[:_OPENING_CHARACTERS]):
        table = _list_table(name, text)
    else:
        table = table_from_records(name, _records(name, text))
    if encoding.startswith("utf"):
        return table
    note = f"{name} is read as {encoding}. If names look wrong, save it as UTF-8."
    return replace(table, notes=(note,))


def table_from_records(name: str, records: Iterable[Record]) -> Table:
    """Find the header below any title rows. A table that starts with a file has none."""
    rows = [record for record in records if any(record[1])]
    start, has_header = _start([cells for _, cells in rows[:_MOST_TITLE_ROWS]])
    header_line, header = rows[start] if has_header else (None, ())
    # Tables that were joined repeat their header.
    rows = [row for row in rows[start + has_header :] if row[1] != header]
    for line, cells in rows if header else ():
        if len(cells) > len(header) and any(cells[len(header) :]):
            raise RootshiftError(
                f"{name}, line {line}: has more cells than the header; quote text with commas"
            )
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    is_known = named_column(header, (*PATH_NAMES, *LABEL_NAMES))
    lines = [line for line, _ in rows]
    return Table(name, by_name(header, columns), lines, None if is_known else header_line)


def _start(rows: Sequence[Sequence[str]]) -> tuple[int, bool]:
    """The index of the header or else of the first row, and whether it is a header."""
    filled = [sum(map(bool, cells)) for cells in rows]
    width = Counter(reversed(filled)).most_common(1)[0][0] if rows else 0
    is_wide = [count >= max(width - 1, min(width, 2)) for count in filled]
    has_file = (any(suffix_of(cell) in ITEM_SUFFIXES for cell in cells) for cells in rows)
    first_file = next((n for n, found in enumerate(has_file) if found and is_wide[n]), None)
    above = range(len(rows) if first_file is None else first_file)
    if named := [n for n in above if named_column(rows[n], PATH_NAMES)]:
        return max(named, key=filled.__getitem__), True
    wide = [n for n in above if is_wide[n]]
    if first_file is None:
        return max(wide[:5], key=lambda n: min(filled[n], width), default=0), bool(rows)
    return (wide[-1], True) if wide else (first_file, False)


def _delimiter(opening: str) -> str:
    """The one that most lines have equally often. csv.Sniffer is misled by title rows."""
    if hint := _EXCEL_HINT.search(opening):
        return hint[1]
    lines = re.sub(r'(?<![^\n\t;|, ])"(?:[^"]|"")*"(?![^\n\t;|, ])', "", opening).split("\n")

    def agreeing(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        return max(counts.values(), default=0)

    return max(_DELIMITERS, key=agreeing) if any(map(agreeing, _DELIMITERS)) else ","


def _is_delimited(opening: str) -> bool:
    """Whether a `.txt` file is a table, and not a list."""
    first_line = next((line for line in opening.split("\n") if line.strip()), "")
    cells = (cell.strip(' "') for cell in re.split(f"[{_DELIMITERS}]", first_line))
    return bool(named_column(cells, PATH_NAMES) or _SIGN_OF_COLUMNS.search(opening))


def _records(name: str, text: str) -> list[Record]:
    delimiter = _delimiter(text[:_OPENING_CHARACTERS])
    lines = io.StringIO(_EXCEL_HINT.sub("", text, count=1))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, tuple(map(str.strip, cells))) for cells in reader]
    except csv.Error as error:
        raise RootshiftError(f"{name}, line {reader.line_num}: {error}") from error


def _list_table(name: str, text: str) -> Table:
    numbers, paths, labels = [], [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line and not line.startswith("#"):
            match = _LIST_LINE.fullmatch(line)
            if not match:
                raise RootshiftError(f"{name}, line {number}: expected a path and a label")
            numbers.append(number)
            paths.append(match["path"])
            labels.append(match["label"])
    return Table(name, {"path": paths, "label": labels}, numbers)


def _json_table(name: str, text: str) -> Table:
    """An object on each line, or one list of objects."""
    lines, entries = [], []
    is_list = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_list else text.split("\n"), start=1):
        if line.strip():
            try:
                entries.append(json.loads(line))
            except json.JSONDecodeError as error:
                place = f"line {number + error.lineno - 1}"
                raise RootshiftError(f"{name}, {place}: is not one JSON object") from error
            lines.append(number)
    entries = entries[0] if is_list else entries
    if not all(isinstance(entry, dict) for entry in entries):
        raise RootshiftError(f"{name}: needs a JSON object for each item")
    keys = dict.fromkeys(key for entry in entries for key in entry)
    return Table(name, by_key(entries, keys), None if is_list else lines)
