"""What a cause costs: the accuracy lost when it is applied to held-out source images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rootshift.aliases import Flags, Integers, Pixels
from rootshift.diagnosis.causes.records import Cause
from rootshift.errors import RootshiftError

RESAMPLES = 2000


@dataclass(frozen=True)
class Cost:
    """Accuracy lost, in 0..1, with a 95% interval over the images. A gain is negative."""

    lost: float
    low: float
    high: float


def in_points(share: float, low: float, high: float, unit: str = "") -> str:
    """Such as "5 points (3 to 8)"."""
    points = round(100 * share)
    noun = "point" if abs(points) == 1 else "points"
    return f"{points} {noun}{unit} ({100 * low:z.0f} to {100 * high:z.0f})"


def cause_cost(
    cause: Cause,
    pixels: Pixels,
    masks: Flags,
    labels: Integers,
    classify: Callable[[Pixels], Integers],
    *,
    clean_predictions: Integers,
    seed: int = 0,
) -> Cost | None:
    """None where the source has the flaw, or where a class mix was found without labels.

    The images must be ones that `classify` was not fitted to. It is called once at most.
    """
    if not 0 < len(pixels) == len(masks) == len(labels) == len(clean_predictions):
        raise RootshiftError("a cost needs images, each with a mask, a label and a prediction")
    random = np.random.default_rng(seed)
    was_right = clean_predictions == labels
    is_right, weights = was_right, np.ones(len(labels))
    if cause.class_shares is not None:
        shares = np.pad(cause.class_shares, (0, int(labels.max()) + 1))
        weights = shares[labels] / np.bincount(labels)[labels]
        if not weights.any():
            return None
    elif cause.simulation is not None and cause.simulation.side == "source":
        is_right = classify(cause.simulation.apply(pixels, masks, random)) == labels
    else:
        return None

    # A Bayesian bootstrap: no resample can lose a class. The first row is the sample itself.
    draws = np.vstack([np.ones(len(labels)), random.exponential(size=(RESAMPLES, len(labels)))])
    lost = draws @ was_right / draws.sum(axis=1) - draws @ (weights * is_right) / (draws @ weights)
    low, high = np.quantile(lost[1:], [0.025, 0.975])
    # If no answer changes, the interval would be empty. A small loss could still be missed.
    unseen = 1 / len(labels)
    return Cost(
        float(lost[0]), float(min(low, lost[0] - unseen)), float(max(high, lost[0] + unseen))
    )
