"""Scaling scores so that their softmax can be read as probabilities."""

import math
from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.prototypes import TINY

_SHARPNESS_RANGE = (0.1, 1000.0)
_POWER_RANGE = (0.1, 10.0)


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


def fit_power(probabilities: Tensor, accuracy: float) -> Tensor:
    """The power for `temper` that makes the mean confidence equal `accuracy`."""
    power = _minimise(
        lambda power: (temper(probabilities, power).amax(dim=1).mean() - accuracy).abs(),
        _POWER_RANGE,
    )
    return torch.tensor(power)


def _minimise(loss: Callable[[float], Tensor], bounds: tuple[float, float]) -> float:
    result = minimize_scalar(
        lambda log: float(loss(math.exp(log))),
        bounds=tuple(map(math.log, bounds)),
        method="bounded",
        options={"xatol": 1e-3},
    )
    return math.exp(result.x)
