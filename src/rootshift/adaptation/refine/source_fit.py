"""Fitting a classifier to the source, with its settings chosen by cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rootshift.adaptation.refine.class_prior import prior_bias
from rootshift.adaptation.refine.prototypes import (
    PrototypeClassifier,
    Scaling,
    class_means,
    scatter_shape,
    whitening,
)
from rootshift.errors import RootshiftError
from rootshift.learning import TINY
from rootshift.learning.folds import stratified_folds
from rootshift.learning.temperature import temperature_for_labels

WIDEST_FEATURES = 8192  # The work grows with the cube of the width.
_NARROWEST_ANGULAR = 32
_SHRINKAGES = (2.0, 0.6, 0.2, 0.05)  # Strongest first: it carries over to another domain best.
_ANGULAR_HEAD_START = 0.05  # In accuracy. Directions carry over better than positions.
_FOLDS = 4
_MOST_HELD_OUT = 2500  # A fold.
_UNTESTED_INVERSE_TEMPERATURE = 25.0


@dataclass(frozen=True)
class HeldOut:
    """Source items, each scored by a classifier that was fitted without it."""

    cosines: Tensor  # [items, classes]
    labels: Tensor  # [items]

    @property
    def accuracy(self) -> float:
        return float((self.cosines.argmax(dim=1) == self.labels).sum() / max(len(self.labels), 1))


@dataclass(frozen=True)
class SourceFit:
    scaling: Scaling
    shrinkage: float
    held_out: HeldOut
    classifier: PrototypeClassifier
    points: Tensor  # [items, features]
    labels: Tensor  # [items]

    @property
    def counts(self) -> Tensor:
        return self.labels.bincount().float()

    @property
    def mix(self) -> Tensor:
        return self.counts / len(self.labels)

    @property
    def skill(self) -> float:
        """Cross-validated accuracy, on a scale where guessing is 0. Untested, it is 1."""
        chance = 1 / len(self.counts)
        accuracy = self.held_out.accuracy if len(self.held_out.labels) else 1
        return max((accuracy - chance) / (1 - chance), 0)

    @property
    def class_variance(self) -> float:
        """The variance between the classes' means, once whitened."""
        prototypes = self.classifier.prototypes @ self.classifier.projection
        return max(float(prototypes.square().sum(dim=1).mean()), TINY)

    def gap(self, offset: Tensor) -> float:
        """The squared length of an offset ``[features]``, over the variance between the classes."""
        return float((offset @ self.classifier.projection).square().sum()) / self.class_variance

    def cosines(self, points: Tensor, origin: Tensor) -> Tensor:
        """``[items, classes]``, for points around an origin of their own."""
        return self.classifier.cosines(self.classifier.space.direction_of(points - origin))

    def predict(self, features: Tensor) -> Tensor:
        """The class index of each of ``[items, features]``, without any adapting."""
        cosines = self.cosines(self.scaling.apply(features), self.classifier.origin)
        return self.classifier.logits(cosines).argmax(dim=1)

    def closeness(self, cosines: Tensor) -> float:
        """How near ``[items, classes]`` lie to a class, from 0 to 1: as near as held-out items."""
        usual = self.held_out.cosines.amax(dim=1).median()  # NaN with one item a class.
        return float((cosines.amax(dim=1).median() / usual).nan_to_num(0).clamp(0, 1))

    @property
    def deviations(self) -> Tensor:
        """Of each point from its class's mean."""
        return self.points - self.classifier.origin - self.classifier.prototypes[self.labels]


def fit_source(source: Tensor, labels: Tensor, *, groups: Tensor | None, seed: int) -> SourceFit:
    width = source.shape[1]
    if width > WIDEST_FEATURES:
        raise RootshiftError(
            f"the features are {width:,} wide and the limit is {WIDEST_FEATURES:,}; "
            "pool or project them first"
        )
    groups = torch.arange(len(labels)) if groups is None else groups
    folds = torch.from_numpy(
        stratified_folds(labels.numpy(), groups.numpy(), count=_FOLDS, seed=seed)
    )
    scaling = _column_scaling(source)
    shrinkage, held_out = _choose_shrinkage(scaling.apply(source), labels, folds, lifted=True)
    if width >= _NARROWEST_ANGULAR:
        angular = Scaling(torch.ones(width), angular=torch.tensor(True))
        chosen = _choose_shrinkage(angular.apply(source), labels, folds, lifted=False)
        if chosen[1].accuracy + _ANGULAR_HEAD_START >= held_out.accuracy:
            scaling, (shrinkage, held_out) = angular, chosen

    points, counts = scaling.apply(source), labels.bincount().float()
    (classifier,) = _classifiers(points, labels, len(counts), (shrinkage,), not scaling.angular)
    inverse_temperature = _UNTESTED_INVERSE_TEMPERATURE
    if len(held_out.labels):
        inverse_temperature = 1 / temperature_for_labels(held_out.cosines, held_out.labels)
    classifier = classifier._replace(
        inverse_temperature=torch.tensor(inverse_temperature), bias=prior_bias(counts)
    )
    return SourceFit(scaling, shrinkage, held_out, classifier, points, labels)


def _column_scaling(source: Tensor) -> Scaling:
    spread = source.double().std(dim=0)
    return Scaling(torch.where(spread > 0, 1 / spread, 0).float(), angular=torch.tensor(False))


def _choose_shrinkage(
    points: Tensor, labels: Tensor, folds: Tensor, *, lifted: bool
) -> tuple[float, HeldOut]:
    """The strongest shrinkage whose accuracy is within a standard error of the best."""
    classes = int(labels.max()) + 1
    cosines = [[points.new_zeros(0, classes)] for _ in _SHRINKAGES]
    truth = [labels[:0]]
    for fold in range(_FOLDS):
        training = folds != fold
        seen = labels[training].bincount(minlength=classes) > 0
        rows = (~training & seen[labels]).nonzero()[:, 0]
        if not len(rows):
            continue
        rows = rows[:: math.ceil(len(rows) / _MOST_HELD_OUT)]
        truth.append(labels[rows])
        fitted = _classifiers(points[training], labels[training], classes, _SHRINKAGES, lifted)
        for parts, classifier in zip(cosines, fitted, strict=True):
            scores = classifier.cosines(classifier.directions(points[rows]))
            parts.append(scores.masked_fill(~seen, -1))
    trials = [HeldOut(torch.cat(parts), torch.cat(truth)) for parts in cosines]
    best = max(trial.accuracy for trial in trials)
    error = math.sqrt(best * (1 - best) / max(len(trials[0].labels), 1))
    return next(
        (shrinkage, trial)
        for shrinkage, trial in zip(_SHRINKAGES, trials, strict=True)
        if trial.accuracy >= best - error
    )


def _classifiers(
    points: Tensor, labels: Tensor, classes: int, shrinkages: tuple[float, ...], lifted: bool
) -> Iterator[PrototypeClassifier]:
    means = class_means(points, labels, classes)
    origin = means[labels.unique()].mean(dim=0)
    scatter = scatter_shape(points - means[labels])
    for shrinkage in shrinkages:
        projection = whitening(scatter, shrinkage)
        lift = torch.zeros(())
        if lifted:
            lift = ((points - origin) @ projection).square().sum(dim=1).mean().sqrt()
        yield PrototypeClassifier(
            origin, projection, lift, means - origin, torch.ones(()), torch.zeros(classes)
        )
