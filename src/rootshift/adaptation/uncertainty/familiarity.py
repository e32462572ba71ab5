"""Telling the items that a model was made for from those that it was not."""

import math
import warnings
from typing import NamedTuple, Self

import scipy
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.refine.prototypes import Scaling
from rootshift.adaptation.refine.source_fit import SourceFit
from rootshift.learning import TINY

_ITEMS_A_LANDMARK = 6
_FEWEST_A_LANDMARK = 3  # So that no single item can be recognised in a model.
_MOST_LANDMARKS = 500  # For each half of a side.
_MOST_SOURCE_ITEMS = 10_000
_FAMILIAR_SHARE = 0.94
_CORE_SHARE = 0.7  # The most typical target items, which are taken to belong there.
_CROWD_SHARE = 0.25  # A smaller cluster of similar items may be foreign as a whole.
_LEAST_SIMILARITY = 0.55  # As a share of the median item's similarity.
_MOST_DISTANCE = 3.5  # As a multiple of the median item's squared distance.
_OUTLIER_FENCE = 2.5  # In interquartile ranges above the median.
_NEIGHBOURS = 3
_ROWS_AT_ONCE = 1024


class Familiarity(NamedTuple):
    """An item is familiar within the radius of any landmark: the centre of a group of items."""

    scale: Tensor  # With `angular`, a `Scaling`.
    angular: Tensor
    landmarks: Tensor  # [landmarks, features]
    radii: Tensor  # [landmarks], squared
    # [features + 1], weights and a bias. Above 0, a box holds no object, however near it lies.
    background: Tensor

    @classmethod
    def blank(cls, landmarks: int, features: int) -> Self:
        shapes = (landmarks, features), (landmarks,), (features + 1,)
        return cls(*Scaling.blank(features), *map(torch.zeros, shapes))

    @classmethod
    def fit(cls, source: SourceFit, target: Tensor | None = None) -> Self:
        """`target` is distinct raw features, in random order. It may hold foreign items."""
        points = source.points[:: math.ceil(len(source.points) / _MOST_SOURCE_ITEMS)].unique(dim=0)
        sides = [points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))]]
        if target is not None:
            target = source.scaling.apply(target)
            sides.append(target[_belonging(target, points, source.scaling)])
        found = zip(*(_landmarks(side, source.scaling) for side in sides), strict=True)
        landmarks, radii = map(torch.cat, found)
        return cls(*source.scaling, landmarks, radii, torch.zeros(points.shape[1] + 1))

    def flags(self, features: Tensor) -> Tensor:
        points = Scaling(self.scale, self.angular).apply(features)
        is_far = (_squared_distances(points, self.landmarks) - self.radii).amin(dim=1) > 0
        return is_far | ((points * self.background[:-1]).sum(dim=1) + self.background[-1] > 0)


def _belonging(target: Tensor, source: Tensor, scaling: Scaling) -> Tensor:
    """Which target items are near the source, or near the most typical part of the target."""
    to_crowd = _nearest(target, target, int(_CROWD_SHARE * len(target)))[:, -1]
    remoteness = to_crowd + _nearest(target, source, _NEIGHBOURS).mean(dim=1)
    in_core = remoteness <= remoteness.quantile(_CORE_SHARE)
    nearest = _nearest(target, torch.cat([source, target[in_core]]), _NEIGHBOURS + 1)
    distances = nearest[:, :-1].where(~in_core[:, None], nearest[:, 1:]).mean(dim=1)
    unrelated = 2 if scaling.angular else 2 * source.var(dim=0, correction=0).sum()
    usual = distances.median()
    is_similar = unrelated - distances >= _LEAST_SIMILARITY * (unrelated - usual)
    lower, median, upper = remoteness.quantile(torch.tensor([0.25, 0.5, 0.75]))
    is_inlier = remoteness <= median + _OUTLIER_FENCE * (upper - lower)
    return in_core | (is_inlier & is_similar & (distances <= _MOST_DISTANCE * usual))


def _landmarks(points: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """Each half of the items gives landmarks, and shows how far new ones lie from the other's."""
    can_halve = len(points) >= 2 * _FEWEST_A_LANDMARK
    halves = [points[::2], points[1::2]] if can_halve else [points, points]
    centres, spreads = zip(*(_groups(half, scaling) for half in halves), strict=True)
    relative = [
        (_squared_distances(half, centre) / spread).amin(dim=1)
        for half, centre, spread in zip(halves[::-1], centres, spreads, strict=True)
    ]
    return torch.cat(centres), torch.cat(relative).quantile(_FAMILIAR_SHARE) * torch.cat(spreads)


def _groups(points: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """The centres of k-means groups, and the typical distance of each one's items."""
    count = min(max(len(points) // _ITEMS_A_LANDMARK, 1), _MOST_LANDMARKS)
    with warnings.catch_warnings(action="ignore"):  # Of empty groups, which are dropped below.
        found = scipy.cluster.vq.kmeans2(
            points.numpy(), points[:count].numpy(), iter=5, minit="matrix"
        )
    centres, groups = (torch.from_numpy(part) for part in found)
    centres = F.normalize(centres, dim=1) if scaling.angular else centres
    sizes = groups.bincount(minlength=count)
    squares = groups.bincount((points - centres[groups]).square().sum(dim=1), minlength=count)
    kept = sizes >= min(_FEWEST_A_LANDMARK, len(points))
    return centres[kept], (squares / (sizes - 1).clamp(min=1))[kept].sqrt().clamp(min=TINY)


def _squared_distances(points: Tensor, others: Tensor) -> Tensor:
    # From a point among them, so that features far from zero lose no precision.
    points, others = points - others[:1], others - others[:1]
    return points.square().sum(dim=1)[:, None] - 2 * points @ others.T + others.square().sum(dim=1)


def _nearest(points: Tensor, others: Tensor, count: int) -> Tensor:
    """The `count` smallest squared distances of each point, in rising order."""
    blocks = (_squared_distances(block, others) for block in points.split(_ROWS_AT_ONCE))
    return torch.cat([b.topk(min(count, len(others)), dim=1, largest=False).values for b in blocks])
