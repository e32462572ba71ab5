"""Running every test, listing side effects under their causes, and ranking what is left."""

from dataclasses import replace

import numpy as np

from rootshift.aliases import Flags, Integers, Side
from rootshift.diagnosis.causes.background import Backdrops, describe_backgrounds
from rootshift.diagnosis.causes.blur import find_blur
from rootshift.diagnosis.causes.channel_swap import find_channel_swap
from rootshift.diagnosis.causes.class_mix import find_class_mix
from rootshift.diagnosis.causes.comparison import measured_cause
from rootshift.diagnosis.causes.compression import find_compression
from rootshift.diagnosis.causes.feature_gap import shares_of, unexplained_share
from rootshift.diagnosis.causes.noise import find_noise
from rootshift.diagnosis.causes.object_size import as_padding, find_object_size
from rootshift.diagnosis.causes.overlay import find_fixed_overlay
from rootshift.diagnosis.causes.records import CandidateCause, Cause, Embed, Findings, Sample
from rootshift.diagnosis.causes.side_effects import merge_side_effects, plain_symptoms
from rootshift.diagnosis.causes.stamp import find_moving_stamp
from rootshift.diagnosis.causes.swatches import take_swatches
from rootshift.diagnosis.causes.tone import explain_tones

FEWEST_IMAGES = 8
COMPRESSED_SLACK = 3.0  # JPEG rounds colours coarsely
CHANGING_HUES = ("channel_order", "color_cast", "background")


def find_causes(
    source: Sample, target: Sample, *, embed: Embed, embed_looks: Embed, seed: int = 0
) -> Findings:
    """The causes of the shift, strongest first, and the share of it that they leave unexplained.

    `embed` is the network that gave `pooled`, and `embed_looks` gives early features.
    """
    causes, alike = _search(source, target, embed, seed)
    if not causes or min(map(len, alike)) < FEWEST_IMAGES:
        return Findings(causes, 1.0)
    sides, random = (source, target), np.random.default_rng(seed)
    shares = shares_of(causes, sides, alike, embed_looks, random)
    # The sort is stable, so causes that surely close nothing stay in the order of their effect.
    ranked = sorted(zip(causes, shares, strict=True), key=lambda pair: -pair[1].least)
    causes = tuple(replace(cause, share=share.value) for cause, share in ranked)
    return Findings(causes, unexplained_share(causes, sides, alike, embed, random))


def name_causes(source: Sample, target: Sample, *, seed: int = 0) -> tuple[Cause, ...]:
    """The causes alone, in the order of their effect, which takes no network."""
    return _search(source, target, None, seed)[0]


def _search(
    source: Sample, target: Sample, embed: Embed | None, seed: int
) -> tuple[tuple[Cause, ...], list[Integers]]:
    """The ranked causes, and the rows of each side on which their looks were compared."""
    random = np.random.default_rng(seed)
    rows = [_one_per_group(side.groups, random) for side in (source, target)]
    causes = []
    if min(map(len, rows)) >= FEWEST_IMAGES:
        mix = find_class_mix(source.take(rows[0]), target.take(rows[1]), random)
        if mix:
            causes.append(_renumbered(mix.cause, rows))
            matched = random.permutation(mix.matched)
            rows = [rows[0][matched[:, 0]], rows[1][matched[:, 1]]]
    if min(map(len, rows)) >= FEWEST_IMAGES:
        looks = _causes_of_look(source.take(rows[0]), target.take(rows[1]), embed, random)
        causes += [_renumbered(cause, rows) for cause in looks]
    return tuple(sorted(causes, key=lambda cause: -cause.effect)), rows


def _one_per_group(groups: Integers, random: np.random.Generator) -> Integers:
    """Near-duplicates are one piece of evidence. The rows come in random order."""
    order = random.permutation(len(groups))
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def _renumbered(cause: Cause, rows: list[Integers]) -> Cause:
    examples = tuple((int(rows[0][left]), int(rows[1][right])) for left, right in cause.examples)
    return replace(cause, examples=examples)


def _causes_of_look(
    source: Sample, target: Sample, embed: Embed | None, random: np.random.Generator
) -> list[Cause]:
    sides, has_objects = (source, target), not (source.masks.all() and target.masks.all())
    marking = find_fixed_overlay(*sides) or find_moving_stamp(*sides)
    nothing = np.zeros(source.masks.shape[1:], dtype=bool)
    hidden: dict[Side, Flags] = (
        marking.hidden if marking else {"source": nothing, "target": nothing}
    )
    source = replace(source, masks=source.masks & ~hidden["source"])
    target = replace(target, masks=target.masks & ~hidden["target"])

    padding = as_padding(marking) if marking else None
    size = padding or (find_object_size(source, target) if has_objects else None)
    compression = find_compression(source, target)
    found = (
        CandidateCause(marking.outlined()) if marking and not padding else None,
        compression,
        find_noise(source, target, random),
        find_blur(source, target),
        size,
    )
    candidates = [candidate for candidate in found if candidate]

    swatches = (
        take_swatches(source, hidden["source"], random),
        take_swatches(target, hidden["target"], random),
    )
    slack = COMPRESSED_SLACK if compression else 1
    tones = explain_tones(*swatches, slack=slack, has_objects=has_objects)
    for retouch, measure in tones.retouches:
        # Objects can be darker in a picture that is lighter as a whole.
        direction = ("backgrounds aside, " if tones.background else "") + retouch.direction()
        cause = measured_cause(retouch.curve.cause, direction, measure, sides, retouch)
        candidates.append(CandidateCause(cause, retouch.is_slight()))
    if tones.background:
        backdrops = Backdrops("source", sides[1].pixels, sides[1].masks)
        direction = describe_backgrounds(*swatches)
        cause = measured_cause("background", direction, tones.background, sides, backdrops)
        # Moving the camera changes which part of the background is seen.
        is_slight = size is not None and size.cause.effect > cause.effect
        candidates.append(CandidateCause(cause, is_slight))
    # Even a slight cast, which may end as a side effect, would pass for a swap.
    hues_differ = any(candidate.cause.name in CHANGING_HUES for candidate in candidates)
    if embed and not hues_differ and (swap := find_channel_swap(*sides, embed)):
        candidates.append(CandidateCause(swap))
    return merge_side_effects(candidates, plain_symptoms(*swatches, has_objects=has_objects))
