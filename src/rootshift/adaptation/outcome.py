"""The result of `adapt`. Its report can be drawn without the model or the collections."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from rootshift.adaptation.models.model import Model, Prediction, Predictions
from rootshift.adaptation.uncertainty.estimate import Estimates
from rootshift.adaptation.uncertainty.spot_check import MeasuredAccuracy
from rootshift.aliases import Floats
from rootshift.data.collection import Skipped
from rootshift.results import Result

_ABSENT_BELOW = 0.05


@dataclass(frozen=True)
class Measurements:
    before: MeasuredAccuracy
    after: MeasuredAccuracy


@dataclass(frozen=True)
class ClassOutlook:
    name: str
    source_share: float
    target_share: float  # By the model's own predictions.
    accuracy: float | None  # Estimated, and None where the estimate is not reliable.

    @property
    def is_present(self) -> bool:
        """Whether the target seems to hold enough of the class for its accuracy to mean much."""
        return self.target_share > _ABSENT_BELOW * self.source_share


@dataclass(frozen=True)
class ShownItem:
    prediction: Prediction
    source_only_label: str
    picture: Image.Image | None


@dataclass(frozen=True)
class Embeddings:
    """A sample of the source's items and then of the target's, for a picture."""

    before: Floats
    after: Floats
    source_count: int


@dataclass(frozen=True, eq=False)
class Adaptation(Result):
    method: str
    settings: dict[str, Any]  # The other arguments that decide the model.
    adapted: bool
    reason: str
    experts: dict[str, float]  # Their weights. Empty unless the default method chose them.
    source: dict[str, Any]
    target: dict[str, Any]
    estimate: Estimates
    measured: Measurements | None
    classes: tuple[ClassOutlook, ...]
    changed: int
    unfamiliar: int
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    model: Model = field(repr=False)
    predictions: Predictions = field(repr=False)
    changed_examples: tuple[ShownItem, ...] = field(repr=False)
    unfamiliar_examples: tuple[ShownItem, ...] = field(repr=False)
    to_label: tuple[str, ...] = field(repr=False)
    embeddings: Embeddings = field(repr=False)

    @property
    def is_accuracy_known(self) -> bool:
        return bool(self.measured) or self.estimate.after.reliable

    @property
    def headline(self) -> str:
        if self.is_accuracy_known:
            return self.finding
        return (
            f"{self.finding} To measure it, label the {len(self.to_label)} items in to_label.csv, "
            "and run again with --target-labels."
        )

    @property
    def finding(self) -> str:
        if not self.is_accuracy_known:
            return (
                "The new model's accuracy on the target cannot be told without labels: it may be "
                f"anywhere from {self.estimate.after.low:.0%} to {self.estimate.after.high:.0%}."
            )
        scores = self.measured or self.estimate
        basis = (
            f"Measured on {self.measured.after.count} labelled target items"
            if self.measured
            else "Estimated without target labels"
        )
        after = f"{scores.after.accuracy:.0%} ({scores.after.low:.0%} to {scores.after.high:.0%})"
        if not self.adapted:
            return f"{basis}, the source-only model's accuracy is {after}."
        return (
            f"{basis}, the adapted model's accuracy is {after}. A model fitted to the source "
            f"alone has {scores.before.accuracy:.0%}."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(outlook).copy() for outlook in self.classes]
