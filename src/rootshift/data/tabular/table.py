"""A table in memory, whatever it was read from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from rootshift.errors import RootshiftError


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Sequence[Any]]  # An empty cell is None or ''.
    lines: Sequence[int] | None = None  # Where each row is in its file.
    header_line: int | None = None  # Set if the header was not known by name, and may be a row.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not len(self):
            raise RootshiftError(f"{self.name}: lists no files")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row}"

    def with_header_as_row(self) -> Table:
        cells = ([name, *column] for name, column in self.columns.items())
        lines = [self.header_line or 1, *(self.lines or ())]
        return Table(self.name, by_name((), list(cells)), lines, notes=self.notes)


def by_name(header: Sequence[str], columns: Sequence[Sequence[Any]]) -> dict[str, Sequence[Any]]:
    """A column without a name goes by its number, and a repeated name gets one."""
    named: dict[str, Sequence[Any]] = {}
    seen: Counter[str] = Counter()
    for number, (name, column) in enumerate(zip_longest(header, columns), start=1):
        seen[name] += 1
        if name or any(column or ()):
            name = f"{name} ({seen[name]})" if name and seen[name] > 1 else name or str(number)
            named[name] = column or [""] * len(columns[0] if columns else ())
    return named


def by_key(entries: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> dict[str, Sequence[Any]]:
    """Columns from a dictionary for each row."""
    return {key: [entry.get(key) for entry in entries] for key in keys}


def named_classes(cells: list[Any], names: Sequence[str] | None) -> list[Any]:
    """Hugging Face stores a class as its index in `names`, and an unknown one as -1."""
    return list(map(dict(enumerate(names)).get, cells)) if names else cells
