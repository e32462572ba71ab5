"""What the user states about their own classifier."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from rootshift.errors import RootshiftError, check_at_least

# A file, a torch module, or a function of uint8 `[images, size, size, 3]`.
type Runnable = str | os.PathLike[str] | Callable[..., Any]


@dataclass(frozen=True)
class Classifier:
    """Your own model. `explain` and `repair` check on the source whatever you leave out.

    Example:
        >>> mine = rootshift.Classifier("mine.pt", architecture="resnet18", size=96)
        >>> rootshift.explain("catalogue", "field", classifier=mine)
    """

    model: Runnable
    # Of a PyTorch checkpoint: a timm or torchvision name, or a function that builds the network.
    architecture: str | Callable[..., nn.Module] | None = None
    size: int | None = None  # The side of its square input, in pixels.
    # Of pixels in 0..1: one number, or one for each of red, green and blue.
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    # The class of each output, or a file with one on each line.
    classes: Sequence[str | None] | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_at_least(1, size=self.size)
        if (self.mean is None) != (self.std is None):
            raise RootshiftError("give both the classifier's mean and its std, or neither")


type ClassifierLike = Classifier | Runnable


def as_classifier(classifier: ClassifierLike) -> Classifier:
    return classifier if isinstance(classifier, Classifier) else Classifier(classifier)
