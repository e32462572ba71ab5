"""Comparing one measure of each image between the two sides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn.preprocessing import normalize

from rootshift.aliases import Floats, Integers, Side
from rootshift.diagnosis.causes.records import Cause, Sample, Simulation

# For each test. About twenty run, so that one comparison in a hundred names a false cause.
FALSE_ALARM_RATE = 5e-4
EXAMPLES = 3
PROBES = 32
LEVELS = (np.arange(10) + 0.5) / 10


@dataclass(frozen=True)
class Measure:
    """One number for each image of each side."""

    source: Floats
    target: Floats

    def of(self, side: Side) -> Floats:
        return self.source if side == "source" else self.target

    @property
    def lower_side(self) -> Side:
        return "source" if self._gap().statistic_sign > 0 else "target"

    @property
    def separation(self) -> float:
        return float(self._gap().statistic)

    def differs(self) -> bool:
        # A rank test finds a change to all images, and Kolmogorov-Smirnov a change to a few.
        by_ranks = stats.mannwhitneyu(self.source, self.target).pvalue
        return bool(min(by_ranks, self._gap().pvalue) < FALSE_ALARM_RATE)

    def _gap(self) -> Any:
        return stats.ks_2samp(self.source, self.target, method="asymp")


def measured_cause(
    name: str, direction: str, measure: Measure, sides: Sequence[Sample], simulation: Simulation
) -> Cause:
    examples = example_pairs(measure, *sides)
    return Cause(name, direction, measure.separation, examples, simulation=simulation)


def example_pairs(measure: Measure, source: Sample, target: Sample) -> tuple[tuple[int, int], ...]:
    """The most alike pairs among the images in which each side shows its own trait."""
    sign = 1 if measure.lower_side == "source" else -1
    share = measure.separation / 2
    source_rows, target_rows = (
        np.argsort(values, kind="stable")[: max(EXAMPLES, round(share * len(values)))]
        for values in (sign * measure.source, -sign * measure.target)
    )
    similarity = normalize(source.pooled[source_rows]) @ normalize(target.pooled[target_rows]).T
    pairs = closest_pairs(similarity, EXAMPLES)
    return tuple((int(source_rows[row]), int(target_rows[column])) for row, column in pairs)


def closest_pairs(similarity: Floats, count: int) -> Integers:
    """Up to `count` (row, column) pairs, best first, that use no row or column twice."""
    left = similarity.astype(float)
    pairs = []
    for _ in range(min(count, *left.shape)):
        row, column = np.unravel_index(left.argmax(), left.shape)
        pairs.append((row, column))
        left[row], left[:, column] = -np.inf, -np.inf
    return np.array(pairs, dtype=int).reshape(-1, 2)


def matching_strengths(
    lower: Floats,
    higher: Floats,
    grid: Sequence[float],
    simulate: Callable[[Integers, float], Floats],
) -> Floats:
    """The strengths, one for each tenth of the images, that raise `lower` to `higher`.

    `simulate(rows, strength)` measures those rows of the lower side after the change, and
    `grid` starts with no change. Matching deciles, not means, keeps a heavy change to a few
    images apart from a light change to all.
    """
    ranks = ((np.arange(PROBES) + 0.5) / PROBES * len(lower)).astype(int)
    rows = np.argsort(lower)[np.unique(ranks)]
    reached = [np.quantile(lower, LEVELS)]
    reached += [np.quantile(simulate(rows, strength), LEVELS) for strength in grid[1:]]
    curves = np.maximum.accumulate(reached).T  # [levels, grid]
    goals = np.quantile(higher, LEVELS)
    return np.array([np.interp(*pair, grid) for pair in zip(goals, curves, strict=True)])


def deal(strengths: Floats, count: int, random: np.random.Generator) -> Floats:
    """One strength for each of `count` images, each strength as often as any other."""
    return random.permutation(strengths[np.arange(count) * len(strengths) // count])


def typical(strengths: Floats) -> float:
    """The strength among the images that are changed most."""
    return float(np.quantile(strengths, 0.8))
