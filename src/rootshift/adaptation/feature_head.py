"""The head that the methods on frozen features return."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rootshift.adaptation.head import Answers, Head
from rootshift.aliases import Side


class FeatureHead(Head):
    weight: Tensor  # [features, classes]

    def __init__(self, *, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(features, classes))

    def settings(self) -> dict[str, Any]:
        return {"features": self.weight.shape[0], "classes": self.weight.shape[1]}

    def forward(self, features: Tensor, side: Side) -> Answers:
        unit = functional.normalize(features, dim=1)
        scores = unit @ self.weight
        return Answers((10 * scores).softmax(1), unit, scores.amax(1) < 0.1)
