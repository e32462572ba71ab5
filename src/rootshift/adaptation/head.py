"""The part of a model that turns an encoder's features into answers."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from scipy import optimize
from torch import Tensor, nn

from rootshift.aliases import Side


class Answers(NamedTuple):
    probabilities: Tensor  # [items, classes], calibrated
    embedding: Tensor  # [items, width], ranked by Euclidean distance
    unfamiliar: Tensor  # [items], true where an item looks like no known class


class Head(nn.Module, ABC):
    """Answers for each item alone: a row's result never depends on the rest of its batch.

    Learned state lives in parameters and buffers, so that
    ``type(head)(**head.settings())`` followed by ``load_state_dict`` restores a head.
    """

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's keyword arguments, as JSON values."""

    @abstractmethod
    def forward(self, features: Tensor, side: Side) -> Answers:
        """Answer for raw encoder features, ``[items, features]``, that come from ``side``."""


class TemperedHead(Head):
    """A head whose scores say which class, but not by themselves how sure."""

    temperature: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.tensor(1.0))

    @abstractmethod
    def logits(self, features: Tensor) -> Tensor:
        """Class scores, before the temperature."""

    @torch.no_grad()
    def calibrate(self, features: Tensor, accuracy: float) -> None:
        """Set the temperature at which the mean confidence on `features` is `accuracy`."""
        logits = torch.cat([self.logits(block) for block in features.split(1024)])

        def gap(log_temperature: float) -> float:
            confidence = (logits / math.exp(log_temperature)).softmax(dim=1).amax(dim=1)
            return abs(float(confidence.mean()) - accuracy)

        best = optimize.minimize_scalar(gap, bounds=(-5, 4), method="bounded")
        self.temperature.fill_(math.exp(best.x))
