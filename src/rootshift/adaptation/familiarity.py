"""Where an item stops looking like any known class."""

import math

import torch
from torch import Tensor

_RIVAL_QUANTILE = 0.75
# The fence is set from the closest items, which strangers cannot move. For a normal distribution
# it lies three standard deviations from the mean.
_CLOSEST_QUANTILES = (0.05, 0.25)
_FENCE_GAPS = 3.8
_MOST_SOURCE_FLAGGED = 0.05


def familiarity_threshold(cosines: Tensor, held_out: Tensor) -> Tensor:
    """The best cosine below which an item is flagged, for a side with these ``[items, classes]``.

    An item's second-best cosine is what it would score if its own class were unknown, so no labels
    are needed. With few classes those are too low to help, and a fence for outliers takes over.
    An item as close to a class as the source's `held_out` items are is never flagged.
    """
    best, rival = cosines.topk(2, dim=1).values.clamp(-1, 1).unbind(dim=1)
    threshold = rival.quantile(_RIVAL_QUANTILE)
    if not len(held_out):
        return threshold
    nearest, near = best.acos().quantile(torch.tensor(_CLOSEST_QUANTILES))
    fence = (near + _FENCE_GAPS * (near - nearest)).clamp(max=math.pi).cos()
    return threshold.maximum(fence).minimum(held_out.amax(dim=1).quantile(_MOST_SOURCE_FLAGGED))
