"""What all results share: they are plain data that converts to JSON, a table and HTML."""

import html
from abc import ABC, abstractmethod
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS_SHOWN = 12


class Result(ABC):
    """A frozen dataclass. Fields with `repr=False` are bulky and stay out of the summary."""

    @property
    @abstractmethod
    def headline(self) -> str:
        """The result in a sentence or two."""

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """The result's main table."""

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {**plain(self), "headline": self.headline}

    def to_frame(self) -> DataFrame:
        from pandas import DataFrame

        return DataFrame(self.rows())

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.headline)}</p>{self.to_frame().to_html(max_rows=_ROWS_SHOWN)}"


def plain(value: Any) -> Any:
    """Dataclasses as dictionaries, all the way down."""
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.repr}
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return value.item() if hasattr(value, "item") else value
