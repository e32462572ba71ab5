"""Groups of target images that have no counterpart in the source."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import normalize

from rootshift.aliases import Flags, Floats, Integers, Pixels
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.observation import Observation

_MATCHED_SHARE = 0.95  # Of the source's own images, by the rule that is applied to the target's.
_FEWEST_IN_A_GROUP = 4
_MOST_GROUPS = 4
_SHOWN = 5


@dataclass(frozen=True)
class UnmatchedGroup:
    share: float  # Of the target.
    paths: tuple[str, ...]  # The most typical first.
    pictures: Pixels = field(repr=False)
    nearest_source: str
    nearest_picture: Pixels = field(repr=False)


def unmatched_groups(detection: Detection, observation: Observation) -> tuple[UnmatchedGroup, ...]:
    """The largest first."""
    features = normalize(observation.pooled)
    groups = []
    for rows in unmatched_rows(features, detection.is_target, detection.groups):
        nearest = int((features[~detection.is_target] @ features[rows].mean(axis=0)).argmax())
        groups.append(
            UnmatchedGroup(
                len(rows) / len(detection.target),
                tuple(detection.items[row].name for row in rows),
                observation.pixels[rows[:_SHOWN]],
                detection.items[nearest].name,
                observation.pixels[nearest].copy(),
            )
        )
    return tuple(groups)


def unmatched_rows(features: Floats, is_target: Flags, copies: Integers) -> list[Integers]:
    """Target images that are further from the source than nearly all of its own are from the rest.

    `features` have unit length, and near duplicates share a number in `copies`.
    """
    cosines = features @ features[~is_target].T
    is_own_copy = (copies[:, None] == copies[~is_target]) & ~is_target[:, None]
    closeness = np.where(is_own_copy, -1, cosines).max(axis=1)
    least = np.quantile(closeness[~is_target], 1 - _MATCHED_SHARE)
    rows = np.flatnonzero(is_target & (closeness < least))
    # Twice what chance leaves, or a target just like the source would have a group too.
    if len(rows) < max(_FEWEST_IN_A_GROUP, 2 * (1 - _MATCHED_SHARE) * is_target.sum()):
        return []
    count = min(len(rows) // (3 * _FEWEST_IN_A_GROUP) + 1, _MOST_GROUPS)
    numbers = AgglomerativeClustering(count).fit_predict(features[rows])
    groups = sorted((rows[numbers == number] for number in range(count)), key=len, reverse=True)
    return [
        group[np.argsort(-features[group] @ features[group].mean(axis=0), kind="stable")]
        for group in groups
        if len(group) >= _FEWEST_IN_A_GROUP
    ]
