"""Whether the shift matters: accuracy on the source, and its estimate on the target."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.adapting import Estimates
from rootshift.adaptation.baseline import fit_baseline
from rootshift.adaptation.estimate import estimate_accuracy
from rootshift.adaptation.head import Head
from rootshift.adaptation.model import decide
from rootshift.adaptation.refine import refine
from rootshift.aliases import Integers, Side
from rootshift.diagnosis.classifiers import Classifier, Classify, UserModel, fit_to_source
from rootshift.diagnosis.detection import Detection
from rootshift.diagnosis.observation import Observation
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
    detection: Detection,
    observation: Observation,
    user_model: UserModel | None,
    *,
    seed: int,
) -> Assessment:
    """The source must be labelled throughout."""
    count, labels = len(detection.source), detection.source.class_indices()
    source, target = observation.pooled[:count], observation.pooled[count:]
    groups = detection.groups[:count]
    refinement = refine(
        source, torch.tensor(labels), target, groups=torch.tensor(groups), seed=seed
    )
    held_out = np.sort(np.random.default_rng(seed).permutation(count)[:COSTED_IMAGES])
    if user_model:
        classes = detection.source.classes
        classifier = fit_to_source(user_model, classes, observation.pixels[:count], labels)
        on_source, on_target = np.split(classifier.classify(observation.pixels), [count])
    else:
        heads = _CrossFitted(source, labels, groups, seed)
        on_source = heads.predict(source, np.arange(count))
        on_target = _predict(refinement.baseline, target, "target")
        classifier = Classifier(
            f"a stand-in: a linear classifier on {observation.backbone} features",
            lambda pixels: heads.predict(torch.from_numpy(observation.embed(pixels)), held_out),
        )
    adapted = _predict(refinement.head, target, "target")
    estimate = Estimates(
        *(estimate_accuracy(torch.tensor(p), refinement.reference) for p in (on_target, adapted))
    )
    source_accuracy = float((on_source == labels).mean())
    return Assessment(
        Impact(classifier.name, source_accuracy, source_accuracy - estimate.before.accuracy),
        estimate,
        np.concatenate([labels, adapted]),
        held_out,
        classifier.classify,
        on_source[held_out],
    )


class _CrossFitted:
    """Source-only classifiers, such that each source item has one that never saw it."""

    def __init__(self, features: Tensor, labels: Integers, groups: Integers, seed: int) -> None:
        self._folds = stratified_folds(labels, groups, count=_FOLDS, seed=seed)
        self._heads: dict[int, tuple[Head, Integers]] = {}
        for fold in np.unique(self._folds).tolist():
            training = self._folds != fold
            present, places = np.unique(labels[training], return_inverse=True)
            head = fit_baseline(features[training], torch.tensor(places), seed=seed)
            self._heads[fold] = head, present

    def predict(self, features: Tensor, rows: Integers) -> Integers:
        """Classes for features of the source's `rows`, or of changed copies of those items."""
        predicted = np.empty(len(rows), int)
        for fold, (head, present) in self._heads.items():
            if (unseen := self._folds[rows] == fold).any():
                predicted[unseen] = present[_predict(head, features[unseen], "source")]
        return predicted


def _predict(head: Head, features: Tensor, side: Side) -> Integers:
    return decide(head, features, side).places.numpy()
