"""What undoing each cause gains the user's classifier, and the correction to offer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rootshift.aliases import Pixels
from rootshift.diagnosis.causes import Cause
from rootshift.diagnosis.impact import LabelledTarget, OwnClassifier
from rootshift.diagnosis.remedies.corrections import colour_matching, corrections_for
from rootshift.diagnosis.remedies.trials import LEAST_GAIN, Gain, Judge


@dataclass(frozen=True)
class Remedy:
    """A correction of the target's images that the evidence says will help."""

    model: str  # Whom it helps.
    undoes: tuple[str, ...]
    code: str  # Python that defines `correct`, from a PIL image to another.
    gain: Gain  # In agreement with the adapted model, without labels.
    reliable: bool  # Whether that is an estimate of the gain in accuracy.
    measured: Gain | None  # On the user's target labels.
    # On source images that were given the target's causes, if the target's own gain is in doubt.
    rehearsed: Gain | None = None

    @property
    def finding(self) -> str:
        undone = " and ".join(name.replace("_", " ") for name in self.undoes)
        subject = f"Correcting the target's {undone}"
        if self.measured:
            count = self.measured.count
            return (
                f"{subject} gains {self.model} {self.measured.points} on {count} labelled images."
            )
        if self.rehearsed:
            return (
                f"{subject} probably helps {self.model}: on source images with the same faults, it "
                f"gains {self.rehearsed.points}. Give --target-labels to measure the gain."
            )
        if self.reliable:
            return f"{subject} gains {self.model} an estimated {self.gain.points}."
        return (
            f"{subject} probably helps {self.model}: its agreement with an adapted model rises by "
            f"{self.gain.points}. Give --target-labels to measure the gain."
        )


class Remedies(NamedTuple):
    gains: dict[str, Gain]  # By the name of each cause that can be undone.
    offered: Remedy | None


def try_remedies(
    causes: Sequence[Cause],
    costly: Collection[str],
    source: Pixels,
    target: Pixels,
    own: OwnClassifier,
    imitation: Callable[[], LabelledTarget | None],
) -> Remedies:
    """The user's target labels choose nothing. They measure, and can only withdraw an offer.

    `imitation` gives source images that are made to pass for the target's, if any can.
    """
    classifier, reference = own.classifier, own.reference
    rows = reference.rows.numpy()
    judge = Judge(own.classify, target[rows], reference.beliefs.numpy(), own.on_target[rows])
    candidates = {
        cause.name: corrections
        for cause in causes
        if (corrections := corrections_for(cause, source, target, classifier.size))
    }
    trials = {name: judge.best_of(corrections) for name, corrections in candidates.items()}
    gains = {name: trial.gain for name, trial in trials.items()}
    colours = judge.best_of([colour_matching(source, target, classifier.size)])
    best, rehearsed = judge.best_together([*trials.values(), colours], costly), None
    # A shift can mislead the adapted model as it does the classifier, and so hide a real gain.
    # The gain that is seen is then near zero, and may be of either sign.
    harmless = [
        candidates[name] for name in costly if name in gains and gains[name].gained > -LEAST_GAIN
    ]
    if not best and harmless and (imitated := imitation()):
        rehearsal = _by_labels(own, imitated)
        if found := rehearsal.best_together([*map(rehearsal.best_of, harmless)]):
            best, rehearsed = judge.best_of([found.correction]), found.gain
    if not best:
        return Remedies(gains, None)
    correction, measured = best.correction, None
    if own.labelled:
        measured = Gain.of(_by_labels(own, own.labelled).changes(correction))
        if measured.high < 0:
            return Remedies(gains, None)
    described = classifier.name, correction.causes, correction.code
    return Remedies(gains, Remedy(*described, best.gain, reference.reliable, measured, rehearsed))


def _by_labels(own: OwnClassifier, known: LabelledTarget) -> Judge:
    one_hot = np.eye(own.reference.beliefs.shape[1])[known.labels]
    return Judge(own.classify, known.pixels, one_hot, known.answers)
