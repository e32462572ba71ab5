"""Class mix: the same kinds of thing on both sides, in different amounts.

A changed look also skews predicted classes, since a model's mistakes pile up in a few of them.
So a class counts as more common on one side only if the images that plainly belong to it there
outnumber all of its images on the other.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import normalize

from rootshift.aliases import Flags, Floats, Integers
from rootshift.diagnosis.causes.comparison import EXAMPLES, closest_pairs
from rootshift.diagnosis.causes.records import Cause, Sample

SHUFFLES = 2000
FALSE_ALARM_RATE = 2e-3
IMAGES_PER_CLUSTER = 12
MOST_CLUSTERS = 30
PLAIN_MARGIN = 0.05  # in cosine, over the next class


@dataclass(frozen=True)
class ClassMix:
    cause: Cause
    # Rows of each side that show the same things in the same amounts, [pairs, 2].
    matched: Integers


def find_class_mix(source: Sample, target: Sample, random: np.random.Generator) -> ClassMix | None:
    features = normalize(np.concatenate([source.pooled, target.pooled]).astype(np.float32))
    is_target = np.arange(len(features)) >= len(source)
    content = _without_side(features, is_target)

    if source.classes is not None and target.classes is not None:
        classes = np.concatenate([source.classes, target.classes])
        if _has_excess(features, classes, is_target, random):
            return _class_mix(content, classes, is_target, are_labels=True)
    # Clusters also show classes that the source lacks, which no prediction can name.
    count = int(np.clip(len(features) // IMAGES_PER_CLUSTER, 2, MOST_CLUSTERS))
    clusters = AgglomerativeClustering(count).fit_predict(content)
    if any(_has_excess(features, clusters, side, random) for side in (is_target, ~is_target)):
        return _class_mix(content, clusters, is_target, are_labels=False)
    return None


def _without_side(features: Floats, is_target: Flags) -> Floats:
    """Remove the one direction that holds most of any change of look."""
    gap = normalize([features[is_target].mean(axis=0) - features[~is_target].mean(axis=0)])
    return normalize(features - features @ gap.T @ gap)


def _has_excess(features: Floats, kinds: Integers, own: Flags, random: np.random.Generator) -> bool:
    """Whether some kinds are more common among the `own` rows than chance allows."""
    members = np.eye(kinds.max() + 1)[kinds]  # [images, kinds]
    plain = members * _is_plain(features, members, ~own)[:, None]
    splits = np.vstack([own, random.permuted(np.tile(own, (SHUFFLES, 1)), axis=1)])
    excess = splits @ plain / own.sum() - ~splits @ members / (~own).sum()
    statistic = (excess.clip(min=0) ** 2 / members.sum(axis=0).clip(min=1)).sum(axis=1)
    return bool(np.mean(statistic >= statistic[0]) < FALSE_ALARM_RATE)


def _is_plain(features: Floats, members: Floats, reference: Flags) -> Flags:
    """Whether each image is clearly closest to the reference images of its own kind."""
    known = members * reference[:, None]
    sums = known.T @ features  # [kinds, width]
    similarity = features @ normalize(sums).T
    # A reference image is left out of its own kind's centre.
    centres = normalize(members @ sums - features * reference[:, None])
    has_peers = members @ known.sum(axis=0) > reference
    rival = np.where(members > 0, -1, similarity).max(axis=1)
    return has_peers & ((features * centres).sum(axis=1) - rival > PLAIN_MARGIN)


def _class_mix(content: Floats, kinds: Integers, is_target: Flags, *, are_labels: bool) -> ClassMix:
    source_kinds, target_kinds = kinds[~is_target], kinds[is_target]
    counts = np.stack(
        [np.bincount(k, minlength=kinds.max() + 1) for k in (source_kinds, target_kinds)]
    )
    shares = counts / counts.sum(axis=1, keepdims=True)
    growth = shares[1] - shares[0]
    moved = float(growth.clip(min=0).sum())

    # One example from each of the kinds that shrank most, beside one from those that grew most.
    order = np.argsort(growth)
    examples = tuple(
        (int(np.argmax(source_kinds == shrunk)), int(np.argmax(target_kinds == grown)))
        for shrunk, grown in zip(order[:EXAMPLES], order[::-1], strict=False)
        if growth[shrunk] < 0 < growth[grown]
    )
    noun = "classes" if are_labels else "kinds of image"
    rare = int((shares[1] < shares[0] / 3).sum())
    direction = f"the target has a different mix of {noun}"
    if rare:
        direction += f": {rare} of the source's {np.count_nonzero(counts[0])} are rare or missing"
    class_shares = tuple(shares[1].tolist()) if are_labels else None
    cause = Cause("class_mix", direction, moved, examples, class_shares=class_shares)

    same_kind = source_kinds[:, None] == target_kinds
    similarity = content[~is_target] @ content[is_target].T + 2 * same_kind
    return ClassMix(cause, closest_pairs(similarity, int(counts.min(axis=0).sum())))
