"""What can be learned of an expert without target labels, and the weight that it earns.

An expert is one kind of features with a classifier that was fitted to the source.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rootshift.adaptation.refine.centring import WIDEST_NEAR_GAP, Centring, fit_centring
from rootshift.adaptation.refine.neighbour_graph import NeighbourGraph, agreement, nearest
from rootshift.adaptation.refine.source_fit import SourceFit

_VOTERS = 10
_ENOUGH_SUPPORT = 0.5
_MOST_CANDIDATE_VOTERS = 10_000
_TEMPERATURE = 0.12  # In units of evidence, which runs from 0 to 1.
_GAP_PENALTY = 0.02  # Between equals, prefer the expert that sees less of the shift.
_LEAST_WEIGHT = 0.15  # A lighter expert is not worth running.
# A trained network puts any image near some class, so only near-perfect agreement is evidence.
_SELF_SUPPORT_POWER = 8


@dataclass(frozen=True)
class Expert:
    source: SourceFit
    points: Tensor  # [items, features], distinct target items, scaled as the source's are
    gap: float  # The squared distance between the sides' means, over the variance between classes.
    centring: Centring
    cosines: Tensor  # [items, classes], once the target is centred
    votes: Tensor  # [items, voters], the labels of each item's nearest source items
    graph: NeighbourGraph

    @classmethod
    def on_target(cls, source: SourceFit, target: Tensor) -> Expert:
        classifier, points = source.classifier, source.scaling.apply(target)
        mean, classes = points.mean(dim=0), len(source.counts)
        centring = fit_centring(source, points)
        directions = classifier.space.direction_of(points - centring.origin(centring.mix))
        sample = slice(None, None, math.ceil(len(source.labels) / _MOST_CANDIDATE_VOTERS))
        voters, labels = classifier.directions(source.points[sample]), source.labels[sample]
        rows = nearest(directions, voters, min(_VOTERS, max(len(labels) // classes, 1)))[1]
        graph = NeighbourGraph.of(classifier.space.direction_of(points - mean), classes)
        gap, cosines = source.gap(mean - source.points.mean(dim=0)), classifier.cosines(directions)
        return cls(source, points, gap, centring, cosines, labels[rows], graph)

    @cached_property
    def guesses(self) -> Tensor:
        return self.cosines.argmax(dim=1)

    @property
    def closeness(self) -> float:
        return self.centring.closeness

    @property
    def is_near(self) -> bool:
        """Whether the sides differ by little more than the classes do."""
        return self.gap < WIDEST_NEAR_GAP

    @property
    def sees_classes(self) -> bool:
        return self.support(self.guesses) >= _ENOUGH_SUPPORT

    def support(self, guesses: Tensor) -> float:
        """From 0 to 1: whether look-alike items, of the source and of the target, back a guess."""
        return math.sqrt(agreement(guesses, self.votes) * self.graph.coherence(guesses))


def weigh_experts(experts: Sequence[Expert], *, trained: Collection[int] = ()) -> list[float]:
    """Weights that sum to 1. `trained` has the experts that learned the source's labels.

    An expert's evidence is the best support that any frozen one gives to its guesses, times its
    skill on the source.
    """
    frozen = [expert for index, expert in enumerate(experts) if index not in trained]
    supports = [max(witness.support(expert.guesses) for witness in frozen) for expert in experts]
    for index in trained:
        own = experts[index].support(experts[index].guesses) ** _SELF_SUPPORT_POWER
        supports[index] = max(supports[index], own)
    evidence = torch.tensor(supports) * torch.tensor([expert.source.skill for expert in experts])
    evidence -= _GAP_PENALTY * torch.tensor([expert.gap for expert in experts]).log1p()
    # On a small target the evidence is noisy, so the weights are more even.
    temperature = math.hypot(_TEMPERATURE, len(experts[0].points) ** -0.5)
    weights = (evidence / temperature).softmax(dim=0)
    weights *= weights >= _LEAST_WEIGHT
    return (weights / weights.sum()).tolist()
