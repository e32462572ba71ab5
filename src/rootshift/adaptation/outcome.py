"""The result of `adapt`. Its report can be drawn without the model or the collections."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from rootshift.adaptation.labelling.measurement import Measurements
from rootshift.adaptation.labelling.plan import LabelRequest
from rootshift.adaptation.models.model import Model, Prediction, Predictions
from rootshift.adaptation.uncertainty.estimate import Estimates
from rootshift.aliases import Floats
from rootshift.data.collection import Skipped
from rootshift.results import Result

_ABSENT_BELOW = 0.05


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
    labels_learned: int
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
    to_label: tuple[LabelRequest, ...] = field(repr=False)
    embeddings: Embeddings = field(repr=False)

    @property
    def is_estimate_usable(self) -> bool:
        """The estimate is of the model as it was before it learned from any labels."""
        return self.estimate.after.reliable and not self.labels_learned

    @property
    def headline(self) -> str:
        if self.labels_learned or self.is_estimate_usable:
            return self.finding
        return (
            f"{self.finding} To measure it and improve it, label some items: with rootshift "
            "label, or in to_label.csv."
        )

    @property
    def finding(self) -> str:
        if self.labels_learned:
            unmeasured = "No random item has a label, so the model's accuracy is not measured."
            found = self.measured.finding if self.measured else unmeasured
            return f"{found} Labels learned from: {self.labels_learned:,}."
        before, after = self.estimate.before, self.estimate.after
        if not after.reliable:
            return (
                "The new model's accuracy on the target cannot be told without labels: it may be "
                f"anywhere from {after.low:.0%} to {after.high:.0%}."
            )
        basis = "Estimated without target labels"
        figure = f"{after.accuracy:.0%} ({after.low:.0%} to {after.high:.0%})"
        if not self.adapted:
            return f"{basis}, the source-only model's accuracy is {figure}."
        return (
            f"{basis}, the adapted model's accuracy is {figure}. A model fitted to the source "
            f"alone has {before.accuracy:.0%}."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(outlook).copy() for outlook in self.classes]
