"""A linear classifier of the reference, quick enough to be fitted again at every call."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.refine.prototypes import class_means, scatter_shape, whitening
from rootshift.learning.temperature import temperature_for_labels
from rootshift.monitoring.frames import UNKNOWN

_FOLDS = 5
_SHRINKAGE = 0.6


class Witness(NamedTuple):
    """The nearest class mean by cosine, in a space where the classes are round."""

    origin: Tensor  # [width]
    projection: Tensor  # [width, width]
    directions: Tensor  # [classes, width]
    is_absent: Tensor  # [classes]
    temperature: float = 1.0

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        features, labels = features[labels != UNKNOWN], labels[labels != UNKNOWN]
        means, is_absent = (
            class_means(features, labels, classes),
            labels.bincount(minlength=classes) == 0,
        )
        origin = means[~is_absent].mean(dim=0)
        projection = whitening(scatter_shape(features - means[labels]), _SHRINKAGE)
        return cls(origin, projection, F.normalize((means - origin) @ projection), is_absent)

    @classmethod
    def cross_fitted(cls, features: Tensor, labels: Tensor, classes: int) -> tuple[Self, Tensor]:
        """With its beliefs about each item, from a fit that left the item out."""
        folds, cosines = _runs(labels), torch.zeros(len(labels), classes)
        for fold in folds.unique():
            fitted = cls.fit(features[folds != fold], labels[folds != fold], classes)
            cosines[folds == fold] = fitted.cosines(features[folds == fold])
        whole, is_known = cls.fit(features, labels, classes), labels != UNKNOWN
        temperature = temperature_for_labels(cosines[is_known], labels[is_known])
        return whole._replace(temperature=temperature), (cosines / temperature).softmax(dim=1)

    def cosines(self, features: Tensor) -> Tensor:
        found = F.normalize((features - self.origin) @ self.projection) @ self.directions.T
        return found.masked_fill(self.is_absent, -1)

    def beliefs(self, features: Tensor) -> Tensor:
        return (self.cosines(features) / self.temperature).softmax(dim=1)


def _runs(labels: Tensor) -> Tensor:
    """A fold for each item. Neighbours in a class share one, as they are often near duplicates."""
    folds = torch.zeros_like(labels)
    for turn, label in enumerate(labels.unique()):
        count = int((labels == label).sum())
        folds[labels == label] = (torch.arange(count) * _FOLDS // count + turn) % _FOLDS
    return folds
