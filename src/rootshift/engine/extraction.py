"""From a collection to features: what is cached is read, and the rest is decoded and computed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rootshift.data.collection import Collection
from rootshift.data.items import FeatureRow, Item
from rootshift.engine.batch_runner import Outcome
from rootshift.engine.domain import Domain
from rootshift.engine.feature_cache import FeatureCache
from rootshift.engine.fetching import Numbered, fetched, in_batches
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.progress import progress_bar

_ROWS_A_SUMMARY = 1024

Summary = Callable[[Tensor], Tensor]  # From some items' features to what is kept of each.


class Extraction:
    """Features gathered straight into one array, so that they are never held twice."""

    def __init__(self, count: int, summary: Summary | None = None) -> None:
        self.digests = [""] * count
        self.originals: dict[int, int] = {}  # For the row of each copy, the row that is computed.
        self._summary, self._unsummarised = summary, dict[int, NDArray[Any]]()
        self._failures: dict[int, str] = {}
        self._features: NDArray[Any] = np.empty(0)

    def record(self, row: int, outcome: Outcome) -> None:
        if isinstance(outcome, str):
            self._failures[row] = outcome
        elif not self._summary:
            self._keep(row, outcome)
        else:
            self._unsummarised[row] = outcome
            if len(self._unsummarised) == _ROWS_A_SUMMARY:
                self._summarise()

    def outcomes(self) -> list[Outcome]:
        self._finish()
        return [self._failures.get(row) or self._features[row] for row in range(len(self.digests))]

    def of(self, collection: Collection) -> Domain:
        self._finish()
        readable = collection.skipping(self._failures)
        kept = [row for row in range(len(collection)) if row not in self._failures]
        features = torch.from_numpy(self._features[kept] if self._failures else self._features)
        return Domain.of(readable, features, tuple(self.digests[row] for row in kept))

    def _keep(self, row: int, values: NDArray[Any]) -> None:
        if not len(self._features):
            self._features = np.empty((len(self.digests), *values.shape), values.dtype)
        self._features[row] = values

    def _summarise(self) -> None:
        if self._summary and self._unsummarised:
            summaries = self._summary(torch.from_numpy(np.stack([*self._unsummarised.values()])))
            for row, values in zip(self._unsummarised, summaries.numpy(), strict=True):
                self._keep(row, values)
            self._unsummarised.clear()

    def _finish(self) -> None:
        self._summarise()
        for row, original in self.originals.items():
            if original in self._failures:
                self._failures[row] = self._failures[original]
            else:
                self._features[row] = self._features[original]


def extract(
    items: Sequence[Item],
    title: str | None,
    compute: Callable[[Iterable[list[Item]]], Iterator[list[Outcome]]],
    batch_size: int,
    cache: FeatureCache | None = None,
    summary: Summary | None = None,
    *,
    hashes: bool = True,
) -> Extraction:
    """Without `hashes` no file is read here, so copies are not seen and no cache can be used."""
    results = Extraction(len(items), summary)
    under_way: deque[int] = deque()  # The rows that `compute` has taken and not yet answered.

    def batches(missing: Iterable[Numbered]) -> Iterator[list[Item]]:
        for batch in in_batches(missing, batch_size):
            under_way.extend(row for row, _ in batch)
            yield [item for _, item in batch]

    with progress_bar(title, len(items)) as advance:
        missing = _not_cached(items, cache, results, advance) if hashes else fetched(items)
        for outcomes in compute(batches(missing)):
            for outcome in outcomes:
                results.record(row := under_way.popleft(), outcome)
                if cache and not isinstance(outcome, str):
                    cache.put(results.digests[row], outcome)
            advance(len(outcomes))
    return results


def _not_cached(
    items: Sequence[Item],
    cache: FeatureCache | None,
    results: Extraction,
    advance: Callable[[int], None],
) -> Iterator[Numbered]:
    """Record what is known already, and yield one item for each content that is not."""
    first_rows: dict[str, int] = {}
    waiting: dict[str, Numbered] = {}
    for row, item in fetched(items):
        try:
            results.digests[row] = digest = item.digest()
        except UnreadableItem as error:
            results.record(row, str(error))
        else:
            if first_rows.setdefault(digest, row) != row:
                results.originals[row] = first_rows[digest]
            elif cache and (features := cache.get(digest)) is not None:
                results.record(row, features)
            elif item is items[row]:
                waiting[digest] = row, item
                continue
            else:  # It was fetched into memory, so it cannot wait.
                yield row, item
                continue
        advance(1)
    # In order of content, so that file names cannot change a batch or its rounding.
    yield from (waiting[digest] for digest in sorted(waiting))


def given_features(collection: Collection) -> Domain:
    rows = [item for item in collection.items if isinstance(item, FeatureRow)]
    if len(rows) != len(collection):
        raise RootshiftError(
            f"{collection.name}: the model was fitted on feature arrays, so it takes no images"
        )
    features = torch.from_numpy(np.stack([row.features for row in rows]))
    return Domain.of(collection, features, tuple(row.digest() for row in rows))
