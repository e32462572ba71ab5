"""The part of a model that turns an encoder's features into answers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rootshift.adaptation.uncertainty.estimate import AccuracyEstimate
from rootshift.aliases import Side
from rootshift.learning.temperature import temperature_for_accuracy

_UNCHECKED_CEILING = 0.85
_MOST_CALIBRATED = 10_000
_ROWS_AT_ONCE = 1024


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
    ceiling: Tensor  # No confidence is higher.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("ceiling", torch.tensor(1.0))

    @abstractmethod
    def logits(self, features: Tensor) -> Tensor:
        """Class scores for target items, before calibration."""

    def calibrated(self, logits: Tensor) -> Tensor:
        floor = (1 - self.ceiling) / (logits.shape[1] - 1)
        return floor + (self.ceiling - floor) * (logits / self.temperature).softmax(dim=1)

    @torch.no_grad()
    def calibrate(self, features: Tensor, estimate: AccuracyEstimate) -> None:
        """Make the mean confidence on `features`, in random order, equal the estimate.

        Where accuracy cannot be told, no single answer can be nearly certain either.
        """
        blocks = features[:_MOST_CALIBRATED].float().split(_ROWS_AT_ONCE)
        logits = torch.cat([self.logits(block) for block in blocks])
        self.ceiling.fill_(1.0 if estimate.reliable else _UNCHECKED_CEILING)
        self.temperature.fill_(temperature_for_accuracy(logits, estimate.accuracy))
