"""Red and blue swapped, on images whose hues alone do not show it, such as mostly grey products.

A network knows which colours things usually have. If the target is BGR, swapping moves its
features one way and the source's the other. If both are RGB, both move alike.
"""

import numpy as np
from sklearn.preprocessing import normalize

from rootshift.aliases import Floats
from rootshift.diagnosis.causes.comparison import Measure, measured_cause
from rootshift.diagnosis.causes.curves import BGR, Retouch
from rootshift.diagnosis.causes.records import Cause, Embed, Sample

SWAPPED_IMAGES = 64
FEWEST_COLOURFUL = 16
LEAST_CHANGE = 2.0  # grey levels
LEAST_Z = 2.0  # in each of two tests


def find_channel_swap(source: Sample, target: Sample, embed: Embed) -> Cause | None:
    colourful = [_most_changed(side) for side in (source, target)]
    if min(map(len, colourful)) < FEWEST_COLOURFUL:
        return None
    features = [normalize(side.pooled.astype(float)) for side in (source, target)]
    covariance = np.cov(np.concatenate(features).T)
    covariance += covariance.diagonal().mean() * np.eye(len(covariance)) + 1e-9

    def moves(side: Sample) -> Floats:
        return normalize(embed(side.pixels[..., ::-1].copy())) - normalize(side.pooled)

    toward_bgr = np.linalg.solve(covariance, moves(colourful[0]).mean(axis=0))
    measure = Measure(*(side @ toward_bgr for side in features))
    if _z(measure.target, -measure.source) < LEAST_Z:
        return None
    if _z(-moves(colourful[1]) @ toward_bgr) < LEAST_Z:
        return None
    swap = Retouch("source", BGR, ())
    return measured_cause("channel_order", swap.direction(), measure, (source, target), swap)


def _most_changed(side: Sample) -> Sample:
    red, blue = (side.pixels[:, ::4, ::4, channel].astype(int) for channel in (0, 2))
    changes = np.abs(red - blue).mean(axis=(1, 2))
    rows = np.argsort(-changes, kind="stable")[:SWAPPED_IMAGES]
    return side.take(rows[changes[rows] >= LEAST_CHANGE])


def _z(*terms: Floats) -> float:
    """The sum of the terms' means, in standard errors."""
    variance = sum(term.var() / len(term) for term in terms)
    return float(sum(term.mean() for term in terms) / (variance + 1e-12) ** 0.5)
