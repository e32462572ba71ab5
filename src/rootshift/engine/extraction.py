"""From a collection to features: what is cached is read, and the rest is decoded and computed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rootshift.data.collection import Collection
from rootshift.data.items import FeatureRow, Item
from rootshift.engine.batch_runner import Outcome
from rootshift.engine.domain import Domain
from rootshift.engine.feature_cache import FeatureCache
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.progress import progress_bar


def extract(
    collection: Collection,
    compute: Callable[[Sequence[Item]], Iterator[Outcome]],
    cache: FeatureCache | None,
) -> Domain:
    results = _Results(len(collection))
    waiting: dict[str, list[int]] = defaultdict(list)  # Copies are computed once.
    with progress_bar(f"Reading {collection.name}", len(collection)) as advance:
        for row, item in enumerate(collection.items):
            try:
                results.digests[row] = digest = item.digest()
                outcome: Outcome | None = cache.get(digest) if cache else None
            except UnreadableItem as error:
                outcome = str(error)
            if outcome is None:
                waiting[digest].append(row)
            else:
                results.record([row], outcome)
                advance(1)
        # In order of content, so that file names cannot change a batch or its rounding.
        waiting = dict(sorted(waiting.items()))
        items = [collection.items[rows[0]] for rows in waiting.values()]
        for (digest, rows), outcome in zip(waiting.items(), compute(items), strict=True):
            results.record(rows, outcome)
            if cache and not isinstance(outcome, str):
                cache.put(digest, outcome)
            advance(len(rows))
    return results.of(collection)


class _Results:
    """Features gathered straight into one array, so that they are never held twice."""

    def __init__(self, count: int) -> None:
        self.digests = [""] * count
        self._failures: dict[int, str] = {}
        self._features: NDArray[Any] | None = None

    def record(self, rows: list[int], outcome: Outcome) -> None:
        if isinstance(outcome, str):
            self._failures.update(dict.fromkeys(rows, outcome))
            return
        if self._features is None:
            self._features = np.empty((len(self.digests), *outcome.shape), outcome.dtype)
        self._features[rows] = outcome

    def of(self, collection: Collection) -> Domain:
        readable = collection.skipping(self._failures)
        kept = [row for row in range(len(collection)) if row not in self._failures]
        features = torch.from_numpy(self._features)
        return Domain.of(
            readable,
            features[kept] if self._failures else features,
            tuple(self.digests[row] for row in kept),
        )


def given_features(collection: Collection) -> Domain:
    rows = [item for item in collection.items if isinstance(item, FeatureRow)]
    if len(rows) != len(collection):
        raise RootshiftError(
            f"{collection.name}: the model was fitted on feature arrays, so it takes no images"
        )
    features = torch.from_numpy(np.stack([row.features for row in rows]))
    return Domain.of(collection, features, tuple(row.digest() for row in rows))
