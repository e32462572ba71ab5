"""The part of a model that turns an encoder's features into answers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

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
