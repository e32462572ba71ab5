"""What can be learned of an expert without target labels, and the weight that it earns.

An expert is one kind of features with a classifier that was fitted to the source.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rootshift.adaptation.neighbours import Graph, agreement, nearest
from rootshift.adaptation.source_fit import SourceFit

WIDEST_NEAR_GAP = 1.5
LIKE_SOURCE = 0.85  # The least closeness of a target that looks like the source.
_VOTERS = 10
_MOST_CANDIDATE_VOTERS = 10_000
_TEMPERATURE = 0.12  # In units of evidence, which runs from 0 to 1.
_GAP_PENALTY = 0.02  # Between equals, prefer the expert that sees less of the shift.
_LEAST_WEIGHT = 0.15  # A lighter expert is not worth running.
# A trained network packs any image near some class, so only near-perfect agreement means much.
_SELF_SUPPORT_POWER = 8


@dataclass(frozen=True)
class Expert:
    source: SourceFit
    points: Tensor  # [items, features], distinct target items, scaled as the source's are
    gap: float  # The squared distance between the sides' means, over the variance between classes.
    guesses: Tensor  # [items], the classifier's, once the sides' means are made equal
    cosines: Tensor  # [items, classes], with or without that centring, whichever fits better
    votes: Tensor  # [items, voters], the labels of each item's nearest source items
    graph: Graph

    @classmethod
    def facing(cls, source: SourceFit, target: Tensor) -> "Expert":
        classifier, points = source.classifier, source.scaling.apply(target)
        around_source, around_target = (
            classifier._replace(origin=side.mean(dim=0)) for side in (source.points, points)
        )
        offset = around_target.origin - around_source.origin
        centred = classifier._replace(origin=classifier.origin + offset)
        cosines = centred.cosines(centred.directions(points))
        guesses = cosines.argmax(dim=1)
        # Centring makes a mere change of class mix look like a shift, so try without it too.
        cosines = max(
            cosines, classifier.cosines(classifier.directions(points)), key=source.closeness
        )

        directions, classes = around_target.directions(points), len(source.counts)
        sample = slice(None, None, math.ceil(len(source.labels) / _MOST_CANDIDATE_VOTERS))
        voters, labels = around_source.directions(source.points[sample]), source.labels[sample]
        rows = nearest(directions, voters, min(_VOTERS, max(len(labels) // classes, 1)))[1]
        graph = Graph.of(directions, classes)
        return cls(source, points, source.gap(offset), guesses, cosines, labels[rows], graph)

    @cached_property
    def closeness(self) -> float:
        return self.source.closeness(self.cosines)

    @property
    def is_near(self) -> bool:
        """Whether the sides differ by little more than the classes do."""
        return self.gap < WIDEST_NEAR_GAP

    def support(self, guesses: Tensor) -> float:
        """From 0 to 1: whether look-alike items, of the source and of the target, back a guess."""
        return math.sqrt(agreement(guesses, self.votes) * self.graph.coherence(guesses))


def weigh(experts: Sequence[Expert], *, trained: int | None = None) -> list[float]:
    """Weights that sum to 1. `trained` is the place of an expert that learned the source's labels.

    An expert's evidence is the best support that any frozen one gives to its guesses, times its
    skill on the source.
    """
    frozen = [expert for place, expert in enumerate(experts) if place != trained]
    supports = [max(witness.support(expert.guesses) for witness in frozen) for expert in experts]
    if trained is not None:
        own = experts[trained].support(experts[trained].guesses) ** _SELF_SUPPORT_POWER
        supports[trained] = max(supports[trained], own)
    evidence = torch.tensor(supports) * torch.tensor([expert.source.skill for expert in experts])
    evidence -= _GAP_PENALTY * torch.tensor([expert.gap for expert in experts]).log1p()
    weights = (evidence / _TEMPERATURE).softmax(dim=0)
    weights *= weights >= _LEAST_WEIGHT
    return (weights / weights.sum()).tolist()
