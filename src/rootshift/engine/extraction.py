"""From a collection to features: what is cached is read, and the rest is decoded and computed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rootshift.data.collection import Collection
from rootshift.data.items import FeatureRow, Item
from rootshift.engine.batch_runner import Outcome
from rootshift.engine.domain import Domain
from rootshift.engine.feature_cache import FeatureCache
from rootshift.engine.fetching import Numbered, fetched, in_batches
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.progress import progress_bar


def extract(
    collection: Collection,
    compute: Callable[[Iterable[list[Item]]], Iterator[list[Outcome]]],
    batch_size: int,
    cache: FeatureCache | None,
) -> Domain:
    results = _Results(len(collection))
    under_way: deque[int] = deque()  # The rows that `compute` has taken and not yet answered.

    def batches(missing: Iterable[Numbered]) -> Iterator[list[Item]]:
        for batch in in_batches(missing, batch_size):
            under_way.extend(row for row, _ in batch)
            yield [item for _, item in batch]

    with progress_bar(f"Reading {collection.name}", len(collection)) as advance:
        for outcomes in compute(batches(_not_cached(collection, cache, results, advance))):
            for outcome in outcomes:
                results.record(row := under_way.popleft(), outcome)
                if cache and not isinstance(outcome, str):
                    cache.put(results.digests[row], outcome)
            advance(len(outcomes))
    return results.of(collection)


class _Results:
    """Features gathered straight into one array, so that they are never held twice."""

    def __init__(self, count: int) -> None:
        self.digests = [""] * count
        self.originals: dict[int, int] = {}  # For the row of each copy, the row that is computed.
        self._failures: dict[int, str] = {}
        self._features: NDArray[Any] | None = None

    def record(self, row: int, outcome: Outcome) -> None:
        if isinstance(outcome, str):
            self._failures[row] = outcome
            return
        if self._features is None:
            self._features = np.empty((len(self.digests), *outcome.shape), outcome.dtype)
        self._features[row] = outcome

    def of(self, collection: Collection) -> Domain:
        failures = self._failures
        failures |= {row: failures[was] for row, was in self.originals.items() if was in failures}
        readable = collection.skipping(failures)
        kept = [row for row in range(len(collection)) if row not in failures]
        features = torch.from_numpy(self._features)
        for row, original in self.originals.items():
            features[row] = features[original]
        digests = tuple(self.digests[row] for row in kept)
        return Domain.of(readable, features[kept] if failures else features, digests)


def _not_cached(
    collection: Collection,
    cache: FeatureCache | None,
    results: _Results,
    advance: Callable[[int], None],
) -> Iterator[Numbered]:
    """Record what is known already, and yield one item for each content that is not."""
    first_rows: dict[str, int] = {}
    waiting: dict[str, Numbered] = {}
    for row, item in fetched(collection.items):
        try:
            results.digests[row] = digest = item.digest()
        except UnreadableItem as error:
            results.record(row, str(error))
        else:
            if first_rows.setdefault(digest, row) != row:
                results.originals[row] = first_rows[digest]
            elif cache and (features := cache.get(digest)) is not None:
                results.record(row, features)
            elif item is collection.items[row]:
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
