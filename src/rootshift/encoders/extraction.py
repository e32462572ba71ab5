"""From a collection to features: what is cached is read, and the rest is decoded and computed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rootshift.aliases import Integers, Pixels
from rootshift.cache import Cache, cache_key
from rootshift.data.collection import Collection
from rootshift.data.items import FeatureRow, Item
from rootshift.encoders.encoder import Concatenation, Extractor
from rootshift.encoders.runtime import Runtime
from rootshift.encoders.workers import map_tasks
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.progress import progress_bar

# Small on a CPU, so that activations stay in its caches.
_CPU_BATCH_PIXELS = 8 * 224**2
_ACCELERATOR_BATCH_PIXELS = 64 * 224**2
_MOST_IN_A_BATCH = 256
# For smaller images the network is quicker than a file in the cache.
_SMALLEST_CACHED_SIZE = 33

Outcome = NDArray[Any] | str  # An item's features, or why it has none.


@dataclass(frozen=True)
class Extracted:
    collection: Collection  # The items that could be read. The rest are in its `skipped`.
    features: torch.Tensor  # [items, ...]
    digests: tuple[str, ...]

    def copies(self) -> Integers:
        """An id for each item, shared by those with the same content and ordered by content."""
        return np.unique(self.digests, return_inverse=True)[1]

    def select(self, rows: Integers) -> "Extracted":
        digests = tuple(self.digests[row] for row in rows)
        return Extracted(self.collection.select(rows), self.features[rows], digests)

    def in_content_order(self) -> "Extracted":
        return self.select(np.argsort(self.digests, kind="stable"))


def extract(collection: Collection, extractor: Extractor | None, runtime: Runtime) -> Extracted:
    """Run `extractor` on every item. With None, the items must be features already."""
    if extractor is None or collection.holds_features:
        return _given_features(collection)
    is_cached = extractor.reading.size >= _SMALLEST_CACHED_SIZE
    cache = _FeatureCache(extractor, runtime) if is_cached else None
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
        outcomes = _compute(items, extractor, runtime)
        for (digest, rows), outcome in zip(waiting.items(), outcomes, strict=True):
            results.record(rows, outcome)
            if cache and not isinstance(outcome, str):
                cache.put(digest, outcome)
            advance(len(rows))
    if cache:
        cache.trim()
    return results.of(collection)


class BatchEncoder:
    """The work for one batch of items. Threads here and Ray workers elsewhere both call it."""

    def __init__(self, extractor: Extractor, runtime: Runtime) -> None:
        self._extractor = extractor.for_inference(runtime)
        self._device = runtime.device
        self._views_at_once = batch_size(extractor, runtime)

    def __call__(self, items: Sequence[Item]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        by_view_count: dict[int, dict[int, Pixels]] = defaultdict(dict)
        for place, item in enumerate(items):
            try:
                views = item.views(self._extractor.reading)
                by_view_count[len(views)][place] = views
            except UnreadableItem as error:
                outcomes[place] = str(error)
        for decoded in by_view_count.values():
            features = self.encode(np.stack(list(decoded.values())))
            outcomes.update(zip(decoded, features, strict=True))
        return [outcomes[place] for place in range(len(items))]

    def encode(self, pixels: Pixels) -> NDArray[Any]:
        """Features of `[items, views, H, W, 3]`. A batch that exhausts the device is halved."""
        step = max(1, self._views_at_once // pixels.shape[1])
        if len(pixels) > step:
            parts = [self.encode(pixels[at : at + step]) for at in range(0, len(pixels), step)]
            return np.concatenate(parts)
        try:
            with torch.inference_mode():
                features = self._extractor(torch.from_numpy(pixels).to(self._device)).cpu()
        except torch.OutOfMemoryError as error:
            if len(pixels) == 1:
                raise RootshiftError(
                    f"{self._device} has too little memory for one item"
                ) from error
            self._views_at_once = len(pixels) // 2 * pixels.shape[1]
        else:
            if not features.isfinite().all():
                raise RootshiftError("the backbone gave non-finite features (NaN or inf)")
            return features.numpy()
        return self.encode(pixels)  # Outside the handler, which keeps the failed batch alive.


def batch_size(extractor: Extractor, runtime: Runtime) -> int:
    pixels = _CPU_BATCH_PIXELS if runtime.is_cpu else _ACCELERATOR_BATCH_PIXELS
    return min(max(1, pixels // extractor.reading.size**2), _MOST_IN_A_BATCH)


def _compute(items: Sequence[Item], extractor: Extractor, runtime: Runtime) -> Iterator[Outcome]:
    size = batch_size(extractor, runtime)
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    for outcomes in map_tasks(partial(BatchEncoder, extractor, runtime), batches, runtime):
        yield from outcomes


class _FeatureCache:
    """Each part of a concatenation has its own entries, which any other one can use."""

    def __init__(self, extractor: Extractor, runtime: Runtime) -> None:
        parts, self._cuts = [extractor], []
        if isinstance(extractor, Concatenation):
            parts, self._cuts = extractor.parts.values(), np.cumsum(extractor.widths)[:-1].tolist()
        self._identities = [cache_key(part.fingerprint(), runtime.dtype) for part in parts]
        self._cache = Cache()
        self.trim = self._cache.trim

    def get(self, digest: str) -> NDArray[Any] | None:
        found = []
        for identity in self._identities:
            if (features := self._cache.get(cache_key(identity, digest))) is None:
                return None
            found.append(features)
        return np.concatenate(found)

    def put(self, digest: str, features: NDArray[Any]) -> None:
        for identity, part in zip(self._identities, np.split(features, self._cuts), strict=True):
            self._cache.put(cache_key(identity, digest), part)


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

    def of(self, collection: Collection) -> Extracted:
        readable = collection.skipping(self._failures)
        kept = [row for row in range(len(collection)) if row not in self._failures]
        features = torch.from_numpy(self._features)
        return Extracted(
            readable,
            features[kept] if self._failures else features,
            tuple(self.digests[row] for row in kept),
        )


def _given_features(collection: Collection) -> Extracted:
    rows = [item for item in collection.items if isinstance(item, FeatureRow)]
    if len(rows) != len(collection):
        raise RootshiftError(
            f"{collection.name}: the model was fitted on feature arrays, so it takes no images"
        )
    features = torch.from_numpy(np.stack([row.features for row in rows]))
    return Extracted(collection, features, tuple(row.digest() for row in rows))
