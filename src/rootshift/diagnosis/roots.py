"""The roots of a shift: object or background, and named causes with their cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rootshift.aliases import Flags, Floats, Pixels, Side
from rootshift.diagnosis.causes import Advice, Cause, Cost, Sample, advise, cause_cost, find_causes
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.foreground import Regions, RegionVerdict, split_domainness
from rootshift.diagnosis.impact import Assessment
from rootshift.diagnosis.mask_files import read_mask
from rootshift.diagnosis.masks import object_masks
from rootshift.diagnosis.observation import Observation

_MASKS_SHOWN_A_SIDE = 4


@dataclass(frozen=True)
class ExamplePair:
    source: str
    target: str
    source_pixels: Pixels = field(repr=False)
    target_pixels: Pixels = field(repr=False)


@dataclass(frozen=True)
class NamedCause:
    name: str
    direction: str
    effect: float
    symptoms: tuple[str, ...]
    cost: Cost | None
    advice: Advice
    examples: tuple[ExamplePair, ...]

    @property
    def extent(self) -> str:
        """`effect`, as a sentence."""
        if self.name == "class_mix":
            return f"{self.effect:.0%} of the images would have to change class to undo this."
        return f"This alone tells an image's side {(1 + self.effect) / 2:.0%} of the time."

    @property
    def consequence(self) -> str:
        if not self.cost:
            return ""
        lost, low, high = (100 * x for x in (self.cost.lost, self.cost.low, self.cost.high))
        points = f"{lost:z.0f} points of accuracy ({low:z.0f} to {high:z.0f})"
        return f"Applied to source images, it costs {points}."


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


def masks_for(observation: Observation, files: Sequence[Path | None]) -> Flags:
    if all(files):
        masks = np.empty(observation.pixels.shape[:3], bool)
    else:
        masks = object_masks(observation.patches, observation.pixels)
    for row, file in enumerate(files):
        if file:
            masks[row] = read_mask(file)
    return masks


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


def named_causes(
    detection: Detection,
    observation: Observation,
    masks: Flags,
    assessment: Assessment | None,
    *,
    costed: int,
    seed: int,
) -> tuple[tuple[NamedCause, ...], float]:
    """The causes, strongest first, and the share of the shift that they leave unexplained."""
    everything = Sample(
        observation.pixels,
        observation.details,
        observation.pooled,
        masks,
        detection.groups,
        assessment.classes if assessment else None,
        observation.sizes,
    )
    source, target = (everything.take(rows) for _, rows in detection.sides())
    findings = find_causes(source, target, embed=observation.embed, seed=seed)
    causes = []
    for rank, cause in enumerate(findings.causes):
        cost = _cost(cause, source, assessment, seed) if assessment and rank < costed else None
        examples = tuple(
            ExamplePair(
                detection.source.items[source_row].name,
                detection.target.items[target_row].name,
                source.pixels[source_row].copy(),
                target.pixels[target_row].copy(),
            )
            for source_row, target_row in cause.examples
        )
        described = cause.name, cause.direction, cause.effect, cause.symptoms
        causes.append(NamedCause(*described, cost, advise(cause, cost), examples))
    return tuple(causes), findings.unexplained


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
