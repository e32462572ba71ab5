"""Trying corrections on the target, alone and together, and offering one only if it helps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rootshift.aliases import Floats, Integers, Pixels
from rootshift.diagnosis.causes import in_points
from rootshift.diagnosis.remedies.corrections import Correction

MOST_TOGETHER = 3
LEAST_GAIN = 0.03
_STANDARD_ERRORS = 2.5  # More than for one 95% interval, as the best of several trials is taken.
_STANDARD_ERRORS_IF_COSTLY = 1.0
_LEAST_FURTHER_GAIN = 0.01


@dataclass(frozen=True)
class Gain:
    """In 0..1, with an interval over the images. A loss is negative."""

    gained: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, changes: Floats, standard_errors: float = 1.96) -> Self:
        """From each image's change. One more of each sign keeps the interval from being empty."""
        mean = float(changes.mean())
        margin = standard_errors * float(np.append(changes, [-1, 1]).std()) / len(changes) ** 0.5
        return cls(mean, max(mean - margin, -1), min(mean + margin, 1), len(changes))

    @property
    def points(self) -> str:
        return in_points(self.gained, self.low, self.high)


class CorrectionTrial(NamedTuple):
    correction: Correction
    gain: Gain


class Judge:
    """Scores a classifier on corrected images against `beliefs`, `[images, classes]`."""

    def __init__(
        self,
        classify: Callable[[Pixels], Integers],
        pixels: Pixels,
        beliefs: Floats,
        answers: Integers,
    ) -> None:
        self._classify, self._pixels = classify, pixels
        self._beliefs = np.pad(beliefs, ((0, 0), (0, 1)))  # An answer of -1 is never right.
        self._before = self._hits(answers)

    def changes(self, correction: Correction) -> Floats:
        return self._hits(self._classify(correction.apply(self._pixels))) - self._before

    def best_of(self, corrections: Sequence[Correction]) -> CorrectionTrial:
        trials = (
            CorrectionTrial(correction, Gain.of(self.changes(correction), _STANDARD_ERRORS))
            for correction in corrections
        )
        return max(trials, key=lambda trial: trial.gain.gained)

    def best_together(
        self, trials: Sequence[CorrectionTrial], costly: Collection[str] = ()
    ) -> CorrectionTrial | None:
        """Add the others to the best while they help. None if it does not surely help.

        `costly` causes are known from the source's labels to do harm, so undoing one needs less
        evidence from the target.
        """
        best, *others = sorted(trials, key=lambda trial: -trial.gain.gained)
        for other in others[:MOST_TOGETHER]:
            if len(best.correction.steps) < MOST_TOGETHER:
                both = self.best_of([best.correction.joined(other.correction)])
                if both.gain.gained > best.gain.gained + _LEAST_FURTHER_GAIN:
                    best = both
        margin = best.gain.gained - best.gain.low
        if any(name in costly for name in best.correction.causes):
            margin *= _STANDARD_ERRORS_IF_COSTLY / _STANDARD_ERRORS
        return best if best.gain.gained > max(margin, LEAST_GAIN) else None

    def _hits(self, answers: Integers) -> Floats:
        return self._beliefs[np.arange(len(answers)), answers]
