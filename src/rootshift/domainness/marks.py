"""Templates for a mark that recurs on a few images of one side and on none of the other.

Gradient descent tends to miss a stamp on a tenth of the images, as it can fit them all by heart
first. So each image's most unusual cells are tried directly, as whitened matched filters.
"""

from typing import NamedTuple

import torch
from torch import Tensor

MARKS = 4  # Half of them for each side.

_CANDIDATES_AN_IMAGE = 2
_FEWEST_MARKED_IMAGES = 4
_LEAST_LEAD = 1.5  # A marked image's response, over the strongest on the other side.
_COST_OF_A_WEAK_MATCH = 3
_SHRINKAGE = 0.01
_IMAGES_AT_ONCE = 32
_IMAGES_FOR_COVARIANCE = 96


class Marks(NamedTuple):
    """`features @ weight + bias` is 0 at the other side's best match, and 1 at twice that."""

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
    for is_own, columns in zip((~is_target, is_target), torch.arange(MARKS).chunk(2), strict=True):
        rivals = responses[~is_own].amax(dim=0).clamp(min=1)
        matches = responses[is_own] > _LEAST_LEAD * rivals  # [own images, candidates]
        # An image has a mark or not. Many weak matches mean a gradual trait, such as shading.
        weak = ((responses[is_own] > rivals) & ~matches).sum(dim=0)
        for column in columns:
            lead, best = (matches.sum(dim=0) - _COST_OF_A_WEAK_MATCH * weak).max(dim=0)
            # What most images show, training finds unaided and maps better.
            if lead < _FEWEST_MARKED_IMAGES or matches[:, best].sum() > is_own.sum() / 2:
                break
            marks.weight[:, column] = filters[:, best] / rivals[best]
            marks.bias[column] = -mean @ marks.weight[:, column] - 1
            matches = matches[~matches[:, best]]  # The next mark must account for other images.
    return marks
