"""What every method returns, so that prediction, search, saving and export are written once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.head import Answers, Head
from rootshift.aliases import Side
from rootshift.data.collection import Collection, Skipped
from rootshift.data.items import NO_SCALE
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.encoder import Extractor
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError
from rootshift.results import Result

LEARNED_DIGITS = 16
_ROWS_AT_ONCE = 1024


class Decisions(NamedTuple):
    confidences: Tensor  # [items]
    class_indices: Tensor  # [items]
    unfamiliar: Tensor  # [items]


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float
    unfamiliar: bool  # It looks like none of the known classes.


@dataclass(frozen=True)
class Predictions(Result):
    predictions: tuple[Prediction, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    classifier: str | None = None  # The name of the user's own, if the answers are its.

    @property
    def labels(self) -> list[str]:
        return [prediction.label for prediction in self.predictions]

    @property
    def headline(self) -> str:
        if self.classifier:
            return (
                f"Items classified by {self.classifier}: {len(self.predictions):,}. The "
                "confidences are its own, and no item is checked for being unfamiliar."
            )
        unfamiliar = sum(prediction.unfamiliar for prediction in self.predictions)
        return (
            f"Items classified: {len(self.predictions):,}. Flagged as unfamiliar: {unfamiliar:,}."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(prediction).copy() for prediction in self.predictions]


@dataclass(frozen=True, eq=False)
class Model:
    """What `adapt` fits and `load_model` opens. Pass it to `predict`, `index` or `export`."""

    method: str
    classes: tuple[str, ...]  # Empty for a plain backbone.
    feature_width: int
    extractor: Extractor | None = field(repr=False)  # None if fitted on the user's own features.
    head: Head = field(repr=False)
    scales: Mapping[Side, PixelScale] = field(default_factory=dict, repr=False)
    # The start of each hash of a target item whose label it learned, which cannot test it.
    learned: frozenset[str] = field(default=frozenset(), repr=False)
    name: str | None = None  # Set only for the user's own classifier.

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.extractor.preprocessing if self.extractor else None

    def predict(self, collection: Collection, side: Side, engine: Engine) -> Predictions:
        if not self.classes:
            raise RootshiftError("a plain backbone has no classes; make a model with adapt")
        collection, found = self._summarise(collection, side, engine, _decisions_in_columns)
        return self.predictions(collection, Decisions(found[:, 0], found[:, 1].long(), found[:, 2]))

    def embed(
        self, collection: Collection, side: Side, engine: Engine
    ) -> tuple[Collection, Tensor]:
        """The items that could be read, and their search embedding."""
        return self._summarise(collection, side, engine, embed)

    def read(self, collection: Collection, side: Side, engine: Engine) -> Domain:
        domain = engine.read(self._scaled(collection, side), self.extractor)
        _check_width(domain.features, self.feature_width, collection.name)
        return domain

    def _summarise(
        self,
        collection: Collection,
        side: Side,
        engine: Engine,
        answer: Callable[[Head, Tensor, Side], Tensor],
    ) -> tuple[Collection, Tensor]:
        head, width, name = self.head, self.feature_width, collection.name  # These go to Ray.

        def summary(features: Tensor) -> Tensor:
            _check_width(features, width, name)
            return answer(head, features, side)

        return engine.summarise(self._scaled(collection, side), self.extractor, summary)

    def _scaled(self, collection: Collection, side: Side) -> Collection:
        return with_scales(collection, kept=self.scales.get(side, NO_SCALE))[0]

    def predictions(self, collection: Collection, decisions: Decisions) -> Predictions:
        columns = (column.tolist() for column in decisions)
        predictions = (
            Prediction(item.name, self.classes[index], round(confidence, 4), bool(unfamiliar))
            for item, confidence, index, unfamiliar in zip(collection.items, *columns, strict=True)
        )
        return Predictions(tuple(predictions), collection.skipped, collection.notes, self.name)


class PlainHead(Head):
    """No classes: the embedding is the features, at unit length."""

    def settings(self) -> dict[str, Any]:
        return {}

    def forward(self, features: Tensor, side: Side) -> Answers:
        familiar = features.new_zeros(len(features), dtype=torch.bool)
        return Answers(features[:, :0], F.normalize(features, dim=1), familiar)


def answer_in_blocks(head: Head, features: Tensor, side: Side) -> Answers:
    return Answers(*map(torch.cat, zip(*_blocks(head, features, side), strict=True)))


def decide(head: Head, features: Tensor, side: Side) -> Decisions:
    """Only the best class of each item, so that memory does not grow with the classes."""
    blocks = [(*a.probabilities.max(dim=1), a.unfamiliar) for a in _blocks(head, features, side)]
    return Decisions(*map(torch.cat, zip(*blocks, strict=True)))


def embed(head: Head, features: Tensor, side: Side) -> Tensor:
    return torch.cat([answers.embedding for answers in _blocks(head, features, side)])


def _decisions_in_columns(head: Head, features: Tensor, side: Side) -> Tensor:
    return torch.column_stack(decide(head, features, side))


def _check_width(features: Tensor, width: int, name: str) -> None:
    if features.shape[1] != width:
        raise RootshiftError(
            f"{name}: has {features.shape[1]} features an item, but the model takes {width}"
        )


@torch.no_grad()
def _blocks(head: Head, features: Tensor, side: Side) -> Iterator[Answers]:
    for block in features.split(_ROWS_AT_ONCE):
        yield head(block.float(), side)
