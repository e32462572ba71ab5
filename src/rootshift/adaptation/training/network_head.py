"""The retrieval paper's bottleneck and classifier."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Answers, TemperedHead
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.aliases import Side

WIDTH = 256
_DROPOUT = 0.2


class Bottleneck(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU())
        self.classify = nn.Linear(WIDTH, classes)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(F.dropout(features, _DROPOUT, self.training))
        return embedding, self.classify(embedding)


class NetworkHead(TemperedHead):
    centres: Tensor  # [classes, WIDTH], of the source
    reach: Tensor  # The distance from every centre past which an item is unfamiliar.

    def __init__(self, *, features: int, classes: int, landmarks: int = 0) -> None:
        super().__init__()
        self.familiarity = Stored(Familiarity.blank(landmarks, features)) if landmarks else None
        self._settings = {"features": features, "classes": classes}
        self.bottleneck = Bottleneck(features, classes)
        self.register_buffer("centres", torch.zeros(classes, WIDTH))
        self.register_buffer("reach", torch.tensor(torch.inf))

    def settings(self) -> dict[str, Any]:
        landmarks = len(self.familiarity.get().radii) if self.familiarity else 0
        return {**self._settings, "landmarks": landmarks}

    def logits(self, features: Tensor) -> Tensor:
        return self.bottleneck(features)[1]

    def forward(self, features: Tensor, side: Side) -> Answers:
        embedding, logits = self.bottleneck(features)
        unfamiliar = self.distance_to_centres(embedding) > self.reach
        if self.familiarity:
            unfamiliar = unfamiliar | self.familiarity.get().flags(features)
        return Answers(self.calibrated(logits), embedding, unfamiliar)

    def distance_to_centres(self, embedding: Tensor) -> Tensor:
        squares = self.centres.square().sum(dim=1) - 2 * embedding @ self.centres.T
        return (squares.amin(dim=1) + embedding.square().sum(dim=1)).clamp(min=0).sqrt()
