"""The steps of `explain`, in order."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rootshift.classifier.user_model import UserModel
from rootshift.data.classes import match_classes
from rootshift.data.collection import Collection
from rootshift.defaults import MapMethod
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.explanation import Checked, Explanation, Score
from rootshift.diagnosis.impact import FEWEST_A_CLASS, Assessment, assess_own, assess_stand_in
from rootshift.diagnosis.map_examples import MapExample
from rootshift.diagnosis.mask_files import given_masks
from rootshift.diagnosis.observation import Observation
from rootshift.diagnosis.roots import find_roots, locate, masks_for
from rootshift.diagnosis.unmatched import unmatched_groups
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine

_NO_OBJECTS = (
    "The images do not show one main object each, so objects and backgrounds are not compared. "
    "Give --masks to compare them."
)


@dataclass(frozen=True, kw_only=True)
class CauseSettings:
    """What the search for causes needs, beyond the two samples."""

    encoder: Encoder
    is_default_backbone: bool
    user_model: UserModel | None
    labelled_target: Collection | None
    masks: Path | None
    costed: int | None


def describe(
    source: Collection,
    target: Collection,
    detection: Detection,
    map_method: MapMethod,
    maps: tuple[MapExample, ...],
) -> Explanation:
    """The verdict on the whole collections, from a test on their samples."""
    shift = detection.shift
    notes = [*dict.fromkeys(detection.source.notes + detection.target.notes)]
    if len(source.classes) > 1 and len(target.classes) > 1:
        notes += match_classes(target.classes, source.classes).notes("the target", "the source")
    sides = [
        _checked(source, detection.source, shift.source_groups),
        _checked(target, detection.target, shift.target_groups),
    ]
    notes += [
        f"Used a random sample of {side.sampled:,} of the {side.count:,} items in {side.name}; "
        "the others were not opened."
        for side in sides
        if side.sampled < side.count
    ]
    return Explanation(
        shift.verdict,
        shift,
        sides[0],
        sides[1],
        _duplicates(detection),
        detection.source.skipped + detection.target.skipped,
        tuple(notes),
        map_method,
        maps,
        _scores(detection),
    )


def with_causes(
    explanation: Explanation,
    detection: Detection,
    observed: Callable[[], Observation],
    settings: CauseSettings,
    engine: Engine,
    *,
    seed: int,
) -> Explanation:
    """Add what the shift costs and, unless there is none, where it lies and why."""
    if detection.evidence is None or detection.shift.has_too_few:
        return explanation
    obstacle = _why_no_estimate(detection.source)
    if any(fault.kind != "unreadable" for fault in explanation.faults):
        obstacle = "many target images are blank, frozen or foreign"
    if obstacle:
        explanation = _noting(explanation, f"No accuracy is estimated: {obstacle}.")
        if explanation.verdict == "none":
            return explanation
    observation = observed()
    assessment = None if obstacle else _assess(observation, settings, engine, seed)
    if assessment:
        explanation = replace(explanation, estimate=assessment.estimate, impact=assessment.impact)
        if assessment.own:
            explanation = _noting(explanation, *assessment.own.classifier.notes)
    if explanation.verdict == "none":
        return explanation

    given = given_masks(settings.masks, detection.source, detection.target)
    masks = masks_for(observation, given)
    roots = find_roots(detection, observation, masks, assessment, costed=settings.costed, seed=seed)
    explanation = replace(explanation, causes=roots.causes, remedy=roots.remedy)
    if masks is None:
        explanation = _noting(explanation, _NO_OBJECTS)
    if explanation.verdict != "shift":
        return explanation
    explanation = replace(explanation, unexplained=roots.unexplained)
    if explanation.is_mostly_unexplained:
        explanation = replace(explanation, unmatched=unmatched_groups(detection, observation))
    if masks is None:
        return explanation
    maps = detection.toward_own_side(detection.evidence.maps)
    count = sum(mask is not None for mask in given)
    location = locate(detection, maps, observation, masks, assessment, masks_given=count, seed=seed)
    return replace(explanation, foreground=location)


def _assess(
    observation: Observation, settings: CauseSettings, engine: Engine, seed: int
) -> Assessment:
    if not settings.user_model:
        return assess_stand_in(observation, engine, seed=seed)
    backbone = settings.encoder if settings.is_default_backbone else None
    model, labelled = settings.user_model, settings.labelled_target
    return assess_own(observation, model, labelled, backbone, engine, seed=seed)


def _noting(explanation: Explanation, *notes: str) -> Explanation:
    return replace(explanation, notes=(*explanation.notes, *notes))


def _why_no_estimate(source: Collection) -> str | None:
    if source.annotations:
        return "the labels are of objects, and adapt estimates their accuracy"
    if source.ambiguity:
        return f"in the source, {source.ambiguity}"
    if None in source.labels or len(source.classes) < 2:
        return "that needs a source with labels for two classes or more"
    if len(source) < FEWEST_A_CLASS * len(source.classes):
        return f"that needs a sample of at least {FEWEST_A_CLASS} source images a class"
    return None


def _checked(whole: Collection, read: Collection, groups: int) -> Checked:
    unreadable = len(read.skipped) - len(whole.skipped)
    return Checked(whole.name, len(whole) - unreadable, len(read), groups, len(whole.classes))


def _duplicates(detection: Detection) -> tuple[tuple[str, ...], ...]:
    by_content = defaultdict(list)
    for side, rows in detection.sides():
        for row in rows:
            by_content[detection.copies[row]].append(f"{side}: {detection.items[row].name}")
    return tuple(tuple(names) for names in by_content.values() if len(names) > 1)


def _scores(detection: Detection) -> tuple[Score, ...]:
    if detection.evidence is None:
        return ()
    domainness = detection.toward_own_side(detection.evidence.scores)
    return tuple(
        Score(detection.items[row].name, side, float(domainness[row]), int(detection.groups[row]))
        for side, rows in detection.sides()
        for row in rows[np.argsort(-domainness[rows], kind="stable")]
    )
