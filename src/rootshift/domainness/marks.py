"""Templates for a mark that recurs on a few images of one side and on none of the other.

Gradient descent tends to miss a stamp on a tenth of the images, as it can fit them all by heart
first. So each image's most unusual cells are tried directly, as whitened matched filters.
"""

from typing import NamedTuple

import torch
from torch import Tensor

MARKS = 4  # Half of them for each side.

_CANDIDATES_AN_IMAGE = 2
_OTHER_IMAGES_NEEDED = 3
_LEAST_LEAD = 1.3  # Their response, over the strongest on the other side.
_SHRINKAGE = 0.01
_IMAGES_AT_ONCE = 32
_IMAGES_FOR_COVARIANCE = 96


class Marks(NamedTuple):
    """`features @ weight + bias` is 0 at the other side's best match, and 1 on a typical mark."""

    weight: Tensor  # [width, MARKS]. The source's marks come first; a column of zeros is none.
    bias: Tensor  # [MARKS]


def find_marks(features: Tensor, is_target: Tensor) -> Marks:
    """`features` is `[images, cells, width]`."""
    sample = features[:: len(features) // _IMAGES_FOR_COVARIANCE + 1].flatten(0, 1).float()
    spread, mean = torch.std_mean(sample, dim=0)
    spread += 0.1 * spread.mean() + 1e-6
    values, axes = torch.linalg.eigh(((sample - mean) / spread).T.cov())
    whitening = axes / spread[:, None] / (values.clamp(min=0) + _SHRINKAGE).sqrt()

    candidates = []
    for block in features.split(_IMAGES_AT_ONCE):
        cells = (block.float() - mean) @ whitening
        unusual = cells.norm(dim=2).topk(_CANDIDATES_AN_IMAGE).indices
        candidates.append(cells.take_along_dim(unusual[..., None], dim=1).flatten(0, 1))
    filters = whitening @ torch.nn.functional.normalize(torch.cat(candidates), dim=1).T
    responses = torch.cat(  # [images, candidates]
        [
            ((block.float() - mean) @ filters).amax(dim=1)
            for block in features.split(_IMAGES_AT_ONCE)
        ]
    )

    marks = Marks(mean.new_zeros(len(mean), MARKS), mean.new_zeros(MARKS))
    for is_own, places in zip((~is_target, is_target), torch.arange(MARKS).chunk(2), strict=True):
        if is_own.sum() <= _OTHER_IMAGES_NEEDED:
            continue
        # The strongest response is to the candidate's own image, so it does not count.
        typical = responses[is_own].topk(_OTHER_IMAGES_NEEDED + 1, dim=0).values[-1]
        rival = responses[~is_own].amax(dim=0).clamp(min=1)
        leads, best = (typical / rival).topk(len(places))
        for place, lead, candidate in zip(places, leads, best, strict=True):
            if lead > _LEAST_LEAD:
                gap = typical[candidate] - rival[candidate]
                marks.weight[:, place] = filters[:, candidate] / gap
                marks.bias[place] = -(mean @ filters[:, candidate] + rival[candidate]) / gap
    return marks
