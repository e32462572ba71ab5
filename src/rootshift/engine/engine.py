"""The device, the cache and the warm networks, behind one small interface."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from rootshift import defaults
from rootshift.aliases import Floats, Pixels
from rootshift.cache import Cache
from rootshift.data.collection import Collection
from rootshift.data.items import Item
from rootshift.encoders.backbones import BackboneLike, as_backbone, build_encoder
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.encoders.runtime import Runtime
from rootshift.engine.batch_runner import BatchRunner, Outcome, batch_size
from rootshift.engine.domain import Domain
from rootshift.engine.extraction import Extraction, Summary, extract, given_features
from rootshift.engine.feature_cache import FeatureCache
from rootshift.engine.ray_cluster import map_on_ray
from rootshift.engine.threads import map_on_threads
from rootshift.errors import RootshiftError

_MOST_KEPT = 6
_BATCHES_A_TASK = 2
# For smaller images the network is quicker than a file in the cache.
_SMALLEST_CACHED_SIZE = 33


class Engine:
    """Runs networks, and keeps them ready for the next call.

    Calls without an engine share one for each device. Make your own to decide how long the
    networks stay in memory: they go when it does.

    Args:
        device: `auto`, `cpu`, `cuda`, `cuda:1`, `mps` and so on.
        ray: The address of a Ray cluster to compute on, or `local`.

    Example:
        >>> engine = rootshift.Engine("cpu")
        >>> rootshift.features("photo.png", engine=engine)
    """

    def __init__(self, device: str = defaults.DEVICE, *, ray: str | None = None) -> None:
        self.runtime, self.cache, self.ray = Runtime.choose(device), Cache(), ray
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        # By identity, so an extractor's weights must not change once it has been run.
        self._runners: WeakKeyDictionary[Extractor, BatchRunner] = WeakKeyDictionary()
        self._fingerprints: WeakKeyDictionary[Extractor, str] = WeakKeyDictionary()

    def read(self, collection: Collection, extractor: Extractor | None) -> Domain:
        """Run `extractor` on each item that the cache lacks. None takes feature arrays."""
        if extractor is None or collection.holds_features:
            return given_features(collection)
        return self._extract(collection.items, f"Reading {collection.name}", extractor).of(
            collection
        )

    def summarise(
        self, collection: Collection, extractor: Extractor | None, summary: Summary
    ) -> tuple[Collection, Tensor]:
        """The items that could be read, and the summary of each one's features, which are dropped.

        On Ray, the workers also do the hashing and keep the cache.
        """
        title, items = f"Reading {collection.name}", collection.items
        if extractor is None or collection.holds_features:
            return collection, summary(given_features(collection).features)
        if self.ray and not extractor.stays_local:
            work = partial(_summariser, self.runtime, self.cache, extractor, summary)
            size = _BATCHES_A_TASK * batch_size(extractor, self.runtime)
            found = extract(items, title, partial(self.map, work), size, hashes=False)
        else:
            found = self._extract(items, title, extractor, summary)
        domain = found.of(collection)
        return domain.collection, domain.features

    def read_again(self, domain: Domain, extractor: Extractor) -> Tensor:
        """Other features of a domain's items, row for row."""
        again = self.read(domain.collection, extractor)
        if len(again) < len(domain):
            lost = again.collection.skipped[-1]
            raise RootshiftError(f"{lost.path}: can no longer be read: {lost.reason}")
        return again.features

    def encode(self, images: Pixels, extractor: Extractor) -> Floats:
        """Features of `[items, views, H, W, 3]` that are in memory, without the cache."""
        batches = np.array_split(images, -(-len(images) // batch_size(extractor, self.runtime)))
        return np.concatenate(list(self._map_here(self.runner(extractor).encode, batches)))

    def map[Task, Made](
        self, make_work: Callable[[], Callable[[Task], Made]], tasks: Iterable[Task]
    ) -> Iterator[Made]:
        """Run the tasks here or on Ray. `make_work` is the costly setup, done once a process."""
        tasks = iter(tasks)
        if (first := next(tasks, None)) is None:
            return iter(())
        tasks = chain([first], tasks)
        if self.ray:
            on_gpu = self.runtime.device.type == "cuda"
            return map_on_ray(make_work, tasks, address=self.ray, on_gpu=on_gpu)
        return self._map_here(make_work(), tasks)

    def encoder(self, backbone: BackboneLike, **options: Any) -> Encoder:
        """`build_encoder`, once for each named backbone. Copy the result before changing it."""
        backbone = as_backbone(backbone)
        build = partial(build_encoder, backbone, **options)
        if not isinstance(backbone.network, str):
            return build()  # The user may have trained their module since the last call.
        weights = file_state(Path(backbone.weights)) if backbone.weights else None
        return self.keep((repr(backbone), weights, *sorted(options.items())), build)

    def keep[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        """The result of `make`, which is remembered for the few most recent keys."""
        made = self._kept[key] = self._kept.pop(key, None) or make()
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return made

    def fingerprint(self, extractor: Extractor) -> str:
        if extractor not in self._fingerprints:
            self._fingerprints[extractor] = extractor.fingerprint()
        return self._fingerprints[extractor]

    def runner(self, extractor: Extractor) -> BatchRunner:
        """What computes a batch of items, without the cache."""
        if extractor not in self._runners:
            self._runners[extractor] = BatchRunner(extractor, self.runtime)
        return self._runners[extractor]

    def _extract(
        self,
        items: Sequence[Item],
        title: str | None,
        extractor: Extractor,
        summary: Summary | None = None,
    ) -> Extraction:
        cache = None
        if extractor.preprocessing.size >= _SMALLEST_CACHED_SIZE and not extractor.stays_local:
            cache = FeatureCache(self.cache, extractor, self.fingerprint, self.runtime)
        on_ray = partial(BatchRunner, extractor, self.runtime)
        compute = partial(self.map, on_ray if self.ray else partial(self.runner, extractor))
        if extractor.stays_local:
            compute = partial(self._map_here, BatchRunner(extractor, self.runtime))
        found = extract(items, title, compute, batch_size(extractor, self.runtime), cache, summary)
        self.cache.keep_to_limit()
        return found

    def _map_here[Task, Made](
        self, work: Callable[[Task], Made], tasks: Iterable[Task]
    ) -> Iterator[Made]:
        return map_on_threads(work, tasks) if self.runtime.is_thread_safe else map(work, tasks)


def _summariser(
    runtime: Runtime, cache: Cache, extractor: Extractor, summary: Summary
) -> Callable[[Sequence[Item]], list[Outcome]]:
    """What a Ray worker does with its items, in an engine of its own."""
    engine = Engine("cpu")
    engine.runtime, engine.cache = runtime, cache
    return lambda items: engine._extract(items, None, extractor, summary).outcomes()


def file_state(file: Path) -> Hashable:
    """A value that changes when the file is written or replaced."""
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
