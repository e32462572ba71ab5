"""Accuracy on the target, estimated without its labels.

Any model's predictions are scored against a reference: beliefs about each target item's class.
The estimate assumes that every item belongs to one of the source's classes.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rootshift.adaptation.calibration import temper
from rootshift.adaptation.head import Answers

_BELIEF_POWER = 1.4  # Smoothing flattens probabilities more than it should.
_CENTRED_VOTE = 0.1
# The more a shift differs from a plain offset, the more often whole clusters get a wrong class,
# which no confidence shows.
_UNSEEN_ERRORS_A_DISPUTE = 0.3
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
    def of_stages(
        cls, rows: Tensor, source_only: Tensor, centred: Tensor, refined: Tensor
    ) -> "Reference":
        """From uncalibrated probabilities: before adapting, with the offset removed, and after."""
        changed, disputed = (
            float((earlier.argmax(dim=1) != refined.argmax(dim=1)).float().mean())
            for earlier in (source_only, centred)
        )
        beliefs = temper(refined, _BELIEF_POWER).lerp(temper(centred, _BELIEF_POWER), _CENTRED_VOTE)
        trust = 1 - _UNSEEN_ERRORS_A_DISPUTE * disputed
        return cls(rows, beliefs, trust, _LEAST_SPREAD + _SPREAD_A_CHANGE * changed)

    @classmethod
    def of_source_only(cls, rows: Tensor, answers: Answers, *, unshifted: bool) -> "Reference":
        """Calibration on the source carries over only to a target known to be like it."""
        unchecked = max(_UNCHECKED_SPREAD, float(answers.unfamiliar.float().mean()))
        return cls(rows, answers.probabilities, 1.0, _LEAST_SPREAD if unshifted else unchecked)

    def hits(self, guesses: Tensor) -> Tensor:
        """``[sample, classes]``: the chance that an item is of a class and is guessed as such."""
        return self.trust * self.beliefs * (guesses[:, None] == torch.arange(self.beliefs.shape[1]))

    def accuracy(self, guesses: Tensor) -> float:
        """Of a guess for each of `rows`."""
        return min(float(self.hits(guesses).sum(dim=1).mean()), 1.0)


def estimate_accuracy(predicted: Tensor, reference: Reference) -> AccuracyEstimate:
    """`predicted` is any model's class index for each target row; -1 is certainly wrong."""
    accuracy, items = reference.accuracy(predicted[reference.rows]), len(reference.rows)
    # One imagined hit and one miss keep the range open around an estimate of 0 or 1.
    rate = (accuracy * items + 1) / (items + 2)
    noise = _STANDARD_ERRORS * math.sqrt(rate * (1 - rate) / (items + 2))
    return AccuracyEstimate(
        accuracy,
        max(accuracy - math.hypot(noise, _DOWNSIDE * reference.spread), 0.0),
        min(accuracy + math.hypot(noise, reference.spread), 1.0),
    )


def class_accuracy(predicted: Tensor, reference: Reference) -> Tensor:
    """``[classes]``: the estimated share of each class's items that `predicted` gets right."""
    return reference.hits(predicted[reference.rows]).sum(dim=0) / reference.beliefs.sum(dim=0)
