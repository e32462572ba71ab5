"""What undoing each cause gains the user's classifier, and the correction to offer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rootshift.aliases import Pixels
from rootshift.diagnosis.causes import Cause
from rootshift.diagnosis.impact import OwnClassifier
from rootshift.diagnosis.remedies.corrections import colour_matching, corrections_for
from rootshift.diagnosis.remedies.trials import Gain, Judge


@dataclass(frozen=True)
class Remedy:
    """A correction of the target's images that the evidence says will help."""

    model: str  # Whom it helps.
    undoes: tuple[str, ...]
    code: str  # Python that defines `correct`, from a PIL image to another.
    gain: Gain  # In agreement with the adapted model, without labels.
    reliable: bool  # Whether that is an estimate of the gain in accuracy.
    measured: Gain | None  # On the user's target labels.

    @property
    def finding(self) -> str:
        undone = " and ".join(name.replace("_", " ") for name in self.undoes)
        subject = f"Correcting the target's {undone}"
        if self.measured:
            count = self.measured.count
            return (
                f"{subject} gains {self.model} {self.measured.points} on {count} labelled images."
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
) -> Remedies:
    """The user's target labels choose nothing. They measure, and can only withdraw an offer."""
    classifier, reference, labelled = own.classifier, own.reference, own.labelled
    classify, rows = partial(classifier.classify, classes=own.classes), reference.rows.numpy()
    judge = Judge(classify, target[rows], reference.beliefs.numpy(), own.on_target[rows])
    trials = {
        cause.name: judge.best_of(corrections)
        for cause in causes
        if (corrections := corrections_for(cause, source, target, classifier.size))
    }
    gains = {name: trial.gain for name, trial in trials.items()}
    colours = judge.best_of([colour_matching(source, target, classifier.size)])
    if not (best := judge.best_together([*trials.values(), colours], costly)):
        return Remedies(gains, None)
    correction, measured = best.correction, None
    if labelled:
        truth = np.eye(len(own.classes))[labelled.labels]
        by_labels = Judge(classify, labelled.pixels, truth, labelled.answers)
        if (measured := Gain.of(by_labels.changes(correction))).high < 0:
            return Remedies(gains, None)
    described = classifier.name, correction.causes, correction.code
    return Remedies(gains, Remedy(*described, best.gain, reference.reliable, measured))
