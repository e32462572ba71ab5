"""Whether held-out domain scores tell the two sides apart, and by how much.

Near duplicates are not independent, so the unit is a group's mean score on one side. The folds'
classifiers trained on each other's images, so the folds are not independent either: each is
tested alone, and they are combined in ways that hold when they agree.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, stats

from rootshift.aliases import Flags, Floats, Integers
from rootshift.learning.folds import stratified_folds

ShiftVerdict = Literal["shift", "none", "inconclusive"]

FOLDS = 2
FEWEST_GROUPS = 20
NEGLIGIBLE_AUC = 0.6
# Strict, since `shift` sends people looking for a cause.
SIGNIFICANCE = 0.005
# With this many distinct images a side, nine in ten pairs of like collections come out as `none`.
GROUPS_FOR_NONE = 350

_PERMUTATIONS = 9999
_PERMUTATIONS_AT_ONCE = 1111
_TAIL_SHARE = 0.05
_Z_95 = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Shift:
    auc: float
    low: float  # The 95% interval.
    high: float
    p_value: float
    source_groups: int
    target_groups: int

    @property
    def has_too_few(self) -> bool:
        return min(self.source_groups, self.target_groups) < FEWEST_GROUPS

    @property
    def verdict(self) -> ShiftVerdict:
        if self.has_too_few:
            return "inconclusive"
        if self.p_value < SIGNIFICANCE:
            return "shift"
        return "none" if self.high < NEGLIGIBLE_AUC else "inconclusive"


def folds_by_side(groups: Integers, is_target: Flags, *, seed: int) -> Integers:
    """A group with images on both sides is a stratum of its own."""
    in_source, in_target = (np.isin(groups, groups[side]) for side in (~is_target, is_target))
    return stratified_folds(in_source + 2 * in_target, groups, count=FOLDS, seed=seed)


def can_cross_fit(folds: Integers, is_target: Flags) -> bool:
    return len(np.unique(folds * 2 + is_target)) == 2 * FOLDS


def measure_shift(
    scores: Floats, is_target: Flags, groups: Integers, folds: Integers, *, seed: int
) -> Shift:
    sizes = [len(np.unique(groups[is_target == side])) for side in (False, True)]
    if not can_cross_fit(folds, is_target):
        return Shift(0.5, 0.0, 1.0, 1.0, *sizes)
    random = np.random.default_rng(seed)
    tests = []
    for fold in range(FOLDS):
        held_out = folds == fold
        units, unit_of = np.unique(groups[held_out] * 2 + is_target[held_out], return_inverse=True)
        ranks = stats.rankdata(np.bincount(unit_of, scores[held_out]) / np.bincount(unit_of))
        sides = units % 2 == 1
        tests.append((*_auc(ranks, sides), _p_value(ranks, sides, units // 2, random)))
    auc, low, high, _ = np.mean(tests, axis=0).tolist()
    p_values = np.sort([test[-1] for test in tests])
    simes = float(np.min(p_values * FOLDS / np.arange(1, FOLDS + 1)))
    return Shift(auc, low, high, simes, *sizes)


def _auc(ranks: Floats, is_target: Flags) -> tuple[float, float, float]:
    """The AUC with Newcombe's score interval, which keeps its width at an AUC of 1."""
    targets, sources = int(is_target.sum()), int((~is_target).sum())
    auc = float(ranks[is_target].sum() - targets * (targets + 1) / 2) / (targets * sources)

    def excess(value: float) -> float:
        pairs = ((targets + sources) / 2 - 1) * ((1 - value) / (2 - value) + value / (1 + value))
        variance = value * (1 - value) * (1 + pairs) / (targets * sources)
        return (auc - value) ** 2 - _Z_95**2 * variance

    inside = float(np.clip(auc, 1e-9, 1 - 1e-9))
    low = optimize.brentq(excess, 0, inside) if auc > 0 else 0.0
    high = optimize.brentq(excess, inside, 1) if auc < 1 else 1.0
    return auc, low, high


def _p_value(
    ranks: Floats, is_target: Flags, groups: Integers, random: np.random.Generator
) -> float:
    """A permutation test on the largest of three statistics: all ranks, and each tail.

    A change to a tenth of the images barely moves the AUC, but it fills a tail.
    """
    heights = ranks / (len(ranks) + 1)
    weights = np.stack(
        [heights, np.exp((heights - 1) / _TAIL_SHARE), -np.exp(-heights / _TAIL_SHARE)], axis=1
    )
    weights = (weights - weights.mean(axis=0)) / (weights.std(axis=0) + 1e-12)
    observed = (is_target @ weights).max()

    # Groups on one side trade sides with each other; a group on both swaps its two halves.
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    paired = sizes[groups] == 2
    as_extreme = 0
    for _ in range(_PERMUTATIONS // _PERMUTATIONS_AT_ONCE):
        sides = np.tile(is_target, (_PERMUTATIONS_AT_ONCE, 1))
        sides[:, ~paired] = random.permuted(sides[:, ~paired], axis=1)
        sides[:, paired] ^= (random.random((len(sides), len(sizes))) < 0.5)[:, groups[paired]]
        as_extreme += int(((sides @ weights).max(axis=1) >= observed - 1e-9).sum())
    return (1 + as_extreme) / (1 + _PERMUTATIONS)
