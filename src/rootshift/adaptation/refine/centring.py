"""Telling the target's offset from the effect of its class mix. Both move its mean."""

from typing import NamedTuple

import torch
from torch import Tensor

from rootshift.adaptation.refine.class_prior import class_mix
from rootshift.adaptation.refine.source_fit import SourceFit

WIDEST_NEAR_GAP = 1.5
LIKE_SOURCE = 0.85  # The least closeness of a target that looks like the source.
_MIX_VARIANCE = 1.2  # The squared coefficient of variation of an uneven target's class shares.
_LEAST_SHARE_ALONG = 0.04  # Of an offset's squared length, along the class means.
_LEAST_CONTRACTION = 0.2
_RIDGE = 1e-3  # The class means are linearly dependent.
_EM_STEPS = 8
_EM_ITEMS = 500
_OFFSET_COST = 0.1  # Per unit of its squared length, where the items' squared distances cost 1.


class Centring(NamedTuple):
    even_origin: Tensor  # [features], the origin if the target's classes are equally common
    class_pulls: Tensor  # [classes, features], how far each class's share moves the mean
    mix: Tensor  # [classes], a first guess at the target's
    closeness: float  # Of the target's items to the classes, as in `SourceFit.closeness`.
    plain_closeness: float  # The same without an offset that was fitted to raise it.

    def origin(self, mix: Tensor) -> Tensor:
        """Where the target's mean would lie with even classes, given that it has this `mix`."""
        return self.even_origin - mix @ self.class_pulls


def fit_centring(source: SourceFit, points: Tensor) -> Centring:
    """A translation if it is the simplest account of `points`, which are in random order."""
    cautious, classifier = _split_by_prior(source, points), source.classifier
    same_mix = points.mean(dim=0) - source.mix @ classifier.prototypes
    starts = cautious.origin(source.mix), same_mix, classifier.origin
    accounts = [_translation(source, points, origin, cautious) for origin in starts]
    best = min([*accounts, cautious], key=lambda account: _cost(source, points, account))
    is_near = source.gap(best.origin(best.mix) - classifier.origin) < WIDEST_NEAR_GAP
    return best if is_near and best.closeness >= max(LIKE_SOURCE, cautious.closeness) else cautious


def _translation(source: SourceFit, points: Tensor, origin: Tensor, plain: Centring) -> Centring:
    """By EM from `origin`, as if the target were just the source, moved and in another mix."""
    classifier, mean, sample = source.classifier, points.mean(dim=0), points[:_EM_ITEMS]
    for _ in range(_EM_STEPS):
        mix = class_mix(classifier.logits(source.cosines(sample, origin)).softmax(dim=1))
        origin = mean - mix @ classifier.prototypes
    closeness = source.closeness(source.cosines(sample, origin))
    return Centring(mean, classifier.prototypes, mix, closeness, plain.closeness)


def _cost(source: SourceFit, points: Tensor, account: Centring) -> float:
    """What is left between the items and their nearest classes, and the length of the offset.

    Closeness cannot choose: some offset puts a target of one class on top of any other class.
    """
    classifier, origin = source.classifier, account.origin(account.mix)
    items = (points[:_EM_ITEMS] - origin) @ classifier.projection
    distances = torch.cdist(items, classifier.prototypes @ classifier.projection).amin(dim=1)
    left = float(distances.square().mean()) / source.class_variance
    return left + _OFFSET_COST * source.gap(origin - classifier.origin)


def _split_by_prior(source: SourceFit, points: Tensor) -> Centring:
    """Split the move of the mean into an offset and a change of mix, by their prior variances.

    A mix can only move it along the class means, and does so most with few classes that stay well
    apart. An offset's part along them grows with its whole size.
    """
    classifier, mean = source.classifier, points.mean(dim=0)
    offset = mean - source.points.mean(dim=0)
    origins = classifier.origin, classifier.origin + offset
    closeness = max(source.closeness(source.cosines(points, origin)) for origin in origins)
    classes, width = classifier.prototypes.shape
    by_mix = _MIX_VARIANCE * closeness**2 / classes
    by_offset = source.gap(offset) * min(max(classes / width, _LEAST_SHARE_ALONG), 1)
    mix_share = by_mix / (by_mix + by_offset) if by_mix else 0.0

    prototypes = classifier.prototypes @ classifier.projection
    gram = prototypes @ prototypes.T
    gram += _RIDGE * gram.diagonal().mean().clamp(min=_RIDGE) * torch.eye(len(gram))
    moved = prototypes @ ((mean - classifier.origin) @ classifier.projection)
    along_classes = torch.linalg.solve(gram, moved) @ classifier.prototypes
    # A shift brings the class means closer together. Ignoring that would overstate the offset,
    # which would give the largest class more items, and so on.
    contraction = max(closeness**2, _LEAST_CONTRACTION)
    pulls = (1 - mix_share) * contraction * classifier.prototypes
    return Centring(mean - mix_share * along_classes, pulls, source.mix, closeness, closeness)
