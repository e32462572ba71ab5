"""Moving the experts' classifiers to the target together, whatever the target's class mix is."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.refine.centring import LIKE_SOURCE
from rootshift.adaptation.refine.class_prior import class_mix, prior_bias
from rootshift.adaptation.refine.expert import Expert
from rootshift.adaptation.refine.feature_head import JointClassifier
from rootshift.adaptation.refine.neighbour_graph import NeighbourGraph
from rootshift.adaptation.refine.prototypes import (
    PrototypeClassifier,
    Space,
    joint_directions,
    scatter_shape,
    whitening,
)
from rootshift.adaptation.uncertainty.unknown_classes import least_known_cosines
from rootshift.learning import TINY
from rootshift.learning.temperature import temper

_ROUNDS = 8
_SCATTER_NEIGHBOURS = 5
_ITEMS_FOR_HALF_A_SCATTER = 1000  # The target's scatter counts half as much as the source's here.
_LONGEST_MOVE = 3.25  # The weight of a class's target mean, where its source mean has 1.
_MEMBERS_FOR_HALF_A_MOVE = 8
_ITEMS_FOR_A_FIRM_MEAN = 6  # A class with fewer source items moves much further.
_MEMBERSHIP_POWER = 4


def fit_target(experts: Sequence[Expert], weights: Tensor) -> tuple[list[Space], JointClassifier]:
    """Self-training: centre the target, propagate the labels, and move each class toward its items.

    Classes move only as far as neighbours tend to get the same class.
    """
    counts = experts[0].source.counts
    classifiers = [_whitened(expert) for expert in experts]
    anchors = [classifier.prototype_directions() for classifier in classifiers]

    def centred_on(mixes: Sequence[Tensor]) -> tuple[list[Space], list[Tensor]]:
        spaces = [
            classifier.space._replace(origin=expert.centring.origin(mix))
            for classifier, expert, mix in zip(classifiers, experts, mixes, strict=True)
        ]
        return spaces, [s.directions(e.points) for s, e in zip(spaces, experts, strict=True)]

    def in_logits(prototypes: Sequence[Tensor]) -> Tensor:
        pairs = zip(classifiers, prototypes, strict=True)
        return joint_directions(
            [c.inverse_temperature * F.normalize(p, dim=1) for c, p in pairs], weights
        )

    joint = joint_directions(centred_on([expert.centring.mix for expert in experts])[1], weights)
    graph = NeighbourGraph.of(joint, len(counts))
    probabilities = (joint @ in_logits(anchors).T + prior_bias(counts)).softmax(dim=1)
    guesses = probabilities.argmax(dim=1)
    coherence = weights @ torch.tensor([expert.graph.coherence(guesses) for expert in experts])
    reach = coherence * _LONGEST_MOVE * (1 + _ITEMS_FOR_A_FIRM_MEAN / counts)
    firmness = 1 - 1 / counts  # A prototype of one item is noisy, so it moves more freely.
    # Overlapping classes have no coherence, yet may look just as they do in the source.
    closeness = weights @ torch.tensor([expert.closeness for expert in experts])
    trust = coherence.maximum((closeness - LIKE_SOURCE) / (1 - LIKE_SOURCE))
    for number in range(_ROUNDS):
        probabilities = graph.smooth(probabilities)
        mix = class_mix(probabilities)
        spaces, directions = centred_on([mix] * len(experts))
        # No prototype moves in the first round, while the offset and the mix settle. After that,
        # a class that is seldom the likeliest hardly moves, so it cannot take another's items.
        sizes = probabilities.sum(dim=0).lerp(
            temper(probabilities, _MEMBERSHIP_POWER).sum(dim=0), firmness
        )
        moves = (number > 0) * reach * sizes / (sizes + _MEMBERS_FOR_HALF_A_MOVE**firmness)
        pulls = (probabilities * moves / probabilities.sum(dim=0).clamp(min=TINY)).T
        prototypes = in_logits([a + pulls @ d for a, d in zip(anchors, directions, strict=True)])
        bias = trust * prior_bias(mix * len(probabilities))
        joint = joint_directions(directions, weights)
        probabilities = (joint @ prototypes.T + bias).softmax(dim=1)

    known = joint_directions(anchors, weights)
    held_out = torch.stack([expert.source.held_out.cosines for expert in experts], dim=2) @ weights
    least_cosines = least_known_cosines(joint @ known.T, held_out, graph)
    return spaces, JointClassifier(weights, known, prototypes, bias, trust, least_cosines)


def _whitened(expert: Expert) -> PrototypeClassifier:
    """The differences between near neighbours that seem to share a class show what to ignore."""
    source, points = expert.source, expert.points
    others, weights = (part[:, :_SCATTER_NEIGHBOURS] for part in expert.graph)
    weights = weights * (expert.guesses[:, None] == expert.guesses[others])
    differences = (points[:, None] - points[others]).mul_(weights[..., None]).flatten(0, 1)
    share = len(points) / (len(points) + _ITEMS_FOR_HALF_A_SCATTER)
    scatter = scatter_shape(source.deviations) + share * scatter_shape(differences)
    return source.classifier._replace(projection=whitening(scatter, source.shrinkage))
