"""A monitor's history as a bounded number of columns, for the page's charts."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rootshift.monitoring.history import BatchRecord

MOST_COLUMNS = 150


class Column(NamedTuple):
    first: int  # The numbers of its batches.
    last: int
    worst: BatchRecord
    class_mix: dict[str, float]  # The mean over its batches.


def columns_of(entries: Sequence[BatchRecord]) -> list[Column]:
    """Past `MOST_COLUMNS`, neighbours share a column, and it shows the worst of them."""
    step = math.ceil(len(entries) / MOST_COLUMNS)
    columns = []
    for start in range(0, len(entries), step):
        some, mix = entries[start : start + step], Counter[str]()
        for entry in some:
            mix.update(entry.check.class_mix)
        worst, total = max(some, key=lambda entry: entry.check.severity), mix.total()
        shares = {name: share / total for name, share in mix.items()}
        columns.append(Column(some[0].number, some[-1].number, worst, shares))
    return columns
