"""Whether the shift matters: accuracy on the source, and its estimate on the target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.experts.ensemble import fit_experts
from rootshift.adaptation.labelling.measurement import MeasuredAccuracy
from rootshift.adaptation.pipeline import fit_and_estimate
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine.frozen_methods import fit_refined
from rootshift.adaptation.refine.source_fit import SourceFit, fit_source
from rootshift.adaptation.uncertainty.estimate import Estimates, Reference
from rootshift.aliases import Integers, Pixels
from rootshift.classifier.as_model import read_pixels
from rootshift.classifier.checking import fit_to_source
from rootshift.classifier.image_classifier import ImageClassifier
from rootshift.classifier.user_model import UserModel
from rootshift.data.collection import Collection
from rootshift.defaults import SIZE
from rootshift.diagnosis.observation import Observation
from rootshift.encoders.encoder import Encoder
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.learning.folds import stratified_folds

COSTED_IMAGES = 200
FEWEST_A_CLASS = 4  # On average. With fewer, a stand-in says little about a real model.
NEGLIGIBLE_LOSS = 0.05  # Less is within the range of the estimate.
_FOLDS = 5


@dataclass(frozen=True)
class Impact:
    model: str  # Whose accuracy this is.
    source_accuracy: float
    lost: float  # From there to the estimate on the target.
    measured: MeasuredAccuracy | None = None  # On the user's target labels.

    @property
    def matters(self) -> bool:
        return self.lost > NEGLIGIBLE_LOSS


class LabelledTarget(NamedTuple):
    pixels: Pixels
    labels: Integers  # Among the source's classes.
    answers: Integers  # The classifier's.


@dataclass(frozen=True)
class OwnClassifier:
    """The user's, with what its answers on the target are judged by."""

    classifier: ImageClassifier
    classify: Callable[[Pixels], Integers]  # Among the source's classes.
    on_target: Integers
    reference: Reference
    labelled: LabelledTarget | None


@dataclass(frozen=True)
class Assessment:
    impact: Impact
    estimate: Estimates
    classes: Integers  # For each item: its label in the source, its prediction in the target.
    # For the cost of a cause: some source rows, their classifier, and its answers as they are.
    held_out: Integers
    classify: Callable[[Pixels], Integers]
    clean_predictions: Integers
    own: OwnClassifier | None = None


def assess_stand_in(observation: Observation, engine: Engine, *, seed: int) -> Assessment:
    """For a linear classifier on the backbone's features."""
    source, held_out = observation.source, _costed_rows(observation, seed)
    heads, labels = _CrossFitted(source, seed), source.labels.numpy()
    on_source = heads.predict(source.features, np.arange(len(source)))
    checked = fit_and_estimate(Problem(source, observation.target, None, engine, seed), fit_refined)
    name = f"a linear classifier on {observation.backbone} features"
    accuracy = float((on_source == labels).mean())
    return Assessment(
        Impact(name, accuracy, accuracy - checked.estimates.before.accuracy),
        checked.estimates,
        np.concatenate([labels, checked.after.class_indices]),
        held_out,
        lambda pixels: heads.predict(torch.from_numpy(observation.embed(pixels)), held_out),
        on_source[held_out],
    )


def assess_own(
    observation: Observation,
    model: UserModel,
    labelled: Collection | None,
    default_backbone: Encoder | None,
    engine: Engine,
    *,
    seed: int,
) -> Assessment:
    """With `default_backbone`, the classifier is judged by all of `adapt`'s experts."""
    source, held_out = observation.source, _costed_rows(observation, seed)
    labels, classes = source.labels.numpy(), source.collection.classes
    source_pixels, target_pixels = np.split(observation.pixels, [len(source)])
    classifier, on_source = fit_to_source(model, classes, source_pixels, labels)
    classify = partial(classifier.classify, classes=classes)
    on_target = classify(target_pixels)
    checked = fit_and_estimate(
        Problem(source, observation.target, default_backbone, engine, seed),
        fit_experts if default_backbone else fit_refined,
        before=torch.from_numpy(on_target),
    )
    known = measured = None
    if labelled:
        read = read_pixels(labelled, SIZE, engine)
        pixels = read.features.numpy()
        truth = np.array([classes.index(str(label)) for label in read.collection.labels])
        known = LabelledTarget(pixels, truth, classify(pixels))
        measured = MeasuredAccuracy.of(known.answers.tolist(), truth.tolist())
    accuracy = float((on_source == labels).mean())
    return Assessment(
        Impact(classifier.name, accuracy, accuracy - checked.estimates.before.accuracy, measured),
        checked.estimates,
        np.concatenate([labels, checked.after.class_indices]),
        held_out,
        classify,
        on_source[held_out],
        OwnClassifier(classifier, classify, on_target, checked.fit.reference, known),
    )


def _costed_rows(observation: Observation, seed: int) -> Integers:
    order = np.random.default_rng(seed).permutation(len(observation.source))
    return np.sort(order[:COSTED_IMAGES])


class _CrossFitted:
    """Source-only classifiers, such that each source item has one that never saw it."""

    def __init__(self, source: Domain, seed: int) -> None:
        labels = source.labels.numpy()
        self._folds = stratified_folds(labels, source.groups, count=_FOLDS, seed=seed)
        self._fits: dict[int, tuple[SourceFit, Integers]] = {}
        for fold in np.unique(self._folds).tolist():
            training = self._folds != fold
            present, indices = np.unique(labels[training], return_inverse=True)
            features = source.features[torch.from_numpy(training)]
            fit = fit_source(features, torch.tensor(indices), groups=None, seed=seed)
            self._fits[fold] = fit, present

    def predict(self, features: Tensor, rows: Integers) -> Integers:
        """Classes for features of the source's `rows`, or of changed copies of those items."""
        predicted = np.empty(len(rows), int)
        for fold, (fit, present) in self._fits.items():
            if (unseen := self._folds[rows] == fold).any():
                answers = fit.predict(features[torch.from_numpy(unseen)])
                predicted[unseen] = present[answers.numpy()]
        return predicted
