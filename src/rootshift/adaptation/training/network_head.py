"""The retrieval paper's bottleneck and classifier."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Answers, TemperedHead
from rootshift.adaptation.refine.feature_head import search_embedding
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.aliases import Side
from rootshift.encoders.encoder import mean_and_maximum

WIDTH = 256
_VIEW_WIDTH = 512
_DROPOUT = 0.2


class Bottleneck(nn.Module):
    """With `by_view`, it takes several views' `features` side by side.

    A layer that all views share comes before their maximum, so it learns what to look for in each.
    """

    def __init__(self, features: int, classes: int, *, by_view: bool) -> None:
        super().__init__()
        self.view_layer = nn.Linear(features, _VIEW_WIDTH) if by_view else None
        width = _VIEW_WIDTH if by_view else features
        self.embed = nn.Sequential(nn.Linear(width, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU())
        self.classify = nn.Linear(WIDTH, classes)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if self.view_layer:
            views = features.unflatten(1, (-1, self.view_layer.in_features))
            features = self.view_layer(views).amax(dim=1).relu()
        embedding = self.embed(F.dropout(features, _DROPOUT, self.training))
        return embedding, self.classify(embedding)


class NetworkHead(TemperedHead):
    """The search embedding is the bottleneck. `ranks_by_class` adds the probabilities to it."""

    centres: Tensor  # [classes, WIDTH], of the source
    reach: Tensor  # The distance from every centre past which an item is unfamiliar.

    def __init__(
        self,
        *,
        features: int,
        classes: int,
        landmarks: int = 0,
        by_view: bool = False,
        ranks_by_class: bool = False,
    ) -> None:
        super().__init__()
        pooled = 2 * features if by_view else features
        self.familiarity = Stored(Familiarity.blank(landmarks, pooled)) if landmarks else None
        self._settings = {
            "features": features,
            "classes": classes,
            "by_view": by_view,
            "ranks_by_class": ranks_by_class,
        }
        self.bottleneck = Bottleneck(features, classes, by_view=by_view)
        self.register_buffer("centres", torch.zeros(classes, WIDTH))
        self.register_buffer("reach", torch.tensor(torch.inf))

    def settings(self) -> dict[str, Any]:
        landmarks = len(self.familiarity.get().radii) if self.familiarity else 0
        return {**self._settings, "landmarks": landmarks}

    def pooled(self, features: Tensor) -> Tensor:
        """The features as the other methods have them, with a shape's views joined."""
        if not self._settings["by_view"]:
            return features
        return mean_and_maximum(features.unflatten(1, (-1, self._settings["features"])))

    def logits(self, features: Tensor) -> Tensor:
        return self.bottleneck(features)[1]

    def forward(self, features: Tensor, side: Side) -> Answers:
        embedding, logits = self.bottleneck(features)
        unfamiliar = self.distance_to_centres(embedding) > self.reach
        if self.familiarity:
            unfamiliar = unfamiliar | self.familiarity.get().flags(self.pooled(features))
        if self._settings["ranks_by_class"]:
            embedding = search_embedding(F.normalize(embedding, dim=1), logits.softmax(dim=1), 1)
        return Answers(self.calibrated(logits), embedding, unfamiliar)

    def distance_to_centres(self, embedding: Tensor) -> Tensor:
        squares = self.centres.square().sum(dim=1) - 2 * embedding @ self.centres.T
        return (squares.amin(dim=1) + embedding.square().sum(dim=1)).clamp(min=0).sqrt()
