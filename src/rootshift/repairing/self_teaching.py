"""A teacher without source images: the network's own answers, refined on a backbone's features."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn

from rootshift import defaults
from rootshift.adaptation.refine.neighbour_graph import NeighbourGraph
from rootshift.adaptation.refine.prototypes import whitening
from rootshift.adaptation.refine.refinement import FEWEST_TARGET_ITEMS
from rootshift.classifier.as_model import pixels_of
from rootshift.classifier.image_classifier import ImageClassifier
from rootshift.data.collection import Collection
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError
from rootshift.learning import TINY
from rootshift.learning.temperature import temper
from rootshift.repairing.student import BATCH, PixelNetwork
from rootshift.repairing.teachers import Teacher

_IMAGES_FOR_STATISTICS = 1000
_ADAPTED_SHARE = 0.7  # Of the logits that refining starts from. The rest is the network as it was.
_SOFTENING = 3.0
_BALANCING_ROUNDS = 10
_SCATTER_NEIGHBOURS = 5
_ROUNDS = 4
_INVERSE_TEMPERATURE = 12.0
_OWN_WEIGHT, _LEAST_OWN = 0.3, 0.02
# The backbone may group the images by something other than their class. It then overturns far
# more answers than the network itself expects to be wrong.
_MOST_OVERTURNED = 2.75


def self_teacher(
    classifier: ImageClassifier, target: Collection, engine: Engine, *, seed: int
) -> Teacher:
    encoder = engine.encoder(defaults.BACKBONE, seed=seed)
    domain = engine.read(with_scales(target)[0], encoder).in_content_order()
    if (distinct := len(set(domain.digests))) < FEWEST_TARGET_ITEMS:
        raise RootshiftError(
            f"{target.name}: without a source, repair needs {FEWEST_TARGET_ITEMS} different "
            f"images, not {distinct}"
        )
    pixels = pixels_of(domain, classifier.size[0], engine)
    network = PixelNetwork(classifier, pixels).to(engine.runtime.device)
    named = torch.tensor([name is not None for name in classifier.order])
    before = network.logits(pixels)[:, named]
    sample = pixels[:_IMAGES_FOR_STATISTICS]
    # Batch norm takes the target's statistics (AdaBN: Li et al., 2016).
    update_bn(sample.tensor_split(len(sample) // BATCH + 1), network, engine.runtime.device)
    adapted = network.logits(pixels)[:, named]

    confidences, labels = adapted.softmax(dim=1).max(dim=1)
    refined = refined_labels(before.lerp(adapted, _ADAPTED_SHARE), domain.features)
    name = "its own predictions, with the target's batch-norm statistics"
    if (refined != labels).sum() < _MOST_OVERTURNED * (1 - confidences).sum():
        name, labels = "its own predictions, refined on DINOv2's features", refined
    return Teacher(name, classifier.classes, None, domain, labels, is_trusted=False)


def refined_labels(logits: Tensor, features: Tensor) -> Tensor:
    """Let items that look alike vote, and then move each to its nearest class mean, in turns."""
    own, classes = _evened((logits / _SOFTENING).softmax(dim=1)), logits.shape[1]
    points = F.normalize(features.float())
    points = F.normalize(points - points.mean(dim=0))
    # What differs between near neighbours says little about the class.
    others = NeighbourGraph.of(points, classes).others[:, :_SCATTER_NEIGHBOURS]
    differences = (points[:, None] - points[others]).flatten(0, 1)
    points = F.normalize(points @ whitening(differences.T @ differences, shrinkage=1))
    graph, probabilities = NeighbourGraph.of(points, classes), own
    for _ in range(_ROUNDS):
        means = F.normalize(temper(graph.smooth(probabilities), 2).T @ points)
        scores = _INVERSE_TEMPERATURE * points @ means.T + _OWN_WEIGHT * (own + _LEAST_OWN).log()
        probabilities = scores.softmax(dim=1)
    return graph.smooth(probabilities).argmax(dim=1)


def _evened(probabilities: Tensor) -> Tensor:
    """A shift draws most answers to a few classes, which would win every vote (Sinkhorn)."""
    for _ in range(_BALANCING_ROUNDS):
        probabilities = F.normalize(probabilities / (probabilities.mean(dim=0) + TINY), p=1)
    return probabilities
