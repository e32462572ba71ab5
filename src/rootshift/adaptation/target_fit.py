"""Moving the experts' classifiers to the target together, whatever the target's class mix is."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.calibration import temper
from rootshift.adaptation.class_mix import class_mix, prior_bias
from rootshift.adaptation.evidence import LIKE_SOURCE, WIDEST_NEAR_GAP, Expert
from rootshift.adaptation.familiarity import least_known_cosines
from rootshift.adaptation.feature_head import JointClassifier
from rootshift.adaptation.neighbours import Graph
from rootshift.adaptation.prototypes import (
    TINY,
    Classifier,
    Space,
    joint_directions,
    scatter_shape,
    whitening,
)

_ROUNDS = 8
_SCATTER_NEIGHBOURS = 5
_ITEMS_FOR_HALF_A_SCATTER = 1000  # The target's scatter counts half as much as the source's here.
_LEAST_CONTRACTION = 0.2
_LONGEST_MOVE = 4.0  # The weight of a class's target mean, where its source mean has 1.
_MEMBERS_FOR_HALF_A_MOVE = 8
_ITEMS_FOR_A_FIRM_MEAN = 6  # A class with fewer source items moves much further.
_MEMBERSHIP_POWER = 4
_ITEMS_FOR_A_MEDIAN = 300


def fit_target(experts: Sequence[Expert], weights: Tensor) -> tuple[list[Space], JointClassifier]:
    """Self-training: centre the target, smooth the beliefs, and move each class toward its items.

    Classes move only as far as neighbours tend to get the same class.
    """
    counts = experts[0].source.counts
    classifiers = [_whitened(expert) for expert in experts]
    anchors = [classifier.prototype_directions() for classifier in classifiers]

    def centred_on(mix: Tensor) -> tuple[list[Space], list[Tensor]]:
        spaces = [
            c.space._replace(origin=_origin(e, mix, _contraction(e, mix)))
            for c, e in zip(classifiers, experts, strict=True)
        ]
        return spaces, [s.directions(e.points) for s, e in zip(spaces, experts, strict=True)]

    def in_logits(prototypes: Sequence[Tensor]) -> Tensor:
        pairs = zip(classifiers, prototypes, strict=True)
        return joint_directions([c.sharpness * F.normalize(p, dim=1) for c, p in pairs], weights)

    joint = joint_directions(centred_on(experts[0].source.mix)[1], weights)
    graph = Graph.of(joint, len(counts))
    beliefs = (joint @ in_logits(anchors).T + prior_bias(counts)).softmax(dim=1)
    guesses = beliefs.argmax(dim=1)
    coherence = weights @ torch.tensor([expert.graph.coherence(guesses) for expert in experts])
    reach = coherence * _LONGEST_MOVE * (1 + _ITEMS_FOR_A_FIRM_MEAN / counts)
    for number in range(_ROUNDS):
        beliefs = graph.smooth(beliefs)
        mix = class_mix(beliefs)
        spaces, directions = centred_on(mix)
        # The offset and the mix settle for a round first. After that, a class that is seldom the
        # likeliest still stays put, or it would take another's items.
        sizes = temper(beliefs, _MEMBERSHIP_POWER).sum(dim=0) * (number > 0)
        moves = reach * sizes / (sizes + _MEMBERS_FOR_HALF_A_MOVE)
        pulls = (beliefs * moves / beliefs.sum(dim=0).clamp(min=TINY)).T
        prototypes = in_logits([a + pulls @ d for a, d in zip(anchors, directions, strict=True)])
        # Overlapping classes have no coherence, yet may look just as they do in the source.
        closeness = weights @ torch.tensor([_closeness(expert, mix) for expert in experts])
        trust = coherence.maximum((closeness - LIKE_SOURCE) / (1 - LIKE_SOURCE))
        bias = trust * prior_bias(mix * len(beliefs))
        joint = joint_directions(directions, weights)
        beliefs = (joint @ prototypes.T + bias).softmax(dim=1)

    known = joint_directions(anchors, weights)
    held_out = torch.stack([expert.source.held_out.cosines for expert in experts], dim=2) @ weights
    least_cosines = least_known_cosines(joint @ known.T, held_out)
    return spaces, JointClassifier(weights, known, prototypes, bias, trust, least_cosines)


def _origin(expert: Expert, mix: Tensor, contraction: float) -> Tensor:
    """Where the target's mean would lie if its classes were equally common."""
    return expert.points.mean(dim=0) - contraction * mix @ expert.source.classifier.prototypes


def _closeness(expert: Expert, mix: Tensor) -> float:
    """Whether a small offset and this class mix are all that the target differs by, in 0..1."""
    classifier = expert.source.classifier
    centred = classifier._replace(origin=_origin(expert, mix, contraction=1))
    if expert.source.gap(centred.origin - classifier.origin) >= WIDEST_NEAR_GAP:
        return expert.closeness  # A large enough offset can put any target on top of one class.
    cosines = centred.cosines(centred.directions(expert.points[:_ITEMS_FOR_A_MEDIAN]))
    return max(expert.source.closeness(cosines), expert.closeness)


def _contraction(expert: Expert, mix: Tensor) -> float:
    """How far apart the target's classes are taken to lie, as a share of the source's.

    A shift draws them together, so the class mix moves the target's mean less than it would the
    source's. Were that left out, the offset and the largest class would feed each other.
    """
    return max(_closeness(expert, mix) ** 3, _LEAST_CONTRACTION)


def _whitened(expert: Expert) -> Classifier:
    """The differences between near neighbours that seem to share a class show what to ignore."""
    source, points = expert.source, expert.points
    others, weights = (part[:, :_SCATTER_NEIGHBOURS] for part in expert.graph)
    weights = weights * (expert.guesses[:, None] == expert.guesses[others])
    differences = (points[:, None] - points[others]).mul_(weights[..., None]).flatten(0, 1)
    share = len(points) / (len(points) + _ITEMS_FOR_HALF_A_SCATTER)
    scatter = scatter_shape(source.deviations) + share * scatter_shape(differences)
    return source.classifier._replace(projection=whitening(scatter, source.shrinkage))
