"""Made-up features with a planted answer: round classes, and a target that is shifted."""

import torch
from torch.nn import functional as F

from rootshift.adaptation.refine.baseline import source_only_head
from rootshift.adaptation.refine.source_fit import fit_source
from rootshift.adaptation.uncertainty.familiarity import Familiarity


class Blobs:
    def __init__(self, classes=6, width=48, *, distance=4.0, seed=0):
        self.generator = torch.Generator().manual_seed(seed)
        self.means = distance * F.normalize(self.noise(classes, width), dim=1)
        # Partly along the line between two classes, so that it costs accuracy.
        across = F.normalize(self.means[0] - self.means[1], dim=0)
        self.shift = 0.7 * distance * (across + F.normalize(self.noise(width), dim=0))

    def noise(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def draw(self, counts, *, shifted=False):
        counts = torch.tensor(counts).expand(len(self.means))
        labels = torch.arange(len(self.means)).repeat_interleave(counts)
        features = self.means[labels] + self.noise(len(labels), self.means.shape[1])
        return features + shifted * self.shift, labels


def predicted(head, features, side="target"):
    return head(features, side).probabilities.argmax(dim=1)


def accuracy(head, features, labels, side="target"):
    return float((predicted(head, features, side) == labels).float().mean())


def fit_baseline(features, labels):
    fit = fit_source(features, labels, groups=None, seed=0)
    return source_only_head(fit, Familiarity.fit(fit))
