"""Whether the domain classifier's evidence lies on the objects or around them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Integers
from rootshift.errors import RootshiftError

RegionVerdict = Literal["object", "background", "both", "neither"]

RESAMPLES = 1000
GRID = 16
REACH = 5  # cells; a map's receptive field carries evidence this far across an outline
MINOR = 0.25  # a region with less than this share of the other's evidence only echoes it


@dataclass(frozen=True)
class Mean:
    """A mean over images, with a 95% interval that resamples near-duplicates together."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Regions:
    inside: Mean
    outside: Mean
    images: int


@dataclass(frozen=True)
class Foreground:
    overall: Regions
    by_class: dict[int, Regions]
    verdict: RegionVerdict  # "neither": no region holds evidence beyond chance


def split_domainness(
    maps: Floats, masks: Flags, groups: Integers, classes: Integers | None = None, *, seed: int = 0
) -> Foreground | None:
    """Mean domainness inside and outside the masks, or None if no image has both regions.

    `maps` is `[n, h, w]`, high where an image is typical of its own side and 0 where neutral.
    `masks` is `[n, H, W]` at any size. Pass both sides together.
    """
    if not len(maps) == len(masks) == len(groups) or not np.isfinite(maps).all():
        raise RootshiftError("each image needs one finite map, one mask and one group")
    usable = masks.any(axis=(1, 2)) & ~masks.all(axis=(1, 2))
    if not usable.any():
        return None
    maps, groups = maps[usable], groups[usable]
    cover = _resized(masks[usable], (maps.shape[1], maps.shape[2]))
    means = np.stack([_weighted_mean(maps, part) for part in (cover, 1 - cover)], axis=1)

    random = np.random.default_rng(seed)
    by_class = {}
    if classes is not None:
        for label in np.unique(classes[usable]):
            rows = classes[usable] == label
            by_class[int(label)] = _regions(means[rows], groups[rows], random)
    verdict = _verdict(_regions(_unmixed(maps, cover), groups, random))
    return Foreground(_regions(means, groups, random), by_class, verdict)


def _resized(images: Floats | Flags, size: tuple[int, int]) -> Floats:
    resized = [F.adaptive_avg_pool2d(torch.tensor(one[None]).float(), size) for one in images]
    return torch.cat(resized).numpy()


def _weighted_mean(maps: Floats, weights: Floats) -> Floats:
    return (maps * weights).sum(axis=(1, 2)) / weights.sum(axis=(1, 2)).clip(min=1e-9)


def _unmixed(maps: Floats, cover: Floats) -> Floats:
    """Each image's evidence far inside and far outside its outline, `[n, 2]`."""
    maps, cover = _resized(maps, (GRID, GRID)), _resized(cover, (GRID, GRID))
    seen = F.avg_pool2d(torch.from_numpy(cover), REACH, 1, REACH // 2, count_include_pad=False)
    return np.stack([_weighted_mean(maps, part.numpy() ** 8) for part in (seen, 1 - seen)], axis=1)


def _regions(means: Floats, groups: Integers, random: np.random.Generator) -> Regions:
    names, group_of = np.unique(groups, return_inverse=True)
    counts = random.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    weights = counts[:, group_of]
    low, high = np.quantile(weights @ means / weights.sum(axis=1)[:, None], [0.025, 0.975], axis=0)
    inside, outside = (
        Mean(*map(float, values)) for values in zip(means.mean(axis=0), low, high, strict=True)
    )
    return Regions(inside, outside, len(means))


def _verdict(regions: Regions) -> RegionVerdict:
    inside, outside = regions.inside, regions.outside
    on_object = inside.low > 0 and inside.value >= MINOR * outside.value
    on_background = outside.low > 0 and outside.value >= MINOR * inside.value
    if on_object:
        return "both" if on_background else "object"
    return "background" if on_background else "neither"
