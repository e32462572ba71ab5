"""Accuracy on the target, estimated without its labels.

Any model's predictions are scored against a reference: beliefs about each target item's class.
The estimate assumes that every item belongs to one of the source's classes.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rootshift.adaptation.calibration import temper

_BELIEF_POWER = 1.4  # Smoothing flattens probabilities more than it should.
_SOURCE_ONLY_VOTE = 0.1
# The share of predictions that adapting changed measures how hard the shift is. The harder it is,
# the more often whole clusters get a wrong class, which no confidence shows.
_UNSEEN_ERRORS_A_CHANGE = 0.2
_SPREAD_A_CHANGE = 0.3
_LEAST_SPREAD = 0.025
_UNCHECKED_SPREAD = 0.2
_DOWNSIDE = 1.4  # Unseen errors make an estimate too high more often than too low.
_STANDARD_ERRORS = 1.645


@dataclass(frozen=True)
class AccuracyEstimate:
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Reference:
    rows: Tensor  # [sample], in the target
    beliefs: Tensor  # [sample, classes], each row sums to 1
    trust: float  # The share of the beliefs that is expected to hold.
    spread: float  # How far an estimate may be off, sampling noise apart.

    @classmethod
    def of_both(cls, rows: Tensor, source_only: Tensor, refined: Tensor) -> "Reference":
        """From the two models' probabilities, before any calibration to the target."""
        changed = float((source_only.argmax(dim=1) != refined.argmax(dim=1)).float().mean())
        beliefs = temper(refined, _BELIEF_POWER).lerp(
            temper(source_only, _BELIEF_POWER), _SOURCE_ONLY_VOTE
        )
        trust = 1 - _UNSEEN_ERRORS_A_CHANGE * changed
        return cls(rows, beliefs, trust, _LEAST_SPREAD + _SPREAD_A_CHANGE * changed)

    @classmethod
    def of_source_only(cls, rows: Tensor, probabilities: Tensor, *, unshifted: bool) -> "Reference":
        """Their calibration on the source carries over only to a target known to be like it."""
        return cls(rows, probabilities, 1.0, _LEAST_SPREAD if unshifted else _UNCHECKED_SPREAD)


def estimate_accuracy(predicted: Tensor, reference: Reference) -> AccuracyEstimate:
    """`predicted` is any model's class index for each target row; -1 is certainly wrong."""
    chances = _hits(predicted, reference).sum(dim=1)
    accuracy = min(float(chances.mean()), 1.0)
    # One imagined hit and one miss keep the range open around an estimate of 0 or 1.
    count = len(chances) + 2
    rate = (accuracy * len(chances) + 1) / count
    noise = _STANDARD_ERRORS * math.sqrt(rate * (1 - rate) / count)
    return AccuracyEstimate(
        accuracy,
        max(accuracy - math.hypot(noise, _DOWNSIDE * reference.spread), 0.0),
        min(accuracy + math.hypot(noise, reference.spread), 1.0),
    )


def class_accuracy(predicted: Tensor, reference: Reference) -> Tensor:
    """``[classes]``: the estimated share of each class's items that `predicted` gets right."""
    return _hits(predicted, reference).sum(dim=0) / reference.beliefs.sum(dim=0)


def _hits(predicted: Tensor, reference: Reference) -> Tensor:
    """``[sample, classes]``: the chance that an item is of a class and is predicted as such."""
    classes = torch.arange(reference.beliefs.shape[1])
    return reference.trust * reference.beliefs * (predicted[reference.rows, None] == classes)
