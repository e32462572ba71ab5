"""The part of `explain` that compares the objects of two annotated collections."""

from dataclasses import replace

from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.diagnosis.explanation import Explanation
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine
from rootshift.monitoring.census import Census
from rootshift.monitoring.object_changes import compare_objects
from rootshift.monitoring.sampling import Sampler

ALPHA = 0.04


def with_objects_compared(
    explanation: Explanation,
    source: Collection,
    target: Collection,
    encoder: Encoder,
    engine: Engine,
) -> Explanation:
    if not (source.annotations or target.annotations):
        return explanation
    explanation = replace(
        explanation, skipped=(*explanation.skipped, *source.skipped_boxes, *target.skipped_boxes)
    )
    if source.annotations and target.annotations:
        sampler = Sampler(engine, encoder, None, "target", (), 0, source.scale)
        before = Census.take(source, sampler)
        after = Census.take(target, sampler, before.names)
        skipped = dict.fromkeys((*explanation.skipped, *before.skipped, *after.skipped))
        explanation = replace(explanation, skipped=tuple(skipped))
        if after.counts[:, : len(before.names)].any() or not after.counts.any():
            return replace(explanation, objects=compare_objects(before, after, alpha=ALPHA))
        obstacle = f"none of the target's classes is one of {listed(before.names)}"
    else:
        obstacle = "only one side has boxes or masks. A detector's predictions will do"
    return replace(explanation, notes=(*explanation.notes, f"No objects are compared: {obstacle}."))
