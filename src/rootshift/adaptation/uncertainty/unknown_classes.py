"""Finding classes that the target has and the source lacks."""

import math

import torch
from torch import Tensor

from rootshift.adaptation.refine.neighbour_graph import NeighbourGraph

NO_LEAST_COSINE = -2.0
_SOURCE_QUANTILE = 0.07
_RIVAL_QUANTILE = 0.75
# The fence is set from the closest items, which unknown ones cannot move. For a normal
# distribution it lies 2.5 standard deviations from the mean.
_CLOSEST_QUANTILES = (0.05, 0.25)
_FENCE_GAPS = 3.27
_KNOWN_CLOSENESS = 0.5  # Of the median held-out item's cosine. No closer item is unknown.
_CLEAR_LEAD = 2.5  # Of a best cosine over a second-best one.
_LEAST_PURITY = 0.6


def least_known_cosines(cosines: Tensor, held_out: Tensor, graph: NeighbourGraph) -> Tensor:
    """For the source and the target, the best cosine below which an item is of an unknown class.

    The source's comes from its `held_out` cosines. The target's comes from its ``[items,
    classes]``: a fence for outliers, or else what items would score if their own class were
    unknown, which is their second-best cosine.
    """
    if not len(held_out):
        return torch.full((2,), NO_LEAST_COSINE)
    best, second = cosines.topk(2, dim=1).values.clamp(-1, 1).unbind(dim=1)
    nearest, near = best.acos().quantile(torch.tensor(_CLOSEST_QUANTILES))
    fence = (near + _FENCE_GAPS * (near - nearest)).clamp(max=math.pi).cos()
    known, rival = held_out.amax(dim=1), second.quantile(_RIVAL_QUANTILE)
    on_target = rival.maximum(fence).minimum(_KNOWN_CLOSENESS * known.median())
    # Hard items of known classes score low too. So the bar holds only where most items have a
    # clear class, and those below it are mostly each other's neighbours.
    is_low = (best < on_target).float()
    purity = is_low @ graph.total(is_low[:, None])[:, 0] / (is_low @ graph.weights.sum(dim=1))
    if purity > _LEAST_PURITY and near.cos() > _CLEAR_LEAD * rival:
        return torch.stack([known.quantile(_SOURCE_QUANTILE), on_target])
    return torch.full((2,), NO_LEAST_COSINE)
