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
_MARGIN = 0.04  # Beyond sampling noise.
# Large losses are told less exactly. Mostly they are understated, as the witness errs alike.
_BELOW_A_LOSS, _ABOVE_A_LOSS = 0.8, 0.4
_LEAST_VARIANCE = 0.25  # As a share of that of plain right and wrong.
_LEAST_RATE = 0.03
_LEAST_SURENESS = 0.75  # A weaker witness still sees large losses, but cannot give an accuracy.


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
        # An answer that turns wrong costs only as much chance as the witness gave the right one.
        sureness = beliefs.gather(1, taught.clamp(min=0)[:, None])[taught != UNKNOWN].mean()
        self._gain = 1 / max(float(sureness), _LEAST_SURENESS)
        self._is_sure = float(sureness) >= _LEAST_SURENESS
        self._usual = UsualRate(1 - float(chances.mean()), reference.size)
        rate = max(self._usual.rate, _LEAST_RATE)
        self._variance = max(float(chances.var()), _LEAST_VARIANCE * rate * (1 - rate))
        # Of one image's estimate, against a plain trial.
        self._precision = rate * (1 - rate) / (self._gain**2 * self._variance)
        is_right = (self.reference_answers == reference.labels)[is_labelled].float()
        self.accuracy = float(is_right.mean()) if len(is_right) else None
        self._labelled = len(is_right)
        self._level = 1 - self._usual.rate if self.accuracy is None else self.accuracy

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
        fall = 1 - float(chances.mean()) - self._usual.rate
        rise = Rise(self._gain * fall, frames.size * self._precision)
        usual = UsualRate(self._usual.rate, self._usual.weight * self._precision)
        excess = find_excess("loss", [{"loss": rise}, *earlier], usual, max_loss)
        if measured:
            has_signs = bool(excess) or signs.is_remote
            rise, excess = self._by_labels(measured, earlier, max_loss, has_signs)
            estimate = AccuracyEstimate(measured.accuracy, measured.low, measured.high, True)
            finding = _finding("Measured", excess, max_loss)
            return Harm(answers, chances, rise, rise.size, estimate, finding)
        is_told = not signs.is_remote and all(fault.kind == "unreadable" for fault in signs.faults)
        estimate = self._estimate(rise.size, frames.size, is_told=is_told)
        finding = _finding("Estimated", excess, max_loss) if is_told else None
        return Harm(answers, chances, rise, rise.size if is_told else None, estimate, finding)

    def _by_labels(
        self, measured: MeasuredAccuracy, earlier: Sequence[Rises], max_loss: float, has_signs: bool
    ) -> tuple[Rise, Excess | None]:
        rise = Rise(self._level - measured.accuracy, measured.count)
        # A few labels are not sure by themselves, but they can bear out the other signs.
        if has_signs and rise.size > max_loss:
            return rise, Excess(rise.size, 1)
        usual = UsualRate(1 - self._level, self._labelled or self._usual.weight)
        return rise, find_excess("loss", [{"loss": rise}, *earlier], usual, max_loss)

    def _judged(self, frames: Frames, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """The answers, which without a model are the witness's own, and the chance of each."""
        answers = frames.answers.where(frames.answers != UNKNOWN, beliefs.argmax(dim=1))
        return answers, beliefs.gather(1, answers[:, None])[:, 0]

    def _estimate(self, loss: float, items: int, *, is_told: bool) -> AccuracyEstimate:
        accuracy = min(max(self._level - loss, 0.0), 1.0)
        rate = (accuracy * items + 2) / (items + 4)
        noise = _Z * math.sqrt(rate * (1 - rate) * (1 / items + 1 / self._usual.weight))
        below, above = (
            math.hypot(noise, _MARGIN + share * abs(loss))
            for share in (_BELOW_A_LOSS, _ABOVE_A_LOSS)
        )
        is_earned = is_told and self._is_sure and items >= FEWEST_FOR_A_FIGURE
        if is_earned and self.accuracy is not None:
            low, high = max(accuracy - below, 0), min(accuracy + above, 1)
            return AccuracyEstimate(accuracy, low, high, True)
        return AccuracyEstimate(accuracy, 0.0, 1.0, False)


def _finding(how: str, excess: Excess | None, max_loss: float) -> str | None:
    if not excess:
        return None
    span = f" over the last {excess.batches} batches" if excess.batches > 1 else ""
    return (
        f"{how} accuracy has fallen by about {100 * excess.size:.0f} points{span}; "
        f"the limit is {100 * max_loss:g}."
    )
