"""The result of `repair`, and how it reads."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from rootshift.adaptation.labelling.plan import LabelRequest
from rootshift.adaptation.outcome import ShownItem
from rootshift.adaptation.uncertainty.estimate import AccuracyEstimate, Estimates
from rootshift.classifier.description import Classifier
from rootshift.data.collection import Skipped
from rootshift.encoders.weights import State
from rootshift.results import Result


@dataclass(frozen=True)
class Change:
    """A share, for the user's model as it was and as repaired."""

    before: float
    after: float
    count: int  # Of the images behind it.


@dataclass(frozen=True)
class ClassChange:
    name: str
    before: float  # The share of the target that is given this class.
    after: float


@dataclass(frozen=True, eq=False)
class Repair(Result):
    model: str  # The name of the user's.
    architecture: str | None  # If it is timm's or torchvision's.
    teacher: str
    trusted: bool  # Whether there is evidence that the teacher is mostly right.
    source: dict[str, Any] | None
    target: dict[str, Any]
    steps: int
    workers: int
    estimate: Estimates | None  # Only the default teacher gives one.
    agreement: Change | None  # With the teacher, on images that it had not yet trained on.
    source_accuracy: Change | None  # On images that it may have trained on.
    changed: float  # The share of the target whose class has changed.
    classes: tuple[ClassChange, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    weights: State = field(repr=False)  # With the keys, shapes and types that came in.
    network: nn.Module = field(repr=False)
    classifier: Classifier = field(repr=False)  # For `predict`, `evaluate` and `explain`.
    changed_examples: tuple[ShownItem, ...] = field(repr=False)
    to_label: tuple[LabelRequest, ...] = field(repr=False)

    @property
    def headline(self) -> str:
        return " ".join(filter(None, (self.finding, self.caution)))

    @property
    def finding(self) -> str:
        if self.estimate and self.estimate.after.reliable:
            before, after = map(_figure, (self.estimate.before, self.estimate.after))
            return (
                f"Estimated without target labels, the accuracy of {self.model} on the target was "
                f"{before}, and is {after} once repaired."
            )
        if self.trusted and self.agreement:
            return (
                f"On new target images, {self.model} agreed with its teacher "
                f"{self.agreement.before:.0%} of the time, and does {self.agreement.after:.0%} "
                "once repaired."
            )
        return f"Retrained {self.model}. Whether that helped cannot be told without target labels."

    @property
    def caution(self) -> str | None:
        if self.trusted:
            return None
        if not self.source:
            return (
                "Its only teacher was its own predictions, which may be wrong. Before you use it, "
                "label some other target images and compare the two versions with evaluate."
            )
        return (
            "Its teacher cannot be trusted on this target, and the model has learned the teacher's "
            "mistakes too. Label some images with rootshift adapt and rootshift label, and repair "
            "again with that model as --teacher."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(change).copy() for change in self.classes]


def _figure(estimate: AccuracyEstimate) -> str:
    return f"{estimate.accuracy:.0%} ({estimate.low:.0%} to {estimate.high:.0%})"
