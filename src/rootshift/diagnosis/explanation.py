"""The result of `explain`, and how it reads."""

from dataclasses import dataclass, field
from typing import Any

from rootshift.adaptation.uncertainty.estimate import Estimates
from rootshift.aliases import Side
from rootshift.data.collection import Skipped
from rootshift.defaults import MapMethod
from rootshift.diagnosis.impact import Impact
from rootshift.diagnosis.map_examples import MapExample
from rootshift.diagnosis.remedies.remedy import Remedy
from rootshift.diagnosis.roots import Location, NamedCause
from rootshift.diagnosis.shift_test import (
    FEWEST_GROUPS,
    GROUPS_FOR_NONE,
    NEGLIGIBLE_AUC,
    Shift,
    ShiftVerdict,
)
from rootshift.diagnosis.unmatched import UnmatchedGroup
from rootshift.monitoring.check import FAULTS, BatchCheck, Reason
from rootshift.monitoring.object_changes import ObjectChange
from rootshift.results import Result

_MOSTLY = 0.7
_CLASSES_NAMED = 3
_SIZES = (
    (0.9, "differ strongly"),
    (0.75, "differ clearly"),
    (NEGLIGIBLE_AUC, "differ moderately"),
    (0.0, "differ slightly, or in a small share of their images"),
)


@dataclass(frozen=True)
class Checked:
    """What was found on one side."""

    name: str
    count: int  # Before sampling.
    sampled: int
    groups: int  # Among the sampled, counting near duplicates once.
    classes: int


@dataclass(frozen=True)
class Score:
    path: str
    side: Side
    domainness: float  # The log odds that the image is from its own side.
    group: int  # Near duplicates share one.


@dataclass(frozen=True, eq=False)
class Explanation(Result):
    verdict: ShiftVerdict
    shift: Shift
    source: Checked
    target: Checked
    duplicates: tuple[tuple[str, ...], ...]  # Sets of identical items, as "side: path".
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    map_method: MapMethod
    maps: tuple[MapExample, ...]
    scores: tuple[Score, ...] = field(repr=False)  # Each side's most typical first.
    estimate: Estimates | None = None
    impact: Impact | None = None
    foreground: Location | None = None
    causes: tuple[NamedCause, ...] = ()
    unexplained: float | None = None
    unmatched: tuple[UnmatchedGroup, ...] = ()  # Sought only if the causes explain little.
    remedy: Remedy | None = None
    faults: tuple[Reason, ...] = ()  # Signs that the target is broken.
    slices: tuple[BatchCheck, ...] = ()  # The worst first, if it was chosen among them.
    objects: tuple[ObjectChange, ...] = ()  # If both sides have boxes or masks.
    passed: bool | None = None  # None unless a limit was given.

    @property
    def headline(self) -> str:
        remedy = self.remedy.finding if self.remedy else None
        parts = self.finding, self.evidence, self.at_risk, self.consequence, self.shortfall, remedy
        return " ".join(filter(None, (self.choice, *map(str, self.faults), *parts)))

    @property
    def choice(self) -> str | None:
        return (
            f"The worst of {len(self.slices):,} slices is {self.target.name}."
            if self.slices
            else None
        )

    @property
    def at_risk(self) -> str | None:
        changed = [change for change in self.objects if change.findings]
        if not changed:
            return "No class of object has changed beyond chance." if self.objects else None
        named = (
            f"{change.name} ({change.findings[0].text})" for change in changed[:_CLASSES_NAMED]
        )
        return f"Most at risk: {', '.join(named)}."

    def passes(self, most_auc: float) -> bool:
        reasons = (*self.faults, *(reason for check in self.slices for reason in check.reasons))
        is_broken = any(reason.kind in FAULTS for reason in reasons)
        return not (is_broken or (self.verdict == "shift" and self.shift.auc > most_auc))

    @property
    def is_mostly_unexplained(self) -> bool:
        return self.unexplained is not None and self.unexplained > _MOSTLY

    @property
    def shortfall(self) -> str | None:
        if self.unexplained is None or not self.is_mostly_unexplained:
            return None
        sentence = "No known cause explains the difference."
        if self.causes:
            share = f"{1 - self.unexplained:.0%}"
            sentence = f"The known causes explain little ({share}) of what the backbone sees."
        if alone := sum(group.share for group in self.unmatched):
            sentence += f" {alone:.0%} of the target's images have no counterpart in the source."
        return sentence

    @property
    def finding(self) -> str:
        if self.verdict == "shift":
            size = next(words for least, words in _SIZES if self.shift.auc >= least)
            return f"The two collections {size}."
        if self.verdict == "none":
            return "The two collections show no difference that matters."
        return "There is too little evidence for a verdict."

    @property
    def evidence(self) -> str:
        shift = self.shift
        if shift.has_too_few:
            return (
                f"The source has {shift.source_groups} distinct images and the target "
                f"{shift.target_groups}; at least {FEWEST_GROUPS} a side are needed."
            )
        sentence = (
            f"On images it never saw, a classifier tells them apart with an AUC of {shift.auc:.2f} "
            f"({shift.low:.2f} to {shift.high:.2f}; 0.5 is chance, 1 is perfect), "
            f"p = {shift.p_value:.2g}."
        )
        if self.verdict == "inconclusive":
            needed = max(GROUPS_FOR_NONE, 2 * min(shift.source_groups, shift.target_groups))
            sentence += f" About {needed} distinct images a side are needed to settle it."
        return sentence

    @property
    def consequence(self) -> str | None:
        if not (self.impact and self.estimate) or not (
            self.verdict == "shift" or self.impact.measured
        ):
            return None
        impact, target = self.impact, self.estimate.before
        on_source = f"The accuracy of {impact.model} is {impact.source_accuracy:.0%} on the source"
        if found := impact.measured:
            return (
                f"{on_source}, and {found.accuracy:.0%} ({found.low:.0%} to {found.high:.0%}) on "
                f"{found.count} labelled target images."
            )
        span = f"{target.low:.0%} to {target.high:.0%}"
        if not target.reliable:
            return (
                f"What it costs cannot be told without target labels. {on_source}, and may be "
                f"anywhere from {span} on the target. The adapt command looks for more evidence, "
                "and lists images to label in to_label.csv."
            )
        figures = f"{on_source}, and an estimated {target.accuracy:.0%} ({span}) on the target"
        if self.impact.matters:
            return f"It matters, at about {100 * self.impact.lost:.0f} points. {figures}."
        return f"It costs little or nothing. {figures}."

    def rows(self) -> list[dict[str, Any]]:
        return [vars(score).copy() for score in self.scores]
