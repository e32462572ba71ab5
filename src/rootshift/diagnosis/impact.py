"""Whether the shift matters: accuracy on the source, and its estimate on the target."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.pipeline import fit_and_estimate
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine.frozen_methods import fit_refined
from rootshift.adaptation.refine.source_fit import SourceFit, fit_source
from rootshift.adaptation.uncertainty.estimate import Estimates
from rootshift.aliases import Integers
from rootshift.diagnosis.classifiers import Classify, ImageClassifier, fit_to_source
from rootshift.diagnosis.observation import Observation
from rootshift.diagnosis.user_model import UserModel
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

    @property
    def matters(self) -> bool:
        return self.lost > NEGLIGIBLE_LOSS


@dataclass(frozen=True)
class Assessment:
    impact: Impact
    estimate: Estimates
    classes: Integers  # For each item: its label in the source, its prediction in the target.
    # For the cost of a cause: some source rows, their classifier, and its answers as they are.
    held_out: Integers
    classify: Classify
    clean_predictions: Integers


def assess(
    observation: Observation, user_model: UserModel | None, engine: Engine, *, seed: int
) -> Assessment:
    """The source must be labelled throughout."""
    source, count = observation.source, len(observation.source)
    labels, on_target = source.labels.numpy(), None
    held_out = np.sort(np.random.default_rng(seed).permutation(count)[:COSTED_IMAGES])
    if user_model:
        classes = source.collection.classes
        classifier = fit_to_source(user_model, classes, observation.pixels[:count], labels)
        on_target = torch.from_numpy(classifier.classify(observation.pixels[count:]))
    else:
        heads = _CrossFitted(source, seed)
        classifier = ImageClassifier(
            f"a linear classifier on {observation.backbone} features",
            lambda pixels: heads.predict(torch.from_numpy(observation.embed(pixels)), held_out),
            heads.predict(source.features, np.arange(count)),
        )
    problem = Problem(source, observation.target, None, engine, seed)
    checked = fit_and_estimate(problem, fit_refined, before=on_target)
    source_accuracy = float((classifier.on_source == labels).mean())
    lost = source_accuracy - checked.estimates.before.accuracy
    return Assessment(
        Impact(classifier.name, source_accuracy, lost),
        checked.estimates,
        np.concatenate([labels, checked.after.class_indices]),
        held_out,
        classifier.classify,
        classifier.on_source[held_out],
    )


class _CrossFitted:
    """Source-only classifiers, such that each source item has one that never saw it."""

    def __init__(self, source: Domain, seed: int) -> None:
        labels = source.labels.numpy()
        self._folds = stratified_folds(labels, source.groups, count=_FOLDS, seed=seed)
        self._fits: dict[int, tuple[SourceFit, Integers]] = {}
        for fold in np.unique(self._folds).tolist():
            training = self._folds != fold
            present, indices = np.unique(labels[training], return_inverse=True)
            features = source.features[training]
            fit = fit_source(features, torch.tensor(indices), groups=None, seed=seed)
            self._fits[fold] = fit, present

    def predict(self, features: Tensor, rows: Integers) -> Integers:
        """Classes for features of the source's `rows`, or of changed copies of those items."""
        predicted = np.empty(len(rows), int)
        for fold, (fit, present) in self._fits.items():
            if (unseen := self._folds[rows] == fold).any():
                predicted[unseen] = present[fit.predict(features[unseen]).numpy()]
        return predicted
