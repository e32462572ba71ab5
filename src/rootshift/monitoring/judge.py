"""From a batch's frames to its status and its reasons."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from rootshift.adaptation.labelling.measurement import MeasuredAccuracy
from rootshift.monitoring.accumulation import Rises
from rootshift.monitoring.change import ChangeTest, likely_cause
from rootshift.monitoring.check import BatchCheck, Reason, ReasonKind
from rootshift.monitoring.faults import FaultFinder
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.harm import HarmEstimator
from rootshift.monitoring.sampling import SampledBatch

_REMOTE = "The images have changed so far that accuracy cannot be told."
_CHANGED = "The images differ from the reference's by more than chance."


class BatchJudge:
    def __init__(self, reference: Frames, unreadable: float, classes: Sequence[str]) -> None:
        """Without `classes` there is no accuracy to estimate."""
        self._classes = classes
        self._faults, self._change = FaultFinder(reference, unreadable), ChangeTest(reference)
        self.harm = HarmEstimator(reference, len(classes)) if classes else None
        self.usual_mix = self._mix(self.harm.reference_answers) if self.harm else {}

    def judge(
        self,
        batch: SampledBatch,
        earlier: Sequence[Rises] = (),
        *,
        max_loss: float,
        measured: MeasuredAccuracy | None = None,
    ) -> tuple[BatchCheck, Rises]:
        """`earlier` has the rises of the stream's last batches, newest first."""
        signs = self._faults.inspect(batch, earlier)
        reasons, rises = signs.faults, signs.rises
        check = BatchCheck(batch.images.name, batch.count, "alarm", tuple(reasons), signs.shares)
        if not (frames := batch.frames):
            return check, rises
        harm = self.harm and self.harm.assess(frames, signs, earlier, max_loss, measured)
        if harm:
            rises = rises | {"loss": harm.rise}
            check = replace(
                check,
                estimate=harm.estimate,
                loss=harm.loss,
                labelled=measured.count if measured else 0,
                class_mix=self._mix(harm.answers),
            )
        cause = likely_cause(self._change.looks(frames), check.class_mix, self.usual_mix)
        # From the median outward: the furthest images of any batch are oddities.
        typical = signs.closeness.argsort()[: frames.size // 2 + 1].flip(0)

        def reason(kind: ReasonKind, finding: str, rows: Tensor) -> Reason:
            return Reason(kind, finding, cause, *batch.examples(rows))

        if signs.is_remote and not measured:
            reasons.append(reason("remote", _REMOTE, typical))
        if harm and harm.finding:
            reasons.append(reason("loss", harm.finding, harm.chances.argsort()))
        if not reasons and self._change.has_changed(frames):
            reasons.append(reason("change", _CHANGED, typical))
            check = replace(check, status="changed")
        elif not reasons:
            check = replace(check, status="ok")
        return replace(check, reasons=tuple(reasons), distance=self._change.distance(frames)), rises

    def _mix(self, answers: Tensor) -> dict[str, float]:
        counts = zip(self._classes, answers.bincount().tolist(), strict=False)
        return {name: round(count / len(answers), 4) for name, count in counts if count}
