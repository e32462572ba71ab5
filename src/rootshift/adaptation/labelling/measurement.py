"""Accuracy with a 95% interval, from the labels of a random sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from rootshift.aliases import Flags, Floats

FEWEST_FOR_A_FIGURE = 10
_FEWEST_FOR_A_SLOPE = 20
_LEAST_VARIANCE_LEFT = 0.7  # A small sample can overrate how well confidence foretells errors.
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class MeasuredAccuracy:
    accuracy: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, predicted: Sequence[object], truth: Sequence[object]) -> Self:
        right = sum(guess == label for guess, label in zip(predicted, truth, strict=True))
        return cls._wilson(right / len(truth), len(truth), len(truth))

    @classmethod
    def given_confidence(
        cls, right: Flags, confidences: Floats, population_mean: float | None
    ) -> Self:
        """Correct for a sample that is surer or less sure than its population.

        This is prediction-powered inference (Angelopoulos et al., 2023). It holds whether or not
        the confidences are calibrated, and narrows the interval as far as they foretell errors.
        """
        count, accuracy = len(right), float(right.mean())
        has_slope = count >= _FEWEST_FOR_A_SLOPE and right.std() and confidences.std()
        if population_mean is None or not has_slope:
            return cls._corrected(accuracy, count, count)
        slope = np.clip(np.cov(right, confidences, ddof=0)[0, 1] / confidences.var(), 0, 1)
        left = max((right - slope * confidences).var() / right.var(), _LEAST_VARIANCE_LEFT)
        accuracy = np.clip(accuracy + slope * (population_mean - confidences.mean()), 0, 1)
        return cls._corrected(float(accuracy), count, count / float(left))

    @classmethod
    def _corrected(cls, accuracy: float, count: int, effective_count: float) -> Self:
        """With the continuity correction, as cross-validation adds noise of its own."""
        half_an_item = 0.5 / effective_count
        low = cls._wilson(max(accuracy - half_an_item, 0), count, effective_count).low
        high = cls._wilson(min(accuracy + half_an_item, 1), count, effective_count).high
        return cls(accuracy, low, high, count)

    @classmethod
    def _wilson(cls, accuracy: float, count: int, effective_count: float) -> Self:
        weight = _Z**2 / effective_count
        middle = (accuracy + weight / 2) / (1 + weight)
        half = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
        low, high = (round(end, 12) + 0.0 for end in (middle - half, middle + half))
        return cls(accuracy, low, high, count)


@dataclass(frozen=True)
class Measurements:
    before: MeasuredAccuracy  # The source-only model.
    without_labels: MeasuredAccuracy  # The method's model, before it learned from any.
    after: MeasuredAccuracy

    @property
    def finding(self) -> str:
        after = self.after
        if after.count < FEWEST_FOR_A_FIGURE:
            return (
                f"Too few random items have labels for a figure ({after.count}): the model's "
                f"accuracy may be anywhere from {after.low:.0%} to {after.high:.0%}."
            )
        return (
            f"Measured on {after.count} random target items, the model's accuracy is "
            f"{after.accuracy:.0%} ({after.low:.0%} to {after.high:.0%}). On those items it had "
            f"{self.without_labels.accuracy:.0%} without labels."
        )
