"""Tables from Excel workbooks and from pandas."""

import warnings
import zipfile
from dataclasses import replace
from typing import Any, BinaryIO

from rootshift.data.classes import label_text, listed
from rootshift.data.tabular.table import Table, by_name
from rootshift.data.tabular.text_tables import table_from_records
from rootshift.errors import RootshiftError

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
MAX_TABLE_BYTES = 2**30


def read_workbook(name: str, stream: BinaryIO, sheet: str | None) -> Table:
    """The named sheet, or else the first that is visible and not empty."""
    import openpyxl

    try:
        check_table_bytes(name, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
        with warnings.catch_warnings(action="ignore"):  # About styles, which do not matter here.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        for page in book.worksheets:
            page.reset_dimensions()  # Some programs state them wrongly.
        titles = [page.title for page in shown if any(map(any, page.values))]
        if (sheet or next(iter(titles), None)) not in book.sheetnames:
            raise RootshiftError(f"{name}: has no such sheet; those with cells: {listed(titles)}")
        rows = ([label_text(cell) or "" for cell in row] for row in book[sheet or titles[0]].values)
        table = table_from_records(name, enumerate(rows, start=1))
    except RootshiftError:
        raise
    except Exception as error:  # From the zip, the XML or openpyxl.
        raise RootshiftError(f"{name}: cannot be read as an Excel workbook: {error}") from error
    note = f"Read the sheet {titles[0]} of {name}; name another as {name}:SHEET."
    return replace(table, notes=(note,)) if not sheet and len(titles) > 1 else table


def frame_table(name: str, frame: Any) -> Table:
    """An index that is more than row numbers is a column too."""
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), None)
    columns = [cells.iloc[:, number].tolist() for number in range(frame.shape[1])]
    return Table(name, by_name([str(column) for column in frame.columns], columns))


def check_table_bytes(name: str, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise RootshiftError(f"{name}: is over the limit of {MAX_TABLE_BYTES:,} bytes for a table")
