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


class Centring(NamedTuple):
    even_origin: Tensor  # [features], the origin if the target's classes are equally common
    class_pulls: Tensor  # [classes, features], how far each class's share moves the mean
    mix: Tensor  # [classes], a first guess at the target's
    closeness: float  # Of the target's items to the classes, as in `SourceFit.closeness`.

    def origin(self, mix: Tensor) -> Tensor:
        """Where the target's mean would lie with even classes, given that it has this `mix`."""
        return self.even_origin - mix @ self.class_pulls


def fit_centring(source: SourceFit, points: Tensor) -> Centring:
    """Whichever brings the target's `points`, in random order, closest to the classes."""
    cautious, mean = _split_by_prior(source, points), points.mean(dim=0)
    starts = cautious.origin(source.mix), mean - source.mix @ source.classifier.prototypes
    accounts = [_translation(source, points, origin) for origin in starts]
    return max([*filter(None, accounts), cautious], key=lambda centring: centring.closeness)


def _translation(source: SourceFit, points: Tensor, origin: Tensor) -> Centring | None:
    """By EM from `origin`, if the target is just the source, moved a little and in another mix."""
    classifier, mean, sample = source.classifier, points.mean(dim=0), points[:_EM_ITEMS]
    for _ in range(_EM_STEPS):
        mix = class_mix(classifier.logits(source.cosines(sample, origin)).softmax(dim=1))
        origin = mean - mix @ classifier.prototypes
    closeness = source.closeness(source.cosines(sample, origin))
    # A large enough offset can put any target on top of one class.
    is_near = source.gap(origin - classifier.origin) < WIDEST_NEAR_GAP
    fits = is_near and closeness >= LIKE_SOURCE
    return Centring(mean, classifier.prototypes, mix, closeness) if fits else None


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
    return Centring(mean - mix_share * along_classes, pulls, source.mix, closeness)
