"""How much accuracy a batch loses, estimated without its labels.

A witness, a linear classifier on the backbone's features of the reference, gives each of the
model's answers a chance of being right. The loss is the fall in that chance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rootshift.adaptation.labelling.measurement import FEWEST_FOR_A_FIGURE, MeasuredAccuracy
from rootshift.adaptation.uncertainty.estimate import AccuracyEstimate
from rootshift.monitoring.accumulation import Excess, Rise, Rises, UsualRate, find_excess
from rootshift.monitoring.faults import Signs
from rootshift.monitoring.frames import UNKNOWN, Frames
from rootshift.monitoring.witness import Witness

_Z = 1.96
_MARGIN, _MARGIN_A_LOSS = 0.04, 0.5  # Beyond sampling noise. Large losses are told less exactly.
_LEAST_VARIANCE = 0.25  # As a share of that of plain right and wrong.
_LEAST_RATE = 0.03


class Harm(NamedTuple):
    answers: Tensor  # [items]
    chances: Tensor  # [items], that the answer is right
    rise: Rise  # Of the error rate.
    loss: float | None  # None where it cannot be told.
    estimate: AccuracyEstimate
    finding: str | None  # Set if the loss raises an alarm.


class HarmEstimator:
    def __init__(self, reference: Frames, classes: int) -> None:
        is_labelled = reference.labels != UNKNOWN
        taught = reference.labels.where(is_labelled, reference.answers)
        self._witness, beliefs = Witness.cross_fitted(reference.features, taught, classes)
        self.reference_answers, chances = self._judged(reference, beliefs)
        self._usual = UsualRate(1 - float(chances.mean()), reference.size)
        rate = max(self._usual.rate, _LEAST_RATE)
        self._variance = max(float(chances.var()), _LEAST_VARIANCE * rate * (1 - rate))
        self._precision = rate * (1 - rate) / self._variance  # Of a chance, against a plain trial.
        is_right = (self.reference_answers == reference.labels)[is_labelled].float()
        self.accuracy = float(is_right.mean()) if len(is_right) else None
        self._labelled = len(is_right)

    def answers(self, frames: Frames) -> Tensor:
        return self._judged(frames, self._witness.beliefs(frames.features))[0]

    def assess(
        self,
        frames: Frames,
        signs: Signs,
        earlier: Sequence[Rises],
        max_loss: float,
        measured: MeasuredAccuracy | None,
    ) -> Harm:
        answers, chances = self._judged(frames, self._witness.beliefs(frames.features))
        rise = Rise(1 - float(chances.mean()) - self._usual.rate, frames.size * self._precision)
        usual = UsualRate(self._usual.rate, self._usual.weight * self._precision)
        excess = find_excess("loss", [{"loss": rise}, *earlier], usual, max_loss)
        if measured:
            level = self.accuracy if self.accuracy is not None else 1 - usual.rate
            rise, usual = (
                Rise(level - measured.accuracy, measured.count),
                UsualRate(1 - level, self._labelled or usual.weight),
            )
            # A few labels are not sure by themselves, but they can bear out the other signs.
            is_borne_out = (excess or signs.is_remote) and rise.size > max_loss
            excess = (
                Excess(rise.size, 1)
                if is_borne_out
                else find_excess("loss", [{"loss": rise}, *earlier], usual, max_loss)
            )
            estimate = AccuracyEstimate(measured.accuracy, measured.low, measured.high, True)
            return Harm(
                answers, chances, rise, rise.size, estimate, _finding("Measured", excess, max_loss)
            )
        is_told = not signs.is_remote and all(fault.kind == "unreadable" for fault in signs.faults)
        estimate = self._estimate(rise.size, frames.size, is_told=is_told)
        if not is_told:
            return Harm(answers, chances, rise, None, estimate, None)
        return Harm(
            answers, chances, rise, rise.size, estimate, _finding("Estimated", excess, max_loss)
        )

    def _judged(self, frames: Frames, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """The answers, which without a model are the witness's own, and the chance of each."""
        answers = frames.answers.where(frames.answers != UNKNOWN, beliefs.argmax(dim=1))
        return answers, beliefs.gather(1, answers[:, None])[:, 0]

    def _estimate(self, loss: float, items: int, *, is_told: bool) -> AccuracyEstimate:
        level = 1 - self._usual.rate if self.accuracy is None else self.accuracy
        accuracy = min(max(level - loss, 0.0), 1.0)
        rate = (accuracy * items + 2) / (items + 4)
        noise = _Z * math.sqrt(rate * (1 - rate) * (1 / items + 1 / self._usual.weight))
        margin = math.hypot(noise, _MARGIN + _MARGIN_A_LOSS * abs(loss))
        if is_told and self.accuracy is not None and items >= FEWEST_FOR_A_FIGURE:
            return AccuracyEstimate(
                accuracy, max(accuracy - margin, 0), min(accuracy + margin, 1), True
            )
        return AccuracyEstimate(accuracy, 0.0, 1.0, False)


def _finding(how: str, excess: Excess | None, max_loss: float) -> str | None:
    if not excess:
        return None
    span = f" over the last {excess.batches} batches" if excess.batches > 1 else ""
    return (
        f"{how} accuracy has fallen by about {100 * excess.size:.0f} points{span}; "
        f"the limit is {100 * max_loss:g}."
    )
