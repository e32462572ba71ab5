"""How much of the gap between the sides' features is left once the causes are simulated."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.preprocessing import normalize

from rootshift.aliases import Floats, Integers, Pixels
from rootshift.diagnosis.causes.records import Cause, Sample

SIMULATED_IMAGES = 48
# From the scene to the file. A zoom comes after the background, which needs the masks in place.
ORDER = (
    *("background", "object_size", "brightness", "contrast", "saturation", "color_cast"),
    *("channel_order", "blur", "noise", "overlay", "compression"),
)
STRETCH = (0.0, 1.5)  # how far a simulation's strength may be off
STANDARD_ERRORS = 2


def unexplained_share(
    causes: Sequence[Cause],
    sides: tuple[Sample, Sample],
    alike: Sequence[Integers],
    embed: Callable[[Pixels], Floats],
    random: np.random.Generator,
) -> float:
    """The squared distance between mean features that remains, over what it was.

    `alike` holds the rows of each side that show the same classes in the same amounts.
    What sampling alone would leave is not counted. With no cause, whatever shift there is
    is unexplained, and the result is 1.
    """
    if not causes or min(map(len, alike)) < 2:
        return 1.0
    features = [normalize(side.pooled.astype(float)) for side in sides]
    source, target = (values[rows] for values, rows in zip(features, alike, strict=True))
    terms = [target, -source]  # The gap is the sum of the terms' means.
    moves = []
    for name, side, rows, before in zip(("source", "target"), sides, alike, features, strict=True):
        ordered = sorted((c for c in causes if c.simulation), key=lambda c: ORDER.index(c.name))
        simulations = [c.simulation for c in ordered if c.simulation and c.simulation.side == name]
        if simulations:
            chosen = rows[:SIMULATED_IMAGES]
            pixels = side.pixels[chosen]
            for simulation in simulations:
                pixels = simulation.apply(pixels, side.masks[chosen], random)
            move = normalize(embed(pixels).astype(float)) - before[chosen]
            moves.append(move if name == "target" else -move)

    options = [[*terms, *(scale * move for move in moves)] for scale in np.linspace(*STRETCH, 7)]
    left, error = min(map(_squared_gap, options))
    if left <= STANDARD_ERRORS * error:
        return 0.0
    whole, _ = _squared_gap([features[1], -features[0]])
    return left / max(whole, left)


def _squared_gap(terms: list[Floats]) -> tuple[float, float]:
    """The squared length of the sum of the terms' means, less its bias, and its error if zero."""
    covariance = sum(np.cov(term.T) / len(term) for term in terms)
    gap = np.sum([term.mean(axis=0) for term in terms], axis=0)
    return float(gap @ gap - np.trace(covariance)), float(2**0.5 * np.linalg.norm(covariance))
