"""The `none` method: a classifier fitted to the source alone."""

import torch

from rootshift.adaptation.refine.feature_head import FeatureHead, JointClassifier
from rootshift.adaptation.refine.source_fit import SourceFit
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.adaptation.uncertainty.unknown_classes import NO_LEAST_COSINE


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
