"""How much of the gap between the sides' features some causes account for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from rootshift.aliases import Floats, Integers, Pixels, Side
from rootshift.diagnosis.causes.comparison import LEVELS
from rootshift.diagnosis.causes.records import Cause, Embed, Sample, simulated

SIMULATED_IMAGES = 48
IMAGES_FOR_LOOKS = 96
STRETCHES = np.linspace(0, 1.5, 7)  # how far a simulation's strength may be off
STANDARD_ERRORS = 2

Sides = Sequence[Sample]  # The source and the target.


class Share(NamedTuple):
    value: float | None  # None if the whole gap is within what sampling alone would leave.
    least: float  # What is beyond doubt.


def unexplained_share(
    causes: Sequence[Cause],
    sides: Sides,
    alike: Sequence[Integers],
    embed: Embed,
    random: np.random.Generator,
) -> float:
    """The share of the gap in the backbone's features that is left once all are simulated.

    `alike` holds the rows of each side that show the same classes in the same amounts.
    """
    matched = [side.take(rows) for side, rows in zip(sides, alike, strict=True)]
    features = [_unit(side.pooled) for side in matched]
    moves = _moves(causes, matched, features, lambda pixels: _unit(embed(pixels)), random)
    left, error = _left(features, moves)
    whole, _ = _left([_unit(side.pooled) for side in sides])
    return 0.0 if left <= STANDARD_ERRORS * error else left / max(whole, left)


def shares_of(
    causes: Sequence[Cause],
    sides: Sides,
    alike: Sequence[Integers],
    embed_looks: Embed,
    random: np.random.Generator,
) -> list[Share]:
    """What each cause closes alone.

    The backbone is trained to ignore looks, so a change of look is measured in early features
    and in the levels of the pixels themselves.
    """
    mix = Share(None, 0)
    if any(cause.name == "class_mix" for cause in causes):
        pooled = [_unit(side.pooled) for side in sides]
        whole, error = _left(pooled)
        left, _ = _left([side[rows] for side, rows in zip(pooled, alike, strict=True)])
        mix = _share(whole - left, error, whole, error)
        if len(causes) == 1:
            return [mix]
    matched = [side.take(rows[:IMAGES_FOR_LOOKS]) for side, rows in zip(sides, alike, strict=True)]
    kinds = embed_looks, _levels
    parts = [[kind(side.pixels).astype(float) for side in matched] for kind in kinds]
    # The two kinds count equally, by how much each varies within a side.
    spreads = [sum(side.var(axis=0).sum() for side in part) ** 0.5 + 1e-6 for part in parts]

    def joined(values: Iterable[Floats]) -> Floats:
        return np.hstack([part / spread for part, spread in zip(values, spreads, strict=True)])

    def describe(pixels: Pixels) -> Floats:
        return joined(kind(pixels) for kind in kinds)

    looks = [joined(side) for side in zip(*parts, strict=True)]
    whole, error = _left(looks)

    def share_of(cause: Cause) -> Share:
        moves = _moves([cause], matched, looks, describe, random)
        doubt = 2 * sum((side @ moves[0].mean(axis=0)).var() / len(side) for side in looks) ** 0.5
        closed, rest = whole - _left(looks, moves)[0], 1 - (mix.value or 0)
        # Pasted backgrounds bring the target's light and blur along, so that part counts half.
        if cause.name == "background":
            others = _moves([c for c in causes if c is not cause], matched, looks, describe, random)
            closed -= min(whole - _left(looks, others)[0], closed) / 2
        return _share(rest * closed, rest * doubt, whole, error)

    return [mix if cause.name == "class_mix" else share_of(cause) for cause in causes]


def _levels(pixels: Pixels) -> Floats:
    """The deciles of each channel of each image."""
    return np.hstack([*np.quantile(pixels[:, ::4, ::4], LEVELS, axis=(1, 2))])


def _share(closed: float, doubt: float, whole: float, error: float) -> Share:
    if whole <= STANDARD_ERRORS * error:
        return Share(None, 0)
    shares = np.array([closed, closed - STANDARD_ERRORS * doubt]) / whole
    return Share(*shares.clip(0, 1).tolist())


def _moves(
    causes: Sequence[Cause],
    sides: Sides,
    features: Sequence[Floats],
    embed: Embed,
    random: np.random.Generator,
) -> list[Floats]:
    """What simulating the causes adds to the gap, for each side that they apply to."""
    names: tuple[Side, Side] = ("source", "target")
    moves: list[Floats] = []
    for name, side, before in zip(names, sides, features, strict=True):
        few = side.take(slice(SIMULATED_IMAGES))
        if (pixels := simulated(causes, name, few, random)) is not None:
            move = embed(pixels) - before[:SIMULATED_IMAGES]
            moves.append(move if name == "target" else -move)
    return moves


def _left(features: Sequence[Floats], moves: Sequence[Floats] = ()) -> tuple[float, float]:
    """The squared distance between the sides' means once they have moved, less what sampling
    alone would leave, and its standard error if it is zero."""
    source, target = features
    by_chance = sum(np.cov(side.T) / len(side) for side in features)
    of_moves = sum(np.cov(move.T) / len(move) for move in moves)
    moved = sum(move.mean(axis=0) for move in moves)

    def left_at(stretch: float) -> tuple[float, float]:
        gap = target.mean(axis=0) - source.mean(axis=0) + stretch * moved
        covariance = by_chance + stretch**2 * of_moves
        return float(gap @ gap - np.trace(covariance)), float(2**0.5 * np.linalg.norm(covariance))

    return min(map(left_at, STRETCHES))


def _unit(features: Floats) -> Floats:
    return normalize(features.astype(float))
