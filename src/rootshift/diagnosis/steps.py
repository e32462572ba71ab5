"""The steps of `explain`, in order."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rootshift.data.classes import match_classes
from rootshift.data.collection import Collection
from rootshift.defaults import MapMethod
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.explanation import Checked, Explanation, Score
from rootshift.diagnosis.impact import FEWEST_A_CLASS, assess
from rootshift.diagnosis.map_examples import MapExample
from rootshift.diagnosis.mask_files import find_masks
from rootshift.diagnosis.observation import observe
from rootshift.diagnosis.roots import locate, masks_for, named_causes
from rootshift.diagnosis.user_model import UserModel
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine


@dataclass(frozen=True, kw_only=True)
class CauseSettings:
    """What the search for causes needs, beyond the two samples."""

    encoder: Encoder
    user_model: UserModel | None
    masks: Path | None
    costed: int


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
    settings: CauseSettings,
    engine: Engine,
    *,
    seed: int,
) -> Explanation:
    """Add what the shift costs and, unless there is none, where it lies and why."""
    if detection.evidence is None or detection.shift.has_too_few:
        return explanation
    obstacle = _why_no_estimate(detection.source)
    if obstacle:
        note = f"No accuracy is estimated: {obstacle}."
        explanation = replace(explanation, notes=(*explanation.notes, note))
        if explanation.verdict == "none":
            return explanation
    observation = observe(detection, settings.encoder, engine)
    assessment = None
    if not obstacle:
        assessment = assess(observation, settings.user_model, engine, seed=seed)
        explanation = replace(explanation, estimate=assessment.estimate, impact=assessment.impact)
    if explanation.verdict == "none":
        return explanation

    files: list[Path | None] = [None] * len(detection.items)
    if settings.masks:
        files = find_masks(settings.masks, detection.source, detection.target)
    masks = masks_for(observation, files)
    causes, unexplained = named_causes(
        detection, observation, masks, assessment, costed=settings.costed, seed=seed
    )
    if explanation.verdict != "shift":
        return replace(explanation, causes=causes)
    maps = detection.toward_own_side(detection.evidence.maps)
    given = sum(map(bool, files))
    location = locate(detection, maps, observation, masks, assessment, masks_given=given, seed=seed)
    return replace(explanation, foreground=location, causes=causes, unexplained=unexplained)


def _why_no_estimate(source: Collection) -> str | None:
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
