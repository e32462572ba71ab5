"""Temperature scaling: making a softmax fit to be read as probabilities."""

import math
from collections.abc import Callable

import scipy
from torch import Tensor
from torch.nn import functional as F

from rootshift.learning import TINY


def fit_temperature(loss: Callable[[float], Tensor | float], low: float, high: float) -> float:
    """The temperature from `low` to `high` with the least `loss`."""
    result = scipy.optimize.minimize_scalar(
        lambda log: float(loss(math.exp(log))),
        bounds=(math.log(low), math.log(high)),
        method="bounded",
        options={"xatol": 1e-3},
    )
    return math.exp(result.x)


def temperature_for_labels(scores: Tensor, labels: Tensor) -> float:
    """The one at which held-out ``[items, classes]`` predict their labels best.

    As in Platt scaling, label smoothing keeps it above zero when every item is right.
    """
    smoothing = 1 / (len(labels) + 2)
    return fit_temperature(
        lambda t: F.cross_entropy(scores / t, labels, label_smoothing=smoothing), 1e-3, 10
    )


def temperature_for_accuracy(logits: Tensor, accuracy: float) -> float:
    """The one at which the mean confidence equals `accuracy`."""
    return fit_temperature(
        lambda t: ((logits / t).softmax(dim=1).amax(dim=1).mean() - accuracy).abs(), 0.01, 50
    )


def temper(probabilities: Tensor, power: Tensor | float) -> Tensor:
    """Sharpen or flatten each row. The order of its classes stays."""
    return (power * probabilities.clamp(min=TINY).log()).softmax(dim=1)
