"""Class mix: the same kinds of thing on both sides, in different amounts.

This is label shift. A change of look also skews the predicted classes, since a model's mistakes
pile up in a few of them. But it narrows the prediction margins too, and label shift does not. So
we count the images that lost their margin, and move that many to whichever classes make the sides
most alike. The mix is reported only if the counts still differ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.special import xlogy
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from rootshift.aliases import Flags, Floats, Integers
from rootshift.diagnosis.causes.comparison import EXAMPLES, closest_pairs
from rootshift.diagnosis.causes.records import Cause, Sample

SHUFFLES = 2000
FALSE_ALARM_RATE = 2e-3
IMAGES_PER_CLUSTER = 5
MOST_CLUSTERS = 30
FAR = 1.4  # times the usual distance to the nearest centre
DOUBTFUL = 0.4  # share of the reference images whose margin counts as narrow
CHANCE_DOUBT = 0.1  # by how much more the other side may have, just by holding harder classes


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
        if _mix_differs(features, classes, ~is_target, random):
            return _class_mix(content, classes, is_target, are_labels=True)
    # Clusters also show classes that the source lacks, which no prediction can name.
    for reference in (~is_target, is_target):
        clusters = np.zeros(len(features), dtype=int)
        clusters[reference] = _clusters(features[reference])
        if _mix_differs(features, clusters, reference, random):
            kinds, _ = _nearest_kinds(features, clusters, reference)
            return _class_mix(content, kinds, is_target, are_labels=False)
    return None


def _clusters(features: Floats) -> Integers:
    """The cut of a Ward tree with the best silhouette."""
    most = int(np.clip(len(features) // IMAGES_PER_CLUSTER, 2, MOST_CLUSTERS))
    cuts = cut_tree(linkage(features, "ward"), n_clusters=range(2, most + 1)).T
    distances = cosine_distances(features)
    return max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"))


def _without_side(features: Floats, is_target: Flags) -> Floats:
    """Project out the direction between the sides, which holds most of a change of look."""
    gap = normalize([features[is_target].mean(axis=0) - features[~is_target].mean(axis=0)])
    return normalize(features - features @ gap.T @ gap)


def _mix_differs(
    features: Floats, kinds: Integers, reference: Flags, random: np.random.Generator
) -> bool:
    """Whether the other rows fall among the reference rows' kinds in different amounts."""
    nearest, margins = _nearest_kinds(features, kinds, reference)
    members = np.eye(nearest.max() + 1)[nearest]  # [images, kinds]
    others = np.flatnonzero(~reference)
    others = others[np.argsort(margins[others])]
    plain = np.mean(margins[others] > np.quantile(margins[reference], DOUBTFUL))
    doubtful = round(len(others) * max(0, 1 - plain / (1 - DOUBTFUL) - CHANCE_DOUBT))

    expected = members[reference].sum(axis=0)
    counts = members[others[doubtful:]].sum(axis=0)
    for _ in range(doubtful):
        counts[np.argmin((counts + 0.5) / expected.clip(min=1e-9))] += 1

    totals = members.sum(axis=0)
    shuffled = random.permuted(np.tile(reference, (SHUFFLES, 1)), axis=1) @ members
    by_chance = _information(shuffled, totals - shuffled)
    return bool(np.mean(by_chance >= _information(expected, counts)) < FALSE_ALARM_RATE)


def _information(first: Floats, second: Floats) -> Floats:
    """The G statistic of two rows of counts, halved and up to a constant."""
    both = first + second
    return (xlogy(first, first) + xlogy(second, second) - xlogy(both, both)).sum(axis=-1)


def _nearest_kinds(features: Floats, kinds: Integers, reference: Flags) -> tuple[Integers, Floats]:
    """Each image's nearest centre of reference images, and its lead over the next nearest.

    Both sides go through this one classifier, so that its errors are the same on both.
    """
    rows = np.flatnonzero(reference)
    names, own = np.unique(kinds[rows], return_inverse=True)
    sums = np.eye(len(names) + 1)[own].T @ features[rows]  # The spare row is a centre at zero.
    similarity = features @ normalize(sums).T
    # Leave each reference image out of its own centre, unless it is the only member.
    left_out = (features[rows] * normalize(sums[own] - features[rows])).sum(axis=1)
    similarity[rows, own] = np.where(np.bincount(own)[own] > 1, left_out, 1)
    second, first = np.sort(similarity)[:, -2:].T
    # An image far from every centre may have a wide margin, but is still uncertain.
    is_far = 1 - first > FAR * np.quantile(1 - first[rows], 0.75)
    return similarity.argmax(axis=1), np.where(is_far, 0, first - second)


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
