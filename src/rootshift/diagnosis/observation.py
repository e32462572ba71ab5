"""What is known of each sampled image, for the estimate, the masks and the causes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift import defaults
from rootshift.aliases import Floats, Integers, Pixels
from rootshift.data.decoded import copies_of
from rootshift.data.pixels.images import resize_all
from rootshift.diagnosis.detection import Detection
from rootshift.encoders.backbones import short_name
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.engine.fetching import for_each

_PATCH_GRID = 16
_FEWEST_PATCHES = 14


@dataclass(frozen=True)
class Observation:
    """The arrays' rows are those of `Detection`: the source's items, then the target's."""

    source: Domain  # With the backbone's pooled features, and near duplicates as its groups.
    target: Domain
    pixels: Pixels  # [items, 224, 224, 3]
    details: Pixels  # [items, 96, 96, 3], from the centre at the file's own resolution
    sizes: Integers  # [items, 2], width and height
    patches: Floats  # [items, 16, 16, width]
    backbone: str
    embed: Callable[[Pixels], Floats]  # Pooled features of other images, such as simulated ones.

    @property
    def pooled(self) -> Floats:
        return np.concatenate([self.source.features, self.target.features])


class _PooledAndPatches(Extractor):
    """`[items, 1 + patches, width]`: the pooled features, then a grid, padded to one width."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        encoder.require_grids("explain")
        self.backbone = encoder

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.backbone.normalise(pixels[:, 0])
        grids, pooled = self.backbone.activations(images)
        grid = [grids[0], *(g for g in grids if g.shape[-1] >= _FEWEST_PATCHES)][-1]
        patches = F.adaptive_avg_pool2d(grid.float(), _PATCH_GRID).flatten(2).mT
        rows = [pooled.flatten(1)[:, None].float(), patches]
        width = max(part.shape[-1] for part in rows)
        return torch.cat([F.pad(part, (0, width - part.shape[-1])) for part in rows], dim=1).half()


def observe(detection: Detection, encoder: Encoder, engine: Engine) -> Observation:
    """The items must come from `decoded_once`."""
    extractor = engine.keep((_PooledAndPatches, encoder), lambda: _PooledAndPatches(encoder))
    sides = [engine.read(side, extractor) for side in (detection.source, detection.target)]
    source, target = (
        replace(side, features=side.features[:, 0].float(), groups=detection.groups[rows])
        for side, (_, rows) in zip(sides, detection.sides(), strict=True)
    )
    patches = np.concatenate([side.features[:, 1:].numpy() for side in sides])
    copies = for_each(copies_of, detection.items)

    def embed(images: Pixels) -> Floats:
        resized = resize_all(images, (encoder.preprocessing.size,) * 2)
        return engine.encode(resized[:, None], extractor)[:, 0].astype(np.float32)

    return Observation(
        source,
        target,
        pixels=np.stack([copy.squares[defaults.SIZE] for copy in copies]),
        details=np.stack([copy.detail for copy in copies]),
        sizes=np.array([copy.size for copy in copies]),
        patches=patches.reshape(len(patches), _PATCH_GRID, _PATCH_GRID, -1),
        backbone=short_name(encoder.spec.architecture),
        embed=embed,
    )
