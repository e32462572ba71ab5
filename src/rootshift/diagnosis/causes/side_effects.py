"""Listing each side effect under the cause that produces it, so that it is not ranked."""

from dataclasses import replace

from rootshift.diagnosis.causes.comparison import Measure
from rootshift.diagnosis.causes.records import CandidateCause, Cause
from rootshift.diagnosis.causes.swatches import BACKGROUND, SYMPTOMS, TOLERANCES, Swatches

TONES = ("brightness", "contrast", "saturation", "color_cast")
MIXING_COLOURS = ("background", "object_size", "compression")
# An overlay changes no tone, since tones are read from the pixels that it leaves alone.
SPATIAL = (*MIXING_COLOURS, "blur", "noise")
# The causes that can bring about a little of each difference.
BROUGHT_ABOUT_BY = {
    "blur": ("noise", "compression", "overlay", "object_size", "background", *TONES[:2]),
    "noise": ("blur", "compression", "overlay", "object_size", "background", *TONES[:2]),
    "compression": ("blur", "noise", "object_size", *TONES),
    "object_size": ("overlay", "background", "blur", "noise", "compression", *TONES),
    "brightness": (*SPATIAL, "contrast", "color_cast", "saturation"),
    "contrast": (*SPATIAL, "brightness", "color_cast", "saturation"),
    "saturation": (*SPATIAL, "color_cast", "contrast", "brightness", "channel_order"),
    "color_cast": (*MIXING_COLOURS, "channel_order", "saturation", "contrast"),
    "background": (*TONES, "noise", "blur", "object_size"),
}
# For each cause, its symptom in whole images, and the words for less and more of that.
WHOLE_IMAGE_SYMPTOMS = {
    "brightness": ("luma 0.5", "is darker", "is brighter"),
    "saturation": ("chroma", "has paler colours", "has more vivid colours"),
    "color_cast": ("yellow", "is bluer", "is warmer"),
}
NOTICEABLE = 3  # tolerances


def plain_symptoms(source: Swatches, target: Swatches, *, has_objects: bool) -> dict[str, str]:
    """Differences between whole images, by the cause that each would be mistaken for."""
    symptoms = [side.symptoms() for side in (source, target)]
    means = [
        (values * side.areas[..., None]).sum(axis=1)
        for values, side in zip(symptoms, (source, target), strict=True)
    ]
    measures = {
        name: (Measure(*(values[:, SYMPTOMS.index(symptom)] for values in means)), symptom, words)
        for name, (symptom, *words) in WHOLE_IMAGE_SYMPTOMS.items()
    }
    ranges = (
        values[..., SYMPTOMS.index("luma 0.97")].max(1) - values[..., 0].min(1)
        for values in symptoms
    )
    measures["contrast"] = (
        Measure(*ranges),
        "luma 0.5",
        ["has less contrast", "has more contrast"],
    )
    if has_objects:
        outside = (values[:, BACKGROUND, SYMPTOMS.index("luma 0.5")] for values in symptoms)
        words = ["has darker backgrounds", "has lighter backgrounds"]
        measures["background"] = (Measure(*outside), "luma 0.5", words)
    return {
        name: f"the target {words[measure.lower_side == 'source']}"
        for name, (measure, symptom, words) in measures.items()
        if abs(measure.target.mean() - measure.source.mean()) > NOTICEABLE * TOLERANCES[symptom]
        and measure.differs()
    }


def merge_side_effects(candidates: list[CandidateCause], symptoms: dict[str, str]) -> list[Cause]:
    """Keep each slight cause, and each symptom, only under a cause that can produce it."""
    causes: dict[str, Cause] = {}

    def merge(name: str, phrase: str) -> bool:
        parents = [causes[parent] for parent in BROUGHT_ABOUT_BY[name] if parent in causes]
        if parents:
            parent = max(parents, key=lambda cause: cause.effect)
            causes[parent.name] = replace(parent, symptoms=(*parent.symptoms, phrase))
        return bool(parents)

    for candidate in sorted(candidates, key=lambda one: (one.is_slight, -one.cause.effect)):
        cause = candidate.cause
        if not (candidate.is_slight and merge(cause.name, cause.direction)):
            causes[cause.name] = cause
    for name, phrase in symptoms.items():
        if all(name != candidate.cause.name for candidate in candidates):
            merge(name, phrase)
    return list(causes.values())
