"""Features of an image's patches, max-pooled by their level of domainness."""

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.levels.levels_settings import Levels
from rootshift.data.preprocessing import Preprocessing
from rootshift.domainness.evidence import Scorer, pool_evidence
from rootshift.domainness.local_features import IMAGE_SIZE, local_features
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.encoders.runtime import Runtime
from rootshift.errors import RootshiftError

SCALES = (32, 64, 128)  # Patch sides, in an image of IMAGE_SIZE.
PATCHES = 100  # At each scale.
LEVELS = ("L", "M", "H")

_DECODED_SIZE = 448
_CROPS_AT_ONCE = 20


class LevelFeatures(Extractor):
    """The whole image's features, then each level's at the three scales, in one row."""

    corners: Tensor  # [scales, PATCHES, 2]. The same for every image, so a result can be repeated.

    def __init__(
        self,
        levels: Levels,
        backbone: Encoder,
        domain: Encoder,
        scorer: Scorer | None,
        finetuned: Encoder | None = None,
        *,
        seed: int = 0,
        shared_size: int | None = None,
    ) -> None:
        super().__init__()
        self.levels = levels
        self.backbone, self.domain = backbone, domain
        self.finetuned, self.scorer = finetuned, scorer
        # Settled here, as the copy that computes has had its batch norm folded away.
        self.shared_size = shared_size or shared_size_for(backbone)
        random = np.random.default_rng(seed)
        corners = [random.integers(0, IMAGE_SIZE - side + 1, (PATCHES, 2)) for side in SCALES]
        self.register_buffer("corners", torch.from_numpy(np.stack(corners)))

    @classmethod
    def restore(cls, encoders: list[Encoder], settings: dict[str, Any]) -> Self:
        scorer = Scorer(settings["scorer_width"]) if settings["scorer_width"] else None
        backbone, domain, *finetuned = encoders
        levels, size = Levels(**settings["levels"]), settings["shared_size"]
        return cls(levels, backbone, domain, scorer, *finetuned, shared_size=size)

    def settings(self) -> dict[str, Any]:
        return {
            "levels": asdict(self.levels),
            "scorer_width": len(self.scorer.mean) if self.scorer else None,
            "shared_size": self.shared_size,
        }

    @property
    def preprocessing(self) -> Preprocessing:
        return replace(self.backbone.preprocessing, size=_DECODED_SIZE)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1] != 1:
            raise RootshiftError("the levels method takes images, not shapes")
        images = pixels[:, 0].permute(0, 3, 1, 2).float()
        whole_encoder, whole = self.finetuned or self.backbone, None
        if self.levels.patches == "crops":
            patches = self.crops(images)
        else:
            grids, pooled = last_grid(self.backbone, _resized(images, self.shared_size))
            patches = self.patch_means(grids.float())
            if not self.finetuned and self.shared_size == self.backbone.preprocessing.size:
                whole = pooled.flatten(1).float()
        if whole is None:
            whole = whole_encoder(_resized(images, whole_encoder.preprocessing.size))
        maps = self._maps(images) if self.levels.grouping == "domainness" else None
        return torch.cat([whole, self.by_level(patches, maps)], dim=1)

    def by_level(self, patches: Tensor, maps: Tensor | None) -> Tensor:
        """Pool `[images, scales, PATCHES, width]` by `[images, h, h]`, or without at random."""
        if maps is not None:
            order = self.patch_means(maps[:, None])[..., 0].argsort(dim=2, stable=True)
            images, scales = (torch.arange(n, device=order.device) for n in order.shape[:2])
            patches = patches[images[:, None, None], scales[:, None], order]
        third = patches.shape[2] // len(LEVELS)  # Split at the 33rd and 66th percentile.
        levels = patches.tensor_split([third, 2 * third], dim=2)
        return torch.cat([level.amax(dim=2).flatten(1) for level in levels], dim=1)

    def crops(self, images: Tensor) -> Tensor:
        """The features of each patch, cut out and run through the network alone."""
        factor = _DECODED_SIZE / IMAGE_SIZE
        features = []
        for image in images:
            for side, corners in zip(SCALES, self.corners * factor, strict=True):
                length = round(side * factor)
                crops = [
                    image[:, y : y + length, x : x + length] for y, x in corners.int().tolist()
                ]
                for block in torch.stack(crops).split(_CROPS_AT_ONCE):
                    features.append(
                        self.backbone(_resized(block, self.backbone.preprocessing.size))
                    )
        return torch.cat(features).unflatten(0, (len(images), len(SCALES), -1))

    def _maps(self, images: Tensor) -> Tensor:
        pixels = _resized(images, self.domain.preprocessing.size)
        if self.scorer is None:
            maps = [self._occlusion(image[0].cpu().numpy()) for image in pixels]
            return torch.from_numpy(np.stack(maps)).to(images.device)
        # In models before format 4, a backbone such as Swin gave its scorer no layers to read.
        cells = local_features(self.domain, pixels)[..., : len(self.scorer.mean)]
        return own_side_evidence(self.scorer, cells)

    @cached_property
    def _occlusion(self) -> Occlusion:
        return Occlusion(self.domain, Runtime(self.corners.device, self.domain.dtype))

    def patch_means(self, grids: Tensor) -> Tensor:
        """The mean of `[images, C, h, h]` over each patch: `[images, scales, PATCHES, C]`."""
        edges = torch.linspace(0, IMAGE_SIZE, grids.shape[-1] + 1, device=grids.device)
        sides = edges.new_tensor(SCALES)[:, None, None, None]
        starts = self.corners[..., None]
        overlaps = torch.minimum(starts + sides, edges[1:]) - torch.maximum(starts, edges[:-1])
        rows, columns = (overlaps.clamp(min=0) / sides).unbind(dim=2)
        return torch.einsum("spyx,ncyx->nspc", rows[..., None] * columns[..., None, :], grids)


def shared_size_for(backbone: Encoder) -> int:
    """Convolutions take any size, and at twice theirs a 32 px patch covers a few cells."""
    return _DECODED_SIZE if backbone.has_batch_norm else backbone.preprocessing.size


def last_grid(backbone: Encoder, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The feature map that patches are pooled from, `[images, C, h, h]`, and the last output."""
    grids, output = backbone.activations(backbone.normalise(pixels[:, 0]))
    if not grids:
        raise RootshiftError("the backbone has no feature map to pool patches from; use crops")
    return grids[-1], output


def own_side_evidence(scorer: Scorer, cells: Tensor) -> Tensor:
    """The side of a new image is not known, so high means typical of the side it looks like."""
    maps = scorer(cells)
    return maps * pool_evidence(maps).sign()[:, None, None]


def split_features(features: Tensor, whole_width: int) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The whole image's part of each row, and each level's at unit length."""
    levels = features[:, whole_width:].chunk(len(LEVELS), dim=1)
    return features[:, :whole_width], tuple(F.normalize(level, dim=1) for level in levels)


def _resized(images: Tensor, size: int) -> Tensor:
    """From `[n, 3, H, W]` to pixels with one view, `[n, 1, size, size, 3]`."""
    if images.shape[-1] != size:
        images = F.interpolate(images, size, mode="bilinear", antialias=size < images.shape[-1])
    return images.permute(0, 2, 3, 1)[:, None]
