"""The `none` method: a classifier fitted to the source alone."""

import torch
from torch import Tensor

from rootshift.adaptation.refine.feature_head import FeatureHead, JointClassifier
from rootshift.adaptation.refine.source_fit import SourceFit, fit_source
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.adaptation.uncertainty.unknown_classes import NO_LEAST_COSINE


def fit_baseline(
    source: Tensor, labels: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> FeatureHead:
    """Fit to features ``[items, features]`` and class indices, each of which has an item.

    Items with the same id in `groups` stay together in cross-validation.
    """
    fit = fit_source(source, labels, groups=groups, seed=seed)
    return source_only_head(fit, Familiarity.fit(fit))


def source_only_head(fit: SourceFit, familiarity: Familiarity) -> FeatureHead:
    classifier = fit.classifier
    prototypes = classifier.prototype_directions()
    joint = JointClassifier(
        weights=torch.ones(1),
        source_prototypes=prototypes,
        prototypes=classifier.inverse_temperature * prototypes,
        bias=classifier.bias,
        trust=torch.zeros(()),
        least_cosines=torch.full((2,), NO_LEAST_COSINE),
    )
    return FeatureHead.of([fit], [classifier.space], joint, familiarity)
