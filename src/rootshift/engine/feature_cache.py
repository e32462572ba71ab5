"""Where an extractor's features of each item are kept in the cache."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rootshift.cache import Cache, cache_key
from rootshift.encoders.encoder import Extractor
from rootshift.encoders.runtime import Runtime


class FeatureCache:
    """Each part of a concatenation has its own entries, which any other one can use."""

    def __init__(
        self,
        cache: Cache,
        extractor: Extractor,
        fingerprint: Callable[[Extractor], str],
        runtime: Runtime,
    ) -> None:
        parts, cuts = extractor.split()
        self._columns = [slice(*ends) for ends in pairwise([0, *cuts, None])]
        self._cache = cache
        precision = runtime.dtype, runtime.quantises
        self._identities = [cache_key(fingerprint(part), precision) for part in parts]

    def get(self, digest: str) -> NDArray[Any] | None:
        found = []
        for identity in self._identities:
            if (features := self._cache.get(identity + digest)) is None:
                return None
            found.append(features)
        return np.concatenate(found)

    def put(self, digest: str, features: NDArray[Any]) -> None:
        for identity, columns in zip(self._identities, self._columns, strict=True):
            self._cache.put(identity + digest, features[columns])
