"""The result of `monitor`, and how it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from PIL import Image

from rootshift.adaptation.uncertainty.estimate import AccuracyEstimate
from rootshift.data.collection import Skipped
from rootshift.results import Result

Status = Literal["ok", "changed", "alarm"]
Fault = Literal["blank", "frozen", "foreign", "unreadable"]
ReasonKind = Literal[Fault, "loss", "remote", "objects", "change"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
SEVERITY: dict[Status, int] = {"ok": 0, "changed": 1, "alarm": 2}


@dataclass(frozen=True)
class Reason:
    kind: ReasonKind
    finding: str
    cause: str
    examples: tuple[str, ...] = ()  # Paths in the batch.
    pictures: tuple[Image.Image | None, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return f"{self.finding} {self.cause}"


@dataclass(frozen=True)
class BatchCheck:
    name: str
    count: int  # The images found, whether or not they could be read.
    status: Status
    reasons: tuple[Reason, ...]
    faults: dict[Fault, float]  # The share of the images with each.
    slice: str | None = None  # Its value in the column that the batch was split by.
    estimate: AccuracyEstimate | None = None  # None without a model or reference labels.
    loss: float | None = None  # From the reference's accuracy. None where it cannot be told.
    labelled: int = 0  # If not 0, the estimate was measured on this many labels.
    distance: float = 0.0  # Between the mean features, squared, over the reference's variance.
    class_mix: dict[str, float] = field(default_factory=dict)  # The share of the answers.

    @property
    def severity(self) -> tuple[float, ...]:
        """For finding the worst."""
        harm = max(*self.faults.values(), self.loss or 0, 0)
        is_untold = self.status == "alarm" and self.loss is None
        return SEVERITY[self.status], harm + is_untold * self.distance, self.distance

    @property
    def finding(self) -> str:
        if self.status == "alarm":
            return f"Alarm for {self.name}."
        if self.status == "ok":
            return f"{self.name} is like the reference."
        return f"{self.name} has changed, with no sign of harm over the limit."

    @property
    def accuracy(self) -> str | None:
        if not (found := self.estimate) or not found.reliable:
            return None
        how = f"measured on {self.labelled:,} labels" if self.labelled else "estimated"
        return f"{found.accuracy:.0%} ({found.low:.0%} to {found.high:.0%}), {how}"

    def row(self) -> dict[str, Any]:
        found = self.estimate
        return {
            **{name: getattr(self, name) for name in ("name", "slice", "count", "status")},
            "accuracy": found.accuracy if found and found.reliable else None,
            **{name: getattr(found, name, None) for name in ("low", "high", "reliable")},
            **{name: getattr(self, name) for name in ("loss", "labelled", "distance")},
            **{str(fault): share for fault, share in self.faults.items()},
            "reasons": " ".join(reason.finding for reason in self.reasons),
        }


@dataclass(frozen=True)
class Monitoring(Result):
    """The first three fields are those of the worst batch."""

    status: Status
    reasons: tuple[Reason, ...]
    estimate: AccuracyEstimate | None
    batches: tuple[BatchCheck, ...]  # One for each slice, the worst first.
    model: str | None  # Whose accuracy is estimated.
    reference_accuracy: float | None
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        worst = self.batches[0]
        parts = [worst.finding, *map(str, self.reasons)]
        if worst.accuracy:
            parts.append(f"The accuracy of {self.model} is {worst.accuracy}.")
        if len(self.batches) > 1:
            alarms = sum(batch.status == "alarm" for batch in self.batches)
            parts.insert(0, f"Slices: {len(self.batches):,}. With an alarm: {alarms:,}. The worst:")
        return " ".join(parts)

    def rows(self) -> list[dict[str, Any]]:
        return [batch.row() for batch in self.batches]
