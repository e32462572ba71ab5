"""The head of `refine` in model formats 1 and 2. It is opened from files, and never fitted.

A target item consults a memory of the target items that the model was adapted on.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Answers, Head
from rootshift.adaptation.refine.feature_head import search_embedding
from rootshift.adaptation.refine.neighbour_graph import NeighbourGraph
from rootshift.adaptation.refine.prototypes import PrototypeClassifier, Scaling
from rootshift.aliases import Side
from rootshift.learning.temperature import temper

_PROFILE_POWERS: dict[Side, float] = {"source": 0.85, "target": 1.2}


class _Readout(NamedTuple):
    power: Tensor  # [], calibrates the probabilities
    threshold: Tensor  # [], the best cosine below which an item is unfamiliar


class _Memory(NamedTuple):
    directions: Tensor  # [anchors, width]
    edges: Tensor  # [anchors], the cosine at which each one's neighbourhood ends
    probabilities: Tensor  # [anchors, classes]
    pull: Tensor  # [], how much neighbours count against an item's own evidence

    def consult(self, directions: Tensor, own: Tensor, neighbours: int) -> Tensor:
        cosines, others = (directions @ self.directions.T).topk(neighbours + 1, dim=1)
        others, weights = NeighbourGraph.linking(cosines, others, self.edges)
        theirs = (weights[..., None] * self.probabilities[others]).sum(dim=1)
        own = (weights.sum(dim=1, keepdim=True) + 1) * own
        return F.normalize(own.lerp(theirs, self.pull), p=1, dim=1)


class MemoryHead(Head):
    def __init__(self, *, features: int, classes: int, anchors: int, neighbours: int) -> None:
        super().__init__()
        self._settings = {
            "features": features,
            "classes": classes,
            "anchors": anchors,
            "neighbours": neighbours,
        }
        readout = _Readout(torch.ones(()), torch.zeros(()))
        self.scaling = Stored(Scaling.blank(features))
        self.source = Stored(PrototypeClassifier.blank(features, classes))
        self.target = Stored(PrototypeClassifier.blank(features, classes))
        self.source_readout = Stored(readout)
        self.target_readout = Stored(readout)
        shapes = (anchors, features + 1), (anchors,), (anchors, classes), ()
        self.memory = Stored(_Memory(*map(torch.zeros, shapes)))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def forward(self, features: Tensor, side: Side) -> Answers:
        source, target = self.source.get(), self.target.get()
        classifier = source if side == "source" else target
        directions = classifier.directions(self.scaling.get().apply(features))
        probabilities = classifier.logits(classifier.cosines(directions)).softmax(dim=1)
        if side == "source":
            shared = source._replace(prototypes=(source.prototypes + target.prototypes) / 2)
            profile = shared.logits(shared.cosines(directions)).softmax(dim=1)
            readout = self.source_readout.get()
        else:
            if neighbours := self._settings["neighbours"]:
                probabilities = self.memory.get().consult(directions, probabilities, neighbours)
            profile, readout = probabilities, self.target_readout.get()
        return Answers(
            temper(probabilities, readout.power),
            search_embedding(directions, profile, _PROFILE_POWERS[side]),
            source.cosines(directions).amax(dim=1) < readout.threshold,
        )
