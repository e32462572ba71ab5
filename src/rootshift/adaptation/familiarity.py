"""Where an item stops looking like any known class."""

import math

import torch
from torch import Tensor

_RIVAL_QUANTILE = 0.75
_FENCE_QUARTILE_GAPS = 4.5  # Three standard deviations of a normal distribution.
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
    near, typical = best.acos().quantile(torch.tensor([0.25, 0.5]))
    fence = (typical + _FENCE_QUARTILE_GAPS * (typical - near)).clamp(max=math.pi).cos()
    return threshold.maximum(fence).minimum(held_out.amax(dim=1).quantile(_MOST_SOURCE_FLAGGED))
