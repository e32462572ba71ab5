"""The roots of a shift: object or background, and named causes with their cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from rootshift import defaults
from rootshift.aliases import Flags, Floats, Pixels, Side
from rootshift.diagnosis.causes import (
    Advice,
    Cause,
    Cost,
    Findings,
    Sample,
    advise,
    cause_cost,
    find_causes,
    in_points,
    simulated,
)
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.foreground import Regions, RegionVerdict, split_domainness
from rootshift.diagnosis.impact import Assessment, LabelledTarget
from rootshift.diagnosis.masks import object_masks, show_one_object
from rootshift.diagnosis.observation import Observation
from rootshift.diagnosis.remedies.remedy import Remedies, Remedy, try_remedies
from rootshift.diagnosis.remedies.trials import Gain

_MASKS_SHOWN_A_SIDE = 4
_MOST_UNEXPLAINED_TO_IMITATE = 0.25


@dataclass(frozen=True)
class ExamplePair:
    source: str
    target: str
    source_pixels: Pixels = field(repr=False)
    target_pixels: Pixels = field(repr=False)
    outlines: tuple[Flags, Flags] | None = field(repr=False)  # Of a mark, in each of the two.


@dataclass(frozen=True)
class NamedCause:
    name: str
    direction: str
    effect: float
    symptoms: tuple[str, ...]
    share: float | None  # Of the gap in features.
    cost: Cost | None  # When it is applied to the source.
    gain: Gain | None  # When it is undone on the target, in agreement with an adapted model.
    advice: Advice
    examples: tuple[ExamplePair, ...]

    @property
    def extent(self) -> str:
        if self.share is not None:
            where = "between the sides" if self.name == "class_mix" else "in colour and texture"
            subject = "This" if self.name == "background" else "This alone"
            return f"{subject} accounts for {self.share:.0%} of the difference {where}."
        if self.name == "class_mix":
            return f"{self.effect:.0%} of the images would have to change class to undo this."
        return f"This alone tells an image's side {(1 + self.effect) / 2:.0%} of the time."

    @property
    def consequence(self) -> str:
        sentences = []
        if self.cost:
            points = in_points(self.cost.lost, self.cost.low, self.cost.high, " of accuracy")
            sentences.append(f"Applied to source images, it costs {points}.")
        if self.gain:
            sentences.append(
                "Undone on the target, it changes your model's agreement with an adapted one by "
                f"{self.gain.points}."
            )
        return " ".join(sentences)

    @property
    def recovered(self) -> float:
        """The accuracy that removing it surely brings back."""
        return max(self.gain.low if self.gain else self.cost.low if self.cost else 0, 0)


class Roots(NamedTuple):
    causes: tuple[NamedCause, ...]  # Strongest first.
    unexplained: float
    remedy: Remedy | None


@dataclass(frozen=True)
class MaskedImage:
    path: str
    side: Side
    pixels: Pixels
    mask: Flags
    domainness: Floats


@dataclass(frozen=True)
class Location:
    """Mean domainness inside and outside the objects."""

    verdict: RegionVerdict
    masks_given: int  # The rest are automatic.
    overall: Regions
    by_class: dict[str, Regions]
    examples: tuple[MaskedImage, ...] = field(repr=False)


def masks_for(observation: Observation, given: Sequence[Flags | None]) -> Flags | None:
    """None if most are automatic ones that cannot be trusted."""
    missing = sum(mask is None for mask in given)
    if missing:
        masks = object_masks(observation.patches, observation.pixels)
    else:
        masks = np.empty(observation.pixels.shape[:3], bool)
    for row, mask in enumerate(given):
        if mask is not None:
            masks[row] = mask
    count = len(observation.source)
    are_given = 2 * missing < len(given)
    return masks if are_given or show_one_object(masks[:count], masks[count:]) else None


def locate(
    detection: Detection,
    maps: Floats,
    observation: Observation,
    masks: Flags,
    assessment: Assessment | None,
    *,
    masks_given: int,
    seed: int,
) -> Location | None:
    classes = assessment.classes if assessment else None
    foreground = split_domainness(maps, masks, detection.groups, classes, seed=seed)
    if foreground is None:
        return None
    # Drawn at random and not picked, so that the masks can be judged fairly.
    examples = tuple(
        MaskedImage(detection.items[row].name, side, observation.pixels[row], masks[row], maps[row])
        for side, rows in detection.sides()
        for row in np.random.default_rng(seed).permutation(rows)[:_MASKS_SHOWN_A_SIDE]
    )
    names = detection.source.classes
    by_class = {names[index]: regions for index, regions in foreground.by_class.items()}
    return Location(foreground.verdict, masks_given, foreground.overall, by_class, examples)


def find_roots(
    detection: Detection,
    observation: Observation,
    masks: Flags | None,
    assessment: Assessment | None,
    *,
    costed: int | None,
    seed: int,
) -> Roots:
    """Causes are ranked by the accuracy of the user's classifier, or else by their share."""
    everything = Sample(
        observation.pixels,
        observation.details,
        observation.pooled,
        np.ones(observation.pixels.shape[:3], bool) if masks is None else masks,
        detection.groups,
        assessment.classes if assessment else None,
        observation.sizes,
    )
    source, target = (everything.take(rows) for _, rows in detection.sides())
    findings = find_causes(
        source, target, embed=observation.embed, embed_looks=detection.embed_looks, seed=seed
    )
    own = assessment.own if assessment else None
    tried = findings.causes[: defaults.COSTED_CAUSES if costed is None and not own else costed]
    costs = {c.name: _cost(c, source, assessment, seed) for c in tried} if assessment else {}
    gains, remedy = Remedies({}, None)
    if assessment and own and costed != 0:
        costly = [name for name, cost in costs.items() if cost and cost.low > 0]
        imitation = partial(_imitation, findings, source, assessment, seed)
        gains, remedy = try_remedies(tried, costly, source.pixels, target.pixels, own, imitation)
    causes = [
        NamedCause(
            *(cause.name, cause.direction, cause.effect, cause.symptoms, cause.share),
            costs.get(cause.name),
            gains.get(cause.name),
            advise(cause, costs.get(cause.name), own.classifier.size if own else None),
            _examples(cause, detection, source, target),
        )
        for cause in findings.causes
    ]
    if own:
        causes.sort(key=lambda cause: -cause.recovered)
    return Roots(tuple(causes), findings.unexplained, remedy)


def _examples(
    cause: Cause, detection: Detection, source: Sample, target: Sample
) -> tuple[ExamplePair, ...]:
    return tuple(
        ExamplePair(
            detection.source.items[source_row].name,
            detection.target.items[target_row].name,
            source.pixels[source_row].copy(),
            target.pixels[target_row].copy(),
            cause.outlines[number] if cause.outlines else None,
        )
        for number, (source_row, target_row) in enumerate(cause.examples)
    )


def _imitation(
    findings: Findings, source: Sample, assessment: Assessment, seed: int
) -> LabelledTarget | None:
    """Source images with the causes applied. They pass for the target's if little else differs."""
    if findings.unexplained > _MOST_UNEXPLAINED_TO_IMITATE:
        return None
    rows, random = assessment.held_out, np.random.default_rng(seed)
    if (pixels := simulated(findings.causes, "source", source.take(rows), random)) is None:
        return None
    return LabelledTarget(pixels, assessment.classes[rows], assessment.classify(pixels))


def _cost(cause: Cause, source: Sample, assessment: Assessment, seed: int) -> Cost | None:
    rows = assessment.held_out
    return cause_cost(
        cause,
        source.pixels[rows],
        source.masks[rows],
        assessment.classes[rows],
        assessment.classify,
        clean_predictions=assessment.clean_predictions,
        seed=seed,
    )
