"""The `none` method: a classifier fitted to the source alone."""

import torch
from torch import Tensor

from rootshift.adaptation.familiarity import familiarity_threshold
from rootshift.adaptation.feature_head import FeatureHead, Readout
from rootshift.adaptation.source_fit import SourceFit, fit_source


def fit_baseline(
    source: Tensor, labels: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> FeatureHead:
    """Fit to features ``[items, features]`` and class indices, each of which has an item.

    Items with the same id in `groups` stay together in cross-validation.
    """
    return source_only_head(fit_source(source, labels, groups=groups, seed=seed))


def source_only_head(fit: SourceFit) -> FeatureHead:
    classifier, held_out = fit.classifier, fit.held_out.cosines
    classes, features = classifier.prototypes.shape
    cosines = held_out if len(held_out) else classifier.cosines(classifier.directions(fit.points))
    readout = Readout(torch.ones(()), familiarity_threshold(cosines, held_out))
    head = FeatureHead(features=features, classes=classes)
    head.scaling.set(fit.scaling)
    head.source.set(classifier)
    head.target.set(classifier)
    head.source_readout.set(readout)
    head.target_readout.set(readout)
    return head
