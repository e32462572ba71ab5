"""One look at each sampled image, shared by the estimate, the masks and the causes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift import defaults
from rootshift.aliases import Floats, Integers, Pixels
from rootshift.data.images import resize_all
from rootshift.data.items import Item
from rootshift.data.reading import Reading
from rootshift.diagnosis.detection import Detection
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.encoders.extraction import BatchEncoder, batch_size, extract
from rootshift.encoders.runtime import Runtime
from rootshift.encoders.workers import map_on_threads

_PATCH_GRID = 16
_FEWEST_PATCHES = 14
_DETAIL_SIZE = 96
_JPEG_BLOCK = 16


@dataclass(frozen=True)
class Observation:
    """Rows as in `Detection`: the source's items, then the target's."""

    pixels: Pixels  # [items, 224, 224, 3]
    details: Pixels  # [items, 96, 96, 3], from the centre at the file's own resolution
    sizes: Integers  # [items, 2], width and height
    pooled: Tensor  # [items, width]
    patches: Floats  # [items, 16, 16, width]
    backbone: str
    embed: Callable[[Pixels], Floats]  # `pooled` for other images, such as simulated ones.


class _PooledAndPatches(Extractor):
    """`[items, 1 + patches, width]`: the pooled features, then a grid, padded to one width."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.backbone = encoder

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.backbone.normalise(pixels[:, 0])
        grids, pooled = self.backbone.activations(images)
        grid = [g for g in (images, *grids) if g.shape[-1] >= _FEWEST_PATCHES][-1]
        patches = F.adaptive_avg_pool2d(grid.float(), _PATCH_GRID).flatten(2).mT
        rows = [pooled.flatten(1)[:, None].float(), patches]
        width = max(part.shape[-1] for part in rows)
        return torch.cat([F.pad(part, (0, width - part.shape[-1])) for part in rows], dim=1).half()


def observe(detection: Detection, encoder: Encoder, runtime: Runtime) -> Observation:
    extractor = _PooledAndPatches(encoder)
    sides = (detection.source, detection.target)
    features = torch.cat([extract(side, extractor, runtime).features for side in sides])
    reading = Reading(defaults.SIZE, encoder.reading.white_level)
    looks = map_on_threads(lambda item: _look(item, reading), detection.items)
    pixels, details, sizes = map(np.stack, zip(*looks, strict=True))
    patches = features[:, 1:].unflatten(1, (_PATCH_GRID, _PATCH_GRID)).numpy()
    encode, size = BatchEncoder(extractor, runtime).encode, encoder.reading.size

    def embed(images: Pixels) -> Floats:
        batches = np.array_split(images, -(-len(images) // batch_size(encoder, runtime)))
        encoded = map_on_threads(encode, (resize_all(b, (size, size))[:, None] for b in batches))
        return np.concatenate([rows[:, 0].astype(np.float32) for rows in encoded])

    pooled, name = features[:, 0].float(), encoder.spec.architecture
    return Observation(pixels, details, sizes, pooled, patches, name, embed)


def _look(item: Item, reading: Reading) -> tuple[Pixels, Pixels, Integers]:
    picture = item.picture(reading, full_size=True)
    left, top = (
        max(side - _DETAIL_SIZE, 0) // 2 // _JPEG_BLOCK * _JPEG_BLOCK for side in picture.size
    )
    width, height = (min(side, _DETAIL_SIZE) for side in picture.size)
    detail = np.asarray(picture.crop((left, top, left + width, top + height)))
    detail = np.pad(detail, ((0, _DETAIL_SIZE - height), (0, _DETAIL_SIZE - width), (0, 0)), "edge")
    return item.views(reading)[0], detail, np.array(picture.size)
