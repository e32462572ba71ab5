"""Scaling scores so that their softmax can be read as probabilities."""

import math
from collections.abc import Callable

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.prototypes import TINY

_SHARPNESS_RANGE = (0.1, 1000.0)
_TEMPERATURE_RANGE = (0.01, 50.0)


def fit_sharpness(scores: Tensor, labels: Tensor) -> float:
    """The factor on held-out ``[items, classes]`` scores that predicts their labels best.

    As in Platt scaling, one imagined mistake keeps it finite when every item is right.
    """
    doubt = 1 / (len(labels) + 2)
    return _minimise(
        lambda factor: F.cross_entropy(factor * scores, labels, label_smoothing=doubt),
        _SHARPNESS_RANGE,
    )


def temper(probabilities: Tensor, power: Tensor | float) -> Tensor:
    """Sharpen or flatten each row. The order of its classes stays."""
    return (power * probabilities.clamp(min=TINY).log()).softmax(dim=1)


def fit_temperature(logits: Tensor, accuracy: float) -> float:
    """The divisor of `logits` that makes the mean confidence equal `accuracy`."""
    return _minimise(
        lambda divisor: ((logits / divisor).softmax(dim=1).amax(dim=1).mean() - accuracy).abs(),
        _TEMPERATURE_RANGE,
    )


def _minimise(loss: Callable[[float], Tensor], bounds: tuple[float, float]) -> float:
    result = minimize_scalar(
        lambda log: float(loss(math.exp(log))),
        bounds=tuple(map(math.log, bounds)),
        method="bounded",
        options={"xatol": 1e-3},
    )
    return math.exp(result.x)
