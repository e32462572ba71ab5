"""How each class of object differs between two sets of images. The image is every test's unit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import optimize, stats
from torch import Tensor

from rootshift.monitoring.census import Census
from rootshift.monitoring.change import ChangeTest, survives_shuffling
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.witness import Witness

Aspect = Literal["count", "size", "shape", "position", "look"]

# How the chance of a false finding is shared out. Counts are noisy, so they get the most.
_ALPHA_SHARES = {"count": 0.55, "size": 0.2, "shape": 0.07, "position": 0.03, "look": 0.12}
_LEAST_COUNT_CHANGE, _LEAST_SIZE_CHANGE, _LEAST_MOVE = 0.2, 0.1, 0.05
_FEWEST_IMAGES = 5
_MOVES = (("further left", "further right"), ("higher", "lower"))
_PAIRS = 3


@dataclass(frozen=True)
class ObjectFinding:
    aspect: Aspect
    text: str
    risk: float  # From 0 to 1, for ranking.
    loss: float = 0.0  # The rise in the share of the objects that resemble another class.


class ObjectPair(NamedTuple):
    source: Image.Image | None
    target: Image.Image | None


@dataclass(frozen=True)
class ObjectChange:
    """Each pair of numbers is the source's and the target's."""

    name: str
    findings: tuple[ObjectFinding, ...]  # Only what is beyond chance, the riskiest first.
    count: tuple[float, float]  # In an image.
    size: tuple[float | None, float | None]  # The side of a square as large, in images.
    # Between its mean features on the two sides, where 1 is as far as the nearest other class.
    look_distance: float | None
    confused: tuple[float, float] | None  # The share that a linear classifier takes for another.
    examples: tuple[str, ...]  # Typical objects of the target.
    pairs: tuple[ObjectPair, ...] = field(repr=False)  # Each beside its match in the source.

    @property
    def risk(self) -> float:
        return self.findings[0].risk if self.findings else 0.0

    @property
    def loss(self) -> float:
        return max((finding.loss for finding in self.findings), default=0.0)

    def __str__(self) -> str:
        return f"{self.name}: {'; '.join(finding.text for finding in self.findings)}"


def compare_objects(source: Census, target: Census, *, alpha: float) -> tuple[ObjectChange, ...]:
    """The riskiest class first. `alpha` is the chance of any finding where nothing has changed."""
    levels = {aspect: alpha * share / len(target.names) for aspect, share in _ALPHA_SHARES.items()}
    looks = _Looks(source, target)
    changes = []
    for index, name in enumerate(target.names):
        counts, geometry = zip(*(_of_class(side, index) for side in (source, target)), strict=True)
        distance, confused, look = looks.compare(index, levels["look"])
        findings = [*_count(counts, levels["count"]), *_geometry(geometry, levels), *look]
        sizes = [float(side[:, 0].mean().exp()) if len(side) else None for side in geometry]
        changes.append(
            ObjectChange(
                name,
                tuple(sorted(findings, key=lambda finding: -finding.risk)),
                (float(counts[0].mean()), float(counts[1].mean())),
                (sizes[0], sizes[1]),
                distance,
                confused,
                *looks.examples(index),
            )
        )
    return tuple(sorted(changes, key=lambda change: -change.risk))


def _of_class(census: Census, index: int) -> tuple[Tensor, Tensor]:
    """Its count in every image, and its geometry in those that have it."""
    if index >= len(census.names):
        return torch.zeros(len(census.counts)), torch.zeros(0, 4)
    counts = census.counts[:, index]
    return counts, census.geometry[counts > 0, index]


def _differ(sides: tuple[Tensor, ...], alpha: float) -> bool:
    if min(map(len, sides)) < _FEWEST_IMAGES:
        return False
    return bool(stats.mannwhitneyu(*sides, method="asymptotic").pvalue < alpha)


def _count(counts: tuple[Tensor, ...], alpha: float) -> Iterator[ObjectFinding]:
    before, after = (float(side.mean()) for side in counts)
    change = abs(after - before) / max(before, after, 1e-9)
    if change > _LEAST_COUNT_CHANGE and _differ(counts, alpha):
        way, figures = "falls" if after < before else "rises", map(_rounded, (before, after))
        text = "the count {} from {} to {} an image".format(way, *figures)
        yield ObjectFinding("count", text, change)


def _geometry(geometry: tuple[Tensor, ...], levels: dict[str, float]) -> Iterator[ObjectFinding]:
    def differ(column: int, aspect: Aspect) -> bool:
        return _differ(tuple(side[:, column] for side in geometry), levels[aspect])

    size, shape, *moves = (geometry[1].mean(dim=0) - geometry[0].mean(dim=0)).tolist()
    ratios: list[tuple[Aspect, float, str]] = [
        ("size", size, "as large across"),
        ("shape", shape, "as wide for their height"),
    ]
    for column, (aspect, log, words) in enumerate(ratios):
        if (change := 1 - math.exp(-abs(log))) > _LEAST_SIZE_CHANGE and differ(column, aspect):
            yield ObjectFinding(aspect, f"they are {math.exp(log):.2f} times {words}", change)
    for column, (move, ways) in enumerate(zip(moves, _MOVES, strict=True), start=2):
        if abs(move) > _LEAST_MOVE and differ(column, "position"):
            text = f"they lie {abs(move):.0%} of the image {ways[move > 0]}"
            yield ObjectFinding("position", text, abs(move))


def _rounded(count: float) -> str:
    return f"{count:.0f}" if count >= 10 else f"{count:.2g}" if count >= 0.1 else f"{count:.1g}"


class _Looks:
    def __init__(self, source: Census, target: Census) -> None:
        self._sides, self._answers = (source, target), None
        if source.crops and target.crops and len(source.crops.labels.unique()) > 1:
            features, labels = source.crops.features, source.crops.labels
            witness, beliefs = Witness.cross_fitted(features, labels, len(target.names))
            self._answers = beliefs.argmax(1), witness.cosines(target.crops.features).argmax(1)

    def compare(
        self, index: int, alpha: float
    ) -> tuple[float | None, tuple[float, float] | None, list[ObjectFinding]]:
        source, target = (self._crops(side, index) for side in self._sides)
        if not (source and target) or min(source.size, target.size) < _FEWEST_IMAGES:
            return None, None, []
        test, distance, confused, risk, loss = ChangeTest(source), None, None, 0.1, 0.0
        text = f"they look {' and '.join(test.looks(target)) or 'different'}"
        if self._answers:
            distance = test.gap(target) / self._to_nearest_class(index, source)
            wrong = [
                a[self._rows(s, index)] != index
                for s, a in zip(self._sides, self._answers, strict=True)
            ]
            before, after = confused = (
                float(wrong[0].float().mean()),
                float(wrong[1].float().mean()),
            )
            risk = min(distance, 1) / 3
            table = [[int(side.sum()), int((~side).sum())] for side in wrong]
            if after > before and stats.fisher_exact(table).pvalue < alpha:
                text += f", and {after:.0%} resemble another class, up from {before:.0%}"
                loss = after - before
        finding = ObjectFinding("look", text, min(risk + loss, 1), loss)
        is_found = test.has_changed(target, p_value=alpha) and survives_shuffling(
            source, target, alpha
        )
        return distance, confused, [finding] if is_found else []

    def examples(self, index: int) -> tuple[tuple[str, ...], tuple[ObjectPair, ...]]:
        source, target = self._sides
        before, after = (self._crops(side, index) for side in self._sides)
        if not (after and target.read):
            return (), ()
        typical = (after.features @ after.features.mean(dim=0)).argsort(descending=True)[:_PAIRS]
        names, pictures = target.read.examples(self._rows(target, index)[typical])
        matches: tuple[Image.Image | None, ...] = (None,) * len(pictures)
        if before and source.read:
            # Typical objects are alike, so all would have the same nearest one.
            similarity = after.features[typical] @ before.features.T
            nearest = optimize.linear_sum_assignment(similarity.numpy(), maximize=True)[1]
            rows = self._rows(source, index)[np.resize(nearest, len(typical))]
            matches = source.read.examples(rows)[1]
        return names, tuple(map(ObjectPair, matches, pictures, strict=True))

    def _to_nearest_class(self, index: int, own: Frames) -> float:
        source = self._sides[0]
        others = (
            self._crops(source, other) for other in range(len(source.names)) if other != index
        )
        centre = own.features.mean(dim=0)
        return max(min(float((c.features.mean(dim=0) - centre).norm()) for c in others if c), 1e-6)

    def _crops(self, side: Census, index: int) -> Frames | None:
        rows = self._rows(side, index)
        return side.crops.take(rows) if side.crops and len(rows) else None

    def _rows(self, side: Census, index: int) -> Tensor:
        return (side.crops.labels == index).nonzero()[:, 0] if side.crops else torch.zeros(0)
