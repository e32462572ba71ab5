"""One kind of features, in the form in which a few labels go furthest."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.learning import TINY

_AXES = 96
_MOST_ITEMS = 2000
_WHITENING = 0.2  # At 0 the axes keep their lengths, and at 1 they are all as long.


class PrincipalSpace(NamedTuple):
    """The target's principal axes, partly whitened."""

    mean: Tensor  # [features]
    axes: Tensor  # [features, axes]

    @classmethod
    def blank(cls, features: int, axes: int) -> Self:
        return cls(torch.zeros(features), torch.zeros(features, axes))

    @classmethod
    def fit(cls, target: Tensor) -> Self:
        """`target` is in random order."""
        sample = target[:_MOST_ITEMS].float()
        mean, count = sample.mean(dim=0), min(_AXES, max(len(sample) // 2, 1))
        _, lengths, axes = torch.linalg.svd(sample - mean, full_matrices=False)
        lengths = (lengths[:count] / lengths[0].clamp(min=TINY)).clamp(min=1e-3)
        return cls(mean, axes[:count].T * lengths**-_WHITENING)

    def directions(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.mean) @ self.axes, dim=1)
