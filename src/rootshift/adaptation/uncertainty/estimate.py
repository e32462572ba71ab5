"""Accuracy on the target, estimated without its labels.

Any model's predictions are scored against a reference: beliefs about each target item's class.
The estimate assumes that every item belongs to one of the source's classes.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_MARGIN = 0.06  # The half width of a reliable range, before sampling noise is added.
_STANDARD_ERRORS = 1.645
# Where the reference is not reliable, whole clusters may have the wrong class. The truth is then
# typically this share of what the reference gives, and seldom under the second share.
_TYPICAL_SHARE, _LEAST_SHARE = 0.85, 0.25
_UNRELIABLE_MARGIN = 0.15


@dataclass(frozen=True)
class AccuracyEstimate:
    accuracy: float  # No more than a guess, unless it is `reliable`.
    low: float
    high: float
    reliable: bool


@dataclass(frozen=True)
class Estimates:
    before: AccuracyEstimate  # Of the source-only model.
    after: AccuracyEstimate


@dataclass(frozen=True)
class Reference:
    rows: Tensor  # [sample], in the target
    beliefs: Tensor  # [sample, classes], each row sums to 1
    reliable: bool

    def hits(self, guesses: Tensor) -> Tensor:
        """``[sample, classes]``: the chance that an item is of a class and is guessed as such."""
        return self.beliefs * (guesses[:, None] == torch.arange(self.beliefs.shape[1]))

    def estimate(self, guesses: Tensor) -> AccuracyEstimate:
        """Of any model's class index for each of `rows`; -1 is certainly wrong."""
        hits, items = self.hits(guesses).sum(dim=1), len(guesses)
        accuracy, is_disputed = min(float(hits.mean()), 1.0), guesses != self.beliefs.argmax(dim=1)
        # Laplace's rule of succession keeps the range open around an estimate of 0 or 1.
        rate = (accuracy * items + 1) / (items + 2)
        noise = _STANDARD_ERRORS * math.sqrt(rate * (1 - rate) / (items + 2))
        if self.reliable:
            # The low end gives no credit where the reference prefers another class.
            margin = math.hypot(noise, _MARGIN)
            low, high = float((hits * ~is_disputed).mean()) - margin, accuracy + margin
        else:
            # The reference may be wrong, so the model may be right wherever the two disagree.
            disputed = float(is_disputed.float().mean())
            low = _LEAST_SHARE * accuracy - noise
            high = accuracy + math.hypot(noise, _UNRELIABLE_MARGIN) + disputed
            accuracy *= _TYPICAL_SHARE
        return AccuracyEstimate(accuracy, max(low, 0.0), min(high, 1.0), self.reliable)


def estimate_accuracy(predicted: Tensor, reference: Reference) -> AccuracyEstimate:
    """`predicted` is any model's class index for each item of the whole target."""
    return reference.estimate(predicted[reference.rows])


def estimate_by_agreement(predicted: Tensor, adapted: Tensor, reference: Reference) -> Estimates:
    """For a model with features of its own, and so with few of the `adapted` model's mistakes.

    Where both agree they are right more often than the beliefs say. The range spans both figures.
    """
    by_beliefs, after = (estimate_accuracy(answers, reference) for answers in (predicted, adapted))
    if not reference.reliable:
        return Estimates(by_beliefs, after)
    agreement = float((predicted == adapted)[reference.rows].float().mean())
    accuracy = min(agreement, after.accuracy)
    change = accuracy - by_beliefs.accuracy
    low, high = by_beliefs.low + min(change, 0), by_beliefs.high + max(change, 0)
    before = AccuracyEstimate(accuracy, max(low, 0.0), min(high, 1.0), reliable=True)
    return Estimates(before, after)


def class_accuracy(predicted: Tensor, reference: Reference) -> Tensor:
    """``[classes]``: the estimated share of each class's items that `predicted` gets right."""
    return reference.hits(predicted[reference.rows]).sum(dim=0) / reference.beliefs.sum(dim=0)
