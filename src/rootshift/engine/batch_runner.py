"""Decoding one batch of items and running a network on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rootshift.aliases import Pixels
from rootshift.data.items import Item
from rootshift.encoders.encoder import Extractor
from rootshift.encoders.runtime import Runtime
from rootshift.engine.decoding import decode_batch
from rootshift.errors import RootshiftError

# Small on a CPU, so that activations stay in its caches.
_CPU_BATCH_PIXELS = 8 * 224**2
_ACCELERATOR_BATCH_PIXELS = 64 * 224**2
_MOST_IN_A_BATCH = 256

Outcome = NDArray[Any] | str  # An item's features, or why it has none.


class BatchRunner:
    """The work for one batch of items. Threads here and Ray workers elsewhere both call it."""

    def __init__(self, extractor: Extractor, runtime: Runtime) -> None:
        self._extractor = extractor.for_inference(runtime)
        self._device = runtime.device
        self._views_at_once = self._full_batch = batch_size(extractor, runtime)
        # Threads decode faster than a CPU computes, but slower than an accelerator does.
        self._decoders = 0 if runtime.is_cpu else torch.get_num_threads()

    def __call__(self, items: Sequence[Item]) -> list[Outcome]:
        processes = self._decoders if len(items) >= self._full_batch else 0
        batch = decode_batch(items, self._extractor.preprocessing, processes)
        outcomes: dict[int, Outcome] = {**batch.failures}
        for rows, pixels in batch.stacks:
            outcomes.update(zip(rows, self.encode(pixels), strict=True))
        return [outcomes[row] for row in range(len(items))]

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
    return min(max(1, pixels // extractor.preprocessing.size**2), _MOST_IN_A_BATCH)
