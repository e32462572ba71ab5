"""Opening a file of any kind as a table."""

import io

from rootshift.data.files import failing_as_unreadable, suffix_of
from rootshift.data.sources.trees import Tree
from rootshift.data.tabular.parquet import read_parquet
from rootshift.data.tabular.sheets import WORKBOOK_SUFFIXES, check_table_bytes, read_workbook
from rootshift.data.tabular.table import Table
from rootshift.data.tabular.text_tables import TEXT_SUFFIXES, read_text_table
from rootshift.errors import RootshiftError, UnreadableItem

_OTHER_SPREADSHEETS = frozenset({".xls", ".ods", ".numbers"})
TABLE_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES | _OTHER_SPREADSHEETS | {".parquet"}


def read_table(name: str, tree: Tree, path: str, sheet: str | None = None) -> Table:
    """`name` is what messages call the file at `path` in `tree`."""
    suffix = suffix_of(path)
    if suffix in _OTHER_SPREADSHEETS:
        raise RootshiftError(f"{name}: save this spreadsheet as xlsx or as 'CSV UTF-8'")
    if suffix == ".parquet":
        return read_parquet(name, tree, [path])
    try:
        with failing_as_unreadable():
            stream = tree.file(path).open()
    except UnreadableItem as error:
        raise RootshiftError(f"{name}: {error}") from error
    with stream:
        check_table_bytes(name, stream.seek(0, io.SEEK_END))
        stream.seek(0)
        if suffix in WORKBOOK_SUFFIXES:
            return read_workbook(name, stream, sheet)
        return read_text_table(name, stream.read(), suffix)
