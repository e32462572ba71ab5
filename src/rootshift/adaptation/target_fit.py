"""Moving the source's classifier to the target, whatever the target's class mix is."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rootshift.adaptation.class_mix import target_bias
from rootshift.adaptation.neighbours import Graph, Links, Memory
from rootshift.adaptation.prototypes import TINY, Classifier, scatter_shape, whitening
from rootshift.adaptation.source_fit import SourceFit

_ROUNDS = 4
_LEAN_WHILE_LEARNING = 0.5  # Followed in full, an uneven mix would feed on itself.
_SCATTER_NEIGHBOURS = 5
_ITEMS_FOR_HALF_A_SCATTER = 1000  # The target's scatter counts half as much as the source's here.
_CONTRACTION_RANGE = (0.1, 1.5)
_USUAL_CONTRACTION = 0.5
_USUAL_CONTRACTION_WEIGHT = 0.05  # It decides only where the target has nearly one class.
_LONGEST_MOVE = 0.6  # Of the way from a source class mean to the target's.
_GUESSES_WORTH_A_LABEL = 8
_TYPICAL_QUANTILE = 0.75


@dataclass(frozen=True)
class TargetFit:
    source: Classifier  # For source items, in the same space as `target`.
    target: Classifier
    graph: Graph
    memory: Memory
    displacement: float  # Of the class means, squared, in units of a class's own variance.
    offset: float  # Of the whole target, squared, in units of what chance alone would give.
    coherence: float  # Of the classes that items get before the prototypes move.
    closeness: float  # A typical centred item's cosine to the nearest source prototype.


def fit_target(fit: SourceFit, points: Tensor) -> TargetFit:
    """`points` are distinct target items ``[items, features]``, scaled as the source's are."""
    counts, classes = fit.counts, len(fit.counts)
    original = fit.classifier._replace(bias=torch.zeros(classes))
    graph = Graph.of(original.directions(points), classes)
    first = original.logits(original.cosines(graph.directions)).softmax(dim=1)
    beliefs = graph.smooth(first).probabilities

    deviations = fit.deviations
    scatter = scatter_shape(deviations) + _neighbour_scatter(points, graph.links, first)
    source = original._replace(projection=whitening(scatter, fit.shrinkage))
    variance = (deviations @ source.projection).square().sum(dim=1).mean().clamp(min=TINY)

    # The offset and the mix settle first, before any class can claim its neighbours' items.
    for _ in range(_ROUNDS):
        beliefs = _logits(_centred(source, points, beliefs), points).softmax(dim=1)
    # In the source's own space: one fitted to the neighbours would make even noise look coherent.
    guesses = _logits(_centred(original, points, beliefs), points).argmax(dim=1)
    coherence = graph.links.coherence(guesses)

    target = _centred(source, points, beliefs)
    graph = Graph.of(target.directions(points), classes)
    nearest = target.cosines(graph.directions).amax(dim=1)
    typicality = _typicality(nearest)
    for _ in range(_ROUNDS):
        logits = _logits(target, points)
        bias = target_bias(logits, beliefs.sum(dim=0), fit.mix, lean=_LEAN_WHILE_LEARNING)
        beliefs = graph.smooth((logits + bias).softmax(dim=1)).probabilities
        members = beliefs.square() * typicality[:, None]
        displacement = _displacement(source, points, members, counts, variance)
        target = _centred(source, points, beliefs)
        target = _moved(target, points, members, doubt=displacement + 1 / counts)

    logits = _logits(target, points)
    bias = target_bias(logits, beliefs.sum(dim=0), fit.mix, lean=1.0)
    graph = Graph.of(target.directions(points), classes)
    return TargetFit(
        source=source._replace(bias=fit.classifier.bias),
        target=target._replace(bias=bias),
        graph=graph,
        memory=graph.smooth((logits + bias).softmax(dim=1)),
        displacement=displacement,
        offset=_offset(source, points, beliefs.mean(dim=0), counts, variance),
        coherence=coherence,
        closeness=float(nearest.median()),
    )


def _logits(classifier: Classifier, points: Tensor) -> Tensor:
    return classifier.logits(classifier.cosines(classifier.directions(points)))


def _neighbour_scatter(points: Tensor, links: Links, probabilities: Tensor) -> Tensor:
    """The differences between near neighbours that seem to share a class show what to ignore."""
    others, weights = (part[:, :_SCATTER_NEIGHBOURS] for part in links)
    same_class = (probabilities[:, None] * probabilities[others]).sum(dim=2)
    differences = (points[:, None] - points[others]).mul_((weights * same_class.sqrt())[..., None])
    scatter = scatter_shape(differences.flatten(0, 1))
    return scatter * len(points) / (len(points) + _ITEMS_FOR_HALF_A_SCATTER)


def _centred(source: Classifier, points: Tensor, beliefs: Tensor) -> Classifier:
    """Take out the offset between the target and a source with the same class mix.

    A shift also draws the classes together. Were that left out, the offset would grow with the
    share of the largest class, and that share with the offset, until one class had every item.
    """
    mix = beliefs.mean(dim=0)
    prototypes = source.prototypes @ source.projection
    expected = (beliefs - mix) @ prototypes
    found = (points - source.origin) @ source.projection
    usual = _USUAL_CONTRACTION_WEIGHT * len(points) * prototypes.square().sum(dim=1).mean() + TINY
    contraction = ((found * expected).sum() + usual * _USUAL_CONTRACTION) / (
        expected.square().sum() + usual
    )
    centre = contraction.clamp(*_CONTRACTION_RANGE) * mix @ source.prototypes
    # The offset of a single class cannot be told from the class itself.
    diversity = 1 - mix.square().sum()
    return source._replace(origin=source.origin.lerp(points.mean(dim=0) - centre, diversity))


def _typicality(nearest: Tensor) -> Tensor:
    """``[items]`` in 0..1. Items far from every class must not drag a prototype toward them."""
    return (nearest / nearest.quantile(_TYPICAL_QUANTILE).clamp(min=TINY)).clamp(0, 1).square()


def _displacement(
    source: Classifier, points: Tensor, members: Tensor, counts: Tensor, variance: Tensor
) -> float:
    sizes = members.sum(dim=0) + TINY
    offsets = (members / sizes).T @ (points - source.origin) - source.prototypes
    seen = (offsets @ source.projection).square().sum(dim=1) / variance
    by_chance = (members / sizes).square().sum(dim=0) + 1 / counts
    return max(float(sizes @ (seen - by_chance) / sizes.sum()), 0.0)


def _moved(centred: Classifier, points: Tensor, members: Tensor, doubt: Tensor) -> Classifier:
    """Move each prototype toward its members: further if they are many and it is in `doubt`."""
    sizes = members.sum(dim=0) + TINY
    means = (members / sizes).T @ (points - centred.origin)
    move = _LONGEST_MOVE * sizes / (sizes + _GUESSES_WORTH_A_LABEL / doubt)
    return centred._replace(prototypes=centred.prototypes.lerp(means, move[:, None]))


def _offset(
    source: Classifier, points: Tensor, mix: Tensor, counts: Tensor, variance: Tensor
) -> float:
    offset = (points.mean(dim=0) - source.origin - mix @ source.prototypes) @ source.projection
    by_chance = variance * (1 / len(points) + (mix.square() / counts).sum())
    return float(offset.square().sum() / by_chance)
